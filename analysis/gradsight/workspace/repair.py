"""The one door to the probe, for `fix` and the editor alike. It runs user code, and writes nothing."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from gradsight.model.cancellation import Cancelled
from gradsight.model.findings import Finding, Fix, Severity
from gradsight.probe.laboratory import Laboratory
from gradsight.probe.observation import Observation, observe
from gradsight.probe.options import ProbeOptions
from gradsight.probe.places import shift
from gradsight.probe.setups import Session
from gradsight.probe.verdict import Status, Verdict
from gradsight.probe.verification import Trial
from gradsight.probe.worker import ProbeUnavailable, Runtime
from gradsight.resolve.environment import find_environment
from gradsight.source.editing import edited_files
from gradsight.source.errors import EditRefused
from gradsight.source.spans import Edit
from gradsight.source.store import SourceStore

Check = Callable[[SourceStore], Sequence[Finding]]
Progress = Callable[[str], None] | None
IsCancelled = Callable[[], bool] | None

_MOST_JOINED = 8  # fixes that are tried together with others, for one candidate


class Repairer:
    """Starts nothing until asked, then keeps a worker warm until `close`. Calls from threads queue.

    `python` is an interpreter or an environment; without it, the one nearest to the file is used.
    """

    def __init__(self, python: str | None, options: ProbeOptions, import_paths: Sequence[str] = ()) -> None:
        self._python, self._options, self._import_paths = python, options, tuple(import_paths)
        self._laboratories: dict[str, Laboratory] = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def with_options(self, options: ProbeOptions, import_paths: Sequence[str] = ()) -> Repairer:
        """For another part of the workspace. It shares this one's workers."""
        other = Repairer(self._python, options, import_paths)
        other._laboratories, other._lock, other._closing = self._laboratories, self._lock, self._closing
        return other

    @contextlib.contextmanager
    def _session(self, near: str, progress: Progress, cancelled: IsCancelled) -> Iterator[Session]:
        def is_cancelled() -> bool:
            return self._closing.is_set() or bool(cancelled and cancelled())

        while not self._lock.acquire(timeout=0.05):
            if is_cancelled():
                raise Cancelled
        try:
            python = self._python or find_environment(None, near) or sys.executable
            python = sys.executable if python == sys.prefix else python
            key = repr((python, self._options.env))
            laboratory = self._laboratories.setdefault(key, Laboratory(python, dict(self._options.env)))
            yield Session(laboratory, self._options, self._import_paths, progress or _ignore, is_cancelled)
        finally:
            self._lock.release()

    def describe(self, cancelled: IsCancelled = None) -> Runtime:
        """Raises `ProbeUnavailable`."""
        with self._session(os.getcwd(), None, cancelled) as session:
            return session.laboratory.runtime(self._options.device != "cpu", session.cancelled)

    def verify(
        self,
        finding: Finding,
        fix: Fix,
        sources: SourceStore,
        check: Check,
        progress: Progress = None,
        cancelled: IsCancelled = None,
    ) -> Verdict:
        """`check` gives the static findings over a version of the sources."""
        return self.verify_in_turn(finding, [fix], sources, check, progress, cancelled)[0]

    def verify_in_turn(
        self,
        finding: Finding,
        fixes: Sequence[Fix],
        sources: SourceStore,
        check: Check,
        progress: Progress = None,
        cancelled: IsCancelled = None,
    ) -> list[Verdict]:
        """A verdict for each fix, up to the first that is verified."""
        verdicts = []
        with self._session(finding.primary.span.path, progress, cancelled) as session:
            candidates = _Candidates(session, finding, sources, check)
            for fix in fixes:
                verdicts.append(candidates.verify(fix.edits))
                if verdicts[-1].verified:
                    break
        return verdicts

    def confirm(
        self, finding: Finding, sources: SourceStore, progress: Progress = None, cancelled: IsCancelled = None
    ) -> Verdict:
        """Whether real torch shows the fault. It is rejected if the program runs by without it."""
        if finding.witness is None:
            return Verdict(Status.UNVERIFIED, "not confirmed: a run cannot show this kind of fault")
        try:
            with self._session(finding.primary.span.path, progress, cancelled) as session:
                return Trial(session, finding, finding.witness, sources).confirm()
        except ProbeUnavailable as error:
            return Verdict(Status.UNVERIFIED, f"not confirmed: {error}")

    def observe(
        self,
        path: str,
        sources: SourceStore,
        line: int | None = None,
        cell: int = 0,
        progress: Progress = None,
        cancelled: IsCancelled = None,
    ) -> Observation:
        lines = None if line is None else [sources.read(path).tree_line(cell, line)]
        try:
            with self._session(path, progress, cancelled) as session:
                return observe(session, path, sources, lines)
        except ProbeUnavailable as error:
            return Observation(f"not observed: {error}")

    def close(self) -> None:
        """Cancels what is running, and ends the workers."""
        self._closing.set()
        with self._lock:
            for laboratory in self._laboratories.values():
                laboratory.close()
            self._closing.clear()


