"""Runs a program before and after an edit, and says what that shows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gradsight.probe import evidence
from gradsight.probe.crashes import Line, has_its_own_cause, lines_of
from gradsight.probe.effects import effects
from gradsight.probe.evidence import Criterion, Reported
from gradsight.probe.positions import (
    definition_at,
    edited_spans,
    enclosing,
    follow,
    shift,
    tree_lines,
    watchpoint_at,
)
from gradsight.probe.regressions import changed_result, new_finding, regression
from gradsight.probe.runner.failures import CUDA, FILE_ACCESS
from gradsight.probe.runner.protocol import STATEMENT, Failure, Watchpoint
from gradsight.probe.runs import Run, shortened
from gradsight.probe.setups import PASSES, Session, Setup, Subject
from gradsight.probe.training import with_names_of
from gradsight.probe.verdict import Status, Verdict
from gradsight.probe.worker import ProbeUnavailable
from gradsight.results.findings import Entry, Finding, Label, Severity
from gradsight.results.witness import FreeOf, NoError, ValueIs
from gradsight.source.content import CONFIG_SUFFIXES
from gradsight.source.editing import edited_files
from gradsight.source.spans import Edit
from gradsight.source.store import SourceStore

_MOST_SETUPS = 6  # in which one edit is tried
_MOST_COMPANIONS = 8
_NAME_A_SCRIPT = "name a script that gets there with `--script`, and its arguments with `--args`"


def _advice(run: Run) -> str:
    """What to pass so that the program gets further; empty if nothing suggests itself."""
    lack = run.failure["lack"] if run.failure else ""
    if run.ending in ("timeout", "memory"):
        return f"raise `--{run.ending}`, or pass `--args` for a smaller run"
    if run.ending == "exited":
        said = [line for line in run.output.splitlines() if "error:" in line]  # as argparse and click put it
        return "pass its arguments with `--args`" + "".join(f" ({shortened(line)})" for line in said[-1:])
    if lack.startswith("the module"):
        return "pass the program's own interpreter with `--python`"
    if lack.startswith("the environment variable"):
        return "set it with `--env`"
    return "point it at its data with `--args` or `--cwd`" if lack.startswith(("the file", "data")) else ""


def _criterion(finding: Finding) -> Criterion:
    return finding.witness or Reported(finding.rule)


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Verdict
    blocker: Finding | None = None  # a finding with the same cause, at which the edited program stops
    run: tuple[Setup, Run] | None = None  # of the edited program, that the verdict rests on


class Verification:
    """Verifies one finding and its candidate fixes, which share the runs of the unedited program."""

    def __init__(
        self, session: Session, finding: Finding, sources: SourceStore, others: Sequence[Finding] = ()
    ) -> None:
        """`others` are the program's other findings, which may stop it after a good edit."""
        self._session, self._finding, self._sources, self._others = session, finding, sources, others
        self._witness = _criterion(finding)
        self._subject = self._version(sources, ())
        span = finding.primary.span
        fallback = Entry(span.path, definition_at(sources.read(span.path), span))
        entry = finding.entry or Entry(span.path)
        self._unrun = session.explore(self._subject, entry, fallback, finding.device == "cuda")
        self._runs: list[tuple[Setup, Run]] = []
        self._unavailable: ProbeUnavailable | None = None

    def _watchpoint(self, finding: Finding, sources: SourceStore, edits: Sequence[Edit]) -> Watchpoint | None:
        witness = _criterion(finding)
        span = finding.primary.span if isinstance(witness, FreeOf | Reported) else witness.span
        span = follow(span, self._sources.read(span.path).text_at(span), edits)
        kind = witness.quality.value if isinstance(witness, ValueIs) else STATEMENT
        return watchpoint_at(sources.read(span.path), span, kind)

    def _version(self, sources: SourceStore, edits: Sequence[Edit]) -> Subject:
        """`sources` have the edits applied."""
        lines: dict[str, list[int]] = {}
        for span in (span for span in edited_spans(edits) if not span.path.endswith(CONFIG_SUFFIXES)):
            lines.setdefault(span.path, []).extend(tree_lines(sources.read(span.path), span))
        own = self._watchpoint(self._finding, sources, edits)
        alarms = [other for other in self._others if other.severity is not Severity.HINT][:_MOST_COMPANIONS]
        by_place: dict[object, Watchpoint] = {}
        for one in filter(None, [own, *(self._watchpoint(other, sources, edits) for other in alarms)]):
            by_place.setdefault((one["path"], *one["position"]), one)
        return Subject(sources, [own] if own else [], lines, [*by_place.values()][1:] if own else [])

    def _showing(self) -> Iterator[tuple[Setup, Run]]:
        """The runs of the unedited program that show the fault."""
        done = 0
        while self._subject.watchpoints:
            if done == len(self._runs):
                if self._runs and self._is_final(*self._runs[-1]):
                    return
                if (following := self._next_run()) is None:
                    return
                self._runs.append(following)
            setup, run = self._runs[done]
            done += 1
            if evidence.fails(self._witness, run) and not (
                setup.guess and isinstance(self._witness, Reported)
            ):
                yield setup, run

    def _next_run(self) -> tuple[Setup, Run] | None:
        """A generator that has raised looks exhausted, so the error is kept for later candidates."""
        if self._unavailable:
            raise self._unavailable
        try:
            return next(self._unrun, None)
        except ProbeUnavailable as error:
            self._unavailable = error
            raise

    def _is_refuted(self, setup: Setup, run: Run) -> bool:
        """Whether the whole program ran past the place without the fault. No slice is tried then."""
        long_enough = not run.capped or setup.passes > PASSES[0]
        return setup.guess is None and long_enough and evidence.holds(self._witness, run)

    def _is_final(self, setup: Setup, run: Run) -> bool:
        """Whether no other setup could show the fault. The rules are not meant for a slice's trace."""
        if isinstance(self._witness, Reported):
            return setup.guess is not None or not run.capped or setup.passes > PASSES[0]
        return self._is_refuted(setup, run)

    def _why_not_shown(self) -> str:
        if not self._runs:
            return "the probe cannot watch this place"
        for setup, run in self._runs:
            if evidence.holds(self._witness, run):
                return f"the fault does not show on {self._session.describe(setup)}"
        first, run = self._runs[0]
        cause = run.ending_text or evidence.why_not_shown(self._witness, run)
        if first.guess is not None:
            # The error of a slice comes from its invented inputs, and would tell the user nothing.
            is_guessed = run.failure is not None and not run.failure["lack"]
            cause = "does not run on synthesized inputs" if is_guessed else cause
            return f"a slice {cause}; {_advice(run) or _NAME_A_SCRIPT}"
        is_elsewhere = run.has_ended_well and not evidence.watched(self._witness, run).held
        advice = _NAME_A_SCRIPT if is_elsewhere else _advice(run)
        return f"the program {cause}" + (f"; {advice}" if advice else "")

    def confirm(self) -> Verdict:
        """Whether real torch shows the finding."""
        for setup, run in self._showing():
            shown = evidence.symptom(self._witness, run, self._sources)
            summary = f"confirmed on {self._session.describe(setup)}: {shown}"
            return Verdict(Status.VERIFIED, summary, run.substitutions)
        refuted = bool(self._runs) and self._is_refuted(*self._runs[-1])
        return Verdict(
            Status.REJECTED if refuted else Status.UNVERIFIED, f"not confirmed: {self._why_not_shown()}"
        )

    def _fails_alike_without_the_edit(self, setup: Setup, before: Run, after: Run) -> bool:
        """Whether the unedited program, taken past its own error, ends in the edited one's later error."""
        failure = after.failure
        if setup.guess is not None or not (before.failure and before.failure["autograd"]):
            return False
        if failure is None or failure["autograd"] or failure["lack"]:
            return False
        self._session.progress("running the program past its error")
        own = self._session.run(replace(setup, goes_on=True), self._subject).failure
        return own is not None and (own["message"], len(own["frames"])) == (
            failure["message"],
            len(failure["frames"]),
        )

    def test(self, edits: Sequence[Edit]) -> Outcome:
        subject = self._version(self._sources.overlaid(edited_files(self._sources, edits)), edits)
        doubts: list[str] = []
        for setup, before in self._showing():
            self._session.progress("running the edited program")
            after = self._session.run(setup, subject)
            after.training = with_names_of(before.training, after.training)
            is_foregone = self._fails_alike_without_the_edit(setup, before, after)
            comparison = _Comparison(
                self._finding, self._witness, setup, before, after, subject, edits, is_foregone
            )
            status, text, blocker = comparison.judge(self._others, self._sources)
            if status is Status.VERIFIED and (change := changed_result(self._witness, before, after)):
                again = self._session.run(setup, self._subject)  # its data may be random
                if not changed_result(self._witness, before, again):
                    status, text = Status.REJECTED, change
            if status is not Status.REJECTED and (doubt := evidence.new_doubt(before, after)):
                doubts.insert(0, doubt)
                break  # a slice might pass only because it leaves the stand-in out
            if status is not Status.UNVERIFIED:
                summary = f"{status.value} on {self._session.describe(setup)}: {text}"
                substitutions, inputs = after.substitutions, frozenset(self._session.inputs)
                verdict = Verdict(
                    status,
                    summary,
                    substitutions,
                    tuple(edits),
                    inputs,
                    effects(before.training, after.training),
                )
                return Outcome(verdict, blocker, (setup, after))
            doubts.append(text)
            if len(doubts) == _MOST_SETUPS or after.ending in ("timeout", "memory", "crashed"):
                break
        reason = doubts[0] if doubts else self._why_not_shown()
        return Outcome(Verdict(Status.UNVERIFIED, f"not verified: {reason}", edits=tuple(edits)))


