"""The one door to the probe, for `fix` and the editor alike. It runs user code, and writes nothing."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gradsight.probe.evidence import some_of
from gradsight.probe.observation import Observation, ObservedValue, observe
from gradsight.probe.options import ProbeOptions
from gradsight.probe.recording import Recording, record
from gradsight.probe.regressions import differing_gradients
from gradsight.probe.runs import Run
from gradsight.probe.setups import Session, Setup
from gradsight.probe.verdict import Status, Verdict
from gradsight.probe.verification import Outcome, Verification
from gradsight.probe.worker import ProbeUnavailable, Runtime, Unguarded
from gradsight.probe.worker_pool import WorkerPool
from gradsight.resolve.environment import find_environment
from gradsight.results.cancellation import Cancelled
from gradsight.results.findings import Finding, Fix, Severity
from gradsight.source.differences import edits_between
from gradsight.source.editing import edited_files
from gradsight.source.spans import Edit
from gradsight.source.store import SourceStore
from gradsight.workspace.static_check import Check, StaticCheck

__all__ = ["ObservedValue", "ProbeUnavailable", "Repairer", "Unguarded"]

Progress = Callable[[str], None] | None
IsCancelled = Callable[[], bool] | None

_MOST_JOINED = 8  # fixes that are tried together with others, for one candidate
_MOST_UNCOVERED = 2  # faults in a row that one fix brings to light


class Verdicts(NamedTuple):
    verdicts: list[Verdict]  # one for each fix
    doubt: str  # how those that are verified differ; empty if they train alike


class Repairer:
    """Starts nothing until asked, then keeps a worker warm until `close`. Calls from threads queue.

    `python` is an interpreter or an environment; without it, the one nearest to the file is used.
    """

    def __init__(self, python: str | None, options: ProbeOptions, import_paths: Sequence[str] = ()) -> None:
        self._python, self._options, self._import_paths = python, options, tuple(import_paths)
        self._pools: dict[str, WorkerPool] = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def with_options(self, options: ProbeOptions, import_paths: Sequence[str] = ()) -> Repairer:
        """For another part of the workspace. It shares this one's workers."""
        other = Repairer(self._python, options, import_paths)
        other._pools, other._lock, other._closing = self._pools, self._lock, self._closing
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
            workers = self._pools.setdefault(key, WorkerPool(python, dict(self._options.env)))
            yield Session(workers, self._options, self._import_paths, progress or _ignore, is_cancelled)
        finally:
            self._lock.release()

    def describe(self, cancelled: IsCancelled = None) -> Runtime:
        """Raises `ProbeUnavailable`."""
        with self._session(os.getcwd(), None, cancelled) as session:
            return session.workers.runtime(self._options.device != "cpu", session.cancelled)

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
        return self.verify_all(finding, [fix], sources, check, progress, cancelled).verdicts[0]

    def verify_all(
        self,
        finding: Finding,
        fixes: Sequence[Fix],
        sources: SourceStore,
        check: Check,
        progress: Progress = None,
        cancelled: IsCancelled = None,
    ) -> Verdicts:
        with self._session(finding.primary.span.path, progress, cancelled) as session:
            candidates = _Candidates(session, finding, sources, check)
            return Verdicts(candidates.verify_all(fixes), candidates.disagreement())

    def confirm(
        self,
        finding: Finding,
        sources: SourceStore,
        progress: Progress = None,
        cancelled: IsCancelled = None,
        others: Sequence[Finding] = (),
    ) -> Verdict:
        """Whether real torch shows the fault. It is rejected if the program runs by without it."""
        try:
            with self._session(finding.primary.span.path, progress, cancelled) as session:
                return Verification(session, finding, sources, others).confirm()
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

    def record(
        self,
        script: str,
        module: str,
        steps: int,
        sources: SourceStore,
        progress: Progress = None,
        cancelled: IsCancelled = None,
    ) -> Recording:
        """Runs the script, or else the module, under the recorder. Raises `ProbeUnavailable`."""
        with self._session(script, progress, cancelled) as session:
            return record(session, script, module, steps, sources)

    def close(self) -> None:
        """Cancels what is running, and ends the workers."""
        self._closing.set()
        with self._lock:
            for workers in self._pools.values():
                workers.close()
            self._closing.clear()