def _ignore(message: str) -> None:
    return None


class _Candidates:
    """Judges edits for one finding: first by the static check, which is cheap, then by the probe."""

    def __init__(self, session: Session, finding: Finding, sources: SourceStore, check: Check) -> None:
        self._finding, self._sources, self._check = finding, sources, check
        self._trial = None if finding.witness is None else Trial(session, finding, finding.witness, sources)
        self._known = list(check(sources))
        self._others = [other for other in self._known if _key(other) != _key(finding)]

    def verify(self, edits: Sequence[Edit]) -> Verdict:
        """Faults with one cause hide each other, so a fix may need the next one's fix to be shown."""
        waiting = [tuple(edits)]
        verdicts: list[Verdict] = []
        while waiting and len(verdicts) < _MOST_JOINED:
            joined = waiting.pop(0)
            verdict, blocker = self._verify(joined)
            if verdict.verified:
                return verdict
            verdicts.append(verdict)
            fixes = [fix for fix in blocker.fixes if not fix.needs_intent] if blocker else []
            waiting[:0] = [(*joined, *fix.edits) for fix in fixes if not set(fix.edits) <= set(joined)]
        return verdicts[0]

    def _verify(self, edits: tuple[Edit, ...]) -> tuple[Verdict, Finding | None]:
        if objection := self._static_objection(edits):
            return Verdict(Status.REJECTED, f"rejected: {objection}", edits=edits), None
        if self._trial is None:
            reason = "a run cannot show this kind of fault"
        else:
            try:
                outcome = self._trial.test(edits, self._others)
            except ProbeUnavailable as error:
                reason = str(error)
            else:
                return outcome.verdict, outcome.blocker
        return Verdict(Status.UNVERIFIED, f"not verified: {reason}", edits=edits), None

    def _static_objection(self, edits: Sequence[Edit]) -> str:
        try:
            edited = self._sources.overlaid(edited_files(self._sources, edits))
        except EditRefused as error:
            return str(error)
        for path in {edit.span.path for edit in edits}:
            if len(edited.read(path).syntax_errors) > len(self._sources.read(path).syntax_errors):
                return "the edited file does not parse"
        found = self._check(edited)
        old = Counter(finding.rule for finding in self._known)
        new = Counter(finding.rule for finding in found)
        moved = {_key(_moved(finding, edits)) for finding in self._known}
        for finding in found:
            is_new = new[finding.rule] > old[finding.rule] and _key(finding) not in moved
            if is_new and finding.severity is not Severity.HINT:
                return f"the check then reports {finding.rule}: {finding.message}"
        if 0 < old[self._finding.rule] <= new[self._finding.rule]:
            return "the check still reports it"
        return ""


def _moved(finding: Finding, edits: Sequence[Edit]) -> Finding:
    return finding._replace(primary=finding.primary._replace(span=shift(finding.primary.span, edits)))


def _key(finding: Finding) -> tuple[object, ...]:
    return finding.rule, finding.primary.span, finding.message