@dataclass(frozen=True, slots=True)
class _Comparison:
    finding: Finding
    witness: Criterion
    setup: Setup
    before: Run
    after: Run
    subject: Subject  # the edited program
    edits: Sequence[Edit]
    is_foregone: bool  # the edited program's error awaits the unedited one too

    def judge(self, others: Sequence[Finding], sources: SourceStore) -> tuple[Status, str, Finding | None]:
        before, after, failure = self.before, self.after, self.after.failure
        cured = evidence.is_cured(self.witness, before, after, bool(self.subject.watchpoints))
        ending = after.ending_text
        blocker = failure and next((other for other in others if self._stops_at(other, failure)), None)
        if ending and not (cured and self._is_tolerable(blocker)):
            status = Status.REJECTED if self._speaks_against() else Status.UNVERIFIED
            return status, f"the edited program {ending}", blocker
        if skipped := self._newly_skipped():
            text = after.failure_text(skipped)
            return Status.UNVERIFIED, f"the edited program {text}", None
        if not cured:
            remains = bool(self.subject.watchpoints) and evidence.fails(self.witness, after)
            if remains or self.setup.guess is None:
                return Status.REJECTED, "the fault remains", None
            return Status.UNVERIFIED, "the edited slice does not get as far", None
        known = frozenset(other.witness.fault for other in others if isinstance(other.witness, FreeOf))
        if worse := regression(self.witness, before, after, known):
            return Status.REJECTED, worse, blocker
        if self.setup.guess is None and (worse := new_finding(before, after)):
            return Status.REJECTED, worse, None
        training = after.training
        is_fed = any(leaf.nonzero for leaf in training.leaves.values())
        if self.setup.guess is not None and training.accumulations and not is_fed:
            return Status.UNVERIFIED, "the synthesized inputs give no gradients", None
        return Status.VERIFIED, evidence.cure(self.witness, before, after, sources), None

    def _stops_at(self, other: Finding, failure: Failure) -> bool:
        """Whether the failure is the one that the other finding foretells."""
        if isinstance(other.witness, NoError) and other.witness.is_deferred:
            if other.phrase and other.phrase in self.after.framework_error:
                return True
        span = shift(other.primary.span, self.edits)
        source = self.subject.sources.read(span.path)
        nodes = [node for node in enclosing(source, span) if not hasattr(node, "body")]
        lines = tree_lines(source, source.span(nodes[0]) if nodes else span)
        here = any(frame["path"] == span.path and frame["line"] in lines for frame in failure["frames"])
        return here and failure["autograd"]

    def _touched(self) -> set[Line]:
        """In the edited program, the lines of the edit and those that the finding names."""
        labels = self.finding.primary, *self.finding.related
        spans = [*(label.span for label in labels), *(edit.span for edit in self.edits)]
        places = [*(shift(span, self.edits) for span in spans), *edited_spans(self.edits)]
        return {line for span in places for line in lines_of(span)}

    def _is_in_edit(self, failure: Failure) -> bool:
        return any(frame["line"] in self.subject.edited.get(frame["path"], ()) for frame in failure["frames"])

    def _is_tolerable(self, blocker: Finding | None) -> bool:
        """Whether the edited program's failure has nothing to do with this finding or its edit."""
        failure, earlier = self.after.failure, self.before.failure
        if failure is None:
            return self.after.ending == "exited" and self.after.detail == self.before.detail
        if blocker is not None:
            return not _lines(blocker) & _lines(self.finding)
        if failure["lack"] or self._is_in_edit(failure):
            return False
        if failure["autograd"]:
            return self.setup.guess is None and has_its_own_cause(self.after, self._touched())
        if self.is_foregone or (earlier is not None and earlier["message"] == failure["message"]):
            return True
        # Synthesized data may not suit what follows the training.
        trained = self.after.training.accumulations >= self.before.training.backwards + 2
        return self.setup.guess is not None and trained

    def _speaks_against(self) -> bool:
        """Whether the failure is the edit's fault, rather than that of the probe's containment."""
        failure = self.after.failure
        if failure is None or failure["lack"] in (CUDA, FILE_ACCESS):
            return False
        if failure["lack"] and not self._is_in_edit(failure):
            return False
        faithful = self.setup.guess is None and not self.after.capped
        return failure["autograd"] or self._is_in_edit(failure) or faithful

    def _newly_skipped(self) -> Failure | None:
        """The failure of a statement that the slice ran before the edit and skips after it."""
        old = {skip["failure"]["message"] for skip in self.before.skips}
        reached = self.before.training.backwards + (not isinstance(self.witness, NoError))
        for skip in self.after.skips:
            failure = skip["failure"]
            is_new = failure["message"] not in old and not failure["lack"] and skip["backwards"] < reached
            if is_new or (self._is_in_edit(failure) and failure["message"] not in old):
                return failure
        return None


def _lines(finding: Finding) -> set[tuple[str, int, int]]:
    """The lines of the finding's place and its root cause."""
    labels: list[Label] = [finding.primary, *finding.related[:1]]
    return {(label.span.path, label.span.cell, label.span.line) for label in labels}