def _ignore(message: str) -> None:
    return None


class _Candidates:
    """Judges edits for one finding: first by the static check, which is cheap, then by the probe."""

    def __init__(self, session: Session, finding: Finding, sources: SourceStore, check: Check) -> None:
        self._session, self._sources, self._check = session, sources, check
        self._static = StaticCheck(finding, sources, check)
        can_be_shown = finding.witness is not None or finding.severity is not Severity.HINT
        self._verification = (
            Verification(session, finding, sources, self._static.others) if can_be_shown else None
        )
        self._passed: list[tuple[Setup, Run]] = []

    def verify_all(self, fixes: Sequence[Fix], depth: int = _MOST_UNCOVERED) -> list[Verdict]:
        verdicts = [self._verify_joined(fix.edits) for fix in fixes]
        if not depth or any(verdict.verified for verdict in verdicts):
            return verdicts
        pairs = zip(fixes, verdicts, strict=True)
        return [self._with_what_it_uncovers(fix, depth) or verdict for fix, verdict in pairs]

    def _with_what_it_uncovers(self, fix: Fix, depth: int) -> Verdict | None:
        """One fault hides another from the check, as a missing step hides a missing `zero_grad`.

        The second's fix must be singled out and verified by itself, and then both are verified as one edit.
        """
        objection = None if fix.needs_intent else self._static.objection(fix.edits)
        if objection is None or (second := objection.uncovered) is None:
            return None
        edited = self._sources.overlaid(edited_files(self._sources, fix.edits))
        candidates = _Candidates(self._session, second, edited, self._check)
        fixes = [one for one in second.fixes if not one.needs_intent]
        verdicts = zip(fixes, candidates.verify_all(fixes, depth - 1), strict=True)
        passed = next(((one, verdict.edits) for one, verdict in verdicts if verdict.verified), None)
        if passed is None or candidates.disagreement():
            return None
        other, edits = passed
        both = edited.overlaid(edited_files(edited, edits))
        paths = {edit.span.path for edit in (*fix.edits, *edits)}
        verdict = self._verify_joined(edits_between(self._sources, both, paths))
        summary = f"{verdict.summary}; with the fix of the `{second.rule}` that this uncovers: {other.title}"
        return replace(verdict, summary=summary) if verdict.verified else None

    def _verify_joined(self, edits: Sequence[Edit]) -> Verdict:
        """Faults with one cause hide each other, so a fix may need the next one's fix to be shown."""
        waiting = [tuple(edits)]
        verdicts: list[Verdict] = []
        while waiting and len(verdicts) < _MOST_JOINED:
            joined = waiting.pop(0)
            outcome = self._verify(joined)
            verdicts.append(outcome.verdict)
            if outcome.verdict.verified and outcome.run:
                self._passed.append(outcome.run)
            elif outcome.blocker:
                fixes = [fix for fix in outcome.blocker.fixes if not fix.needs_intent]
                waiting[:0] = [(*joined, *fix.edits) for fix in fixes if not set(fix.edits) <= set(joined)]
        return next((verdict for verdict in verdicts if verdict.verified), verdicts[0])

    def disagreement(self) -> str:
        """Runs show only that a symptom is gone, so they cannot choose among edits that train differently."""
        for (setup, one), (other_setup, other) in itertools.combinations(self._passed, 2):
            if setup != other_setup:
                return "several edits pass, in runs that cannot be compared"
            leaves = one.training.leaves | other.training.leaves
            if names := [name for name in differing_gradients(one, other) if leaves[name].is_parameter]:
                return f"several edits pass, and give {some_of(names)} different gradients"
        return ""

    def _verify(self, edits: tuple[Edit, ...]) -> Outcome:
        if objection := self._static.objection(edits):
            return Outcome(Verdict(Status.REJECTED, f"rejected: {objection.text}", edits=edits))
        reason = "a run cannot show this kind of fault"
        if self._verification is not None:
            try:
                return self._verification.test(edits)
            except ProbeUnavailable as error:
                reason = str(error)
        return Outcome(Verdict(Status.UNVERIFIED, f"not verified: {reason}", edits=edits))
