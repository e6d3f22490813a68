"""Judges a recorded trace by the ordinary rules, and joins what it shows with what the source shows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from gradsight.engine.entry import completed_findings
from gradsight.engine.merging import distinct_findings
from gradsight.results.crashes import CrashHandler
from gradsight.results.findings import Evidence, Finding, Severity
from gradsight.results.witness import Fault, FreeOf, Quality, ValueIs
from gradsight.rules.catalogue import all_checkers
from gradsight.rules.findings import run_rules
from gradsight.rules.reporting import Family, Violation
from gradsight.rules.syntax import Code
from gradsight.rules.torch_errors import FALLBACK
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.trace.labels import PEFT
from gradsight.trace.measurements import Crash, ParameterSummary, RunSummary
from gradsight.trace.trace import Trace


def _is_shown(trace: Trace, finding: Finding, violation: Violation) -> bool:
    checker = all_checkers()[finding.rule]
    if checker.family is Family.HINTS:
        return False  # they call something needless, which a few steps cannot show
    if violation.raises:
        return bool(trace.of(Crash))
    is_adapter = checker.family is Family.NEVER_TRAINED and violation.at.frame.framework == PEFT
    return checker.needs_run or violation.claims_absence or is_adapter or not violation.at.by_framework


def shown_violations(trace: Trace, sources: SourceStore, on_crash: CrashHandler) -> dict[Finding, Violation]:
    violations = run_rules(trace, Code(sources), True, True, on_crash)
    shown = {finding: one for finding, one in violations.items() if _is_shown(trace, finding, one)}
    if any(finding.phrase and finding.rule != FALLBACK for finding in shown):
        shown = {finding: one for finding, one in shown.items() if finding.rule != FALLBACK}
    # Where `nan-gradient` says why an operator gives NaN, the measurement adds nothing.
    explained = {("non-finite-gradient", one.primary.span) for one in shown if one.rule == "nan-gradient"}
    return {one: why for one, why in shown.items() if (one.rule, one.primary.span) not in explained}


def observed_findings(trace: Trace, sources: SourceStore, on_crash: CrashHandler) -> tuple[Finding, ...]:
    shown = shown_violations(trace, sources, on_crash)
    return tuple(
        found._replace(evidence=Evidence.OBSERVED) for found in completed_findings(shown, sources, on_crash)
    )


def spare(trace: Trace, places: Collection[Span]) -> None:
    """Keeps the rules from saying "never" of the parameters made at these places.

    In a run that was cut short, a path that the source allows may simply not have been taken yet.
    """
    lines = {_line(span) for span in places}
    for summary in trace.of(ParameterSummary):
        if not summary.gradients and _line(summary.tensor.created.at.span) in lines:
            vars(summary.tensor)["escaped"] = True


def _line(span: Span) -> tuple[str, int, int]:
    return span.path, span.cell, span.line


def _overlaps(one: Span, other: Span) -> bool:
    return one[:2] == other[:2] and one.line <= other.end_line and other.line <= one.end_line


def _is_at_crash(trace: Trace, finding: Finding) -> bool:
    spans = [label.span for label in (finding.primary, *finding.related)]
    return bool(finding.phrase) and any(
        _overlaps(crash.at.span, span) and finding.phrase in crash.message
        for crash in trace.of(Crash)
        for span in spans
    )


def _is_refuted(trace: Trace, finding: Finding) -> bool:
    """Whether the run went through the finding's place, to a good end, and the fault did not show."""
    (run,) = trace.of(RunSummary)
    if trace.partial or trace.of(Crash) or finding.device or run.unseen:
        return False
    if not any(_overlaps(span, finding.primary.span) for span in run.reached):
        return False
    witness = finding.witness
    if witness == FreeOf(Fault.IDLE) or (isinstance(witness, ValueIs) and witness.quality is Quality.TRAINED):
        trainable = [one for one in trace.of(ParameterSummary) if one.was_trainable]
        freezes = {one.tensor.node.at.span for one in trace.of(ParameterSummary) if not one.was_trainable}
        if any(
            _overlaps(span, label.span) for span in freezes for label in (finding.primary, *finding.related)
        ):
            return False
        return bool(trainable) and all(one.nonzero and one.updates for one in trainable)
    return bool(finding.phrase) and run.backwards != 1  # many errors need a second pass


def _is_same(inferred: Finding, observed: Finding) -> bool:
    if (inferred.severity is Severity.HINT) != (observed.severity is Severity.HINT):
        return False
    is_same_place = _overlaps(inferred.primary.span, observed.primary.span)
    roots = [finding.root or finding.primary.span for finding in (inferred, observed)]
    is_same_error = bool(inferred.phrase and observed.phrase)
    return _overlaps(*roots) or (is_same_place and (inferred.rule == observed.rule or is_same_error))


def _joined(inferred: Finding, observed: Finding) -> Finding:
    """An error that was really raised speaks for both. Each keeps the places that only the other names."""
    is_graver = observed.phrase and not inferred.phrase
    first, second = (observed, inferred) if is_graver else (inferred, observed)
    known = {_line(label.span) for label in (first.primary, *first.related)}
    more = [label for label in second.related if _line(label.span) not in known and label.message]
    return first._replace(related=(*first.related, *more), evidence=Evidence.BOTH)


def combined(trace: Trace, observed: Sequence[Finding], inferred: Iterable[Finding]) -> list[Finding]:
    """All that the run showed, and what was inferred and the run does not refute."""
    rest, found = list(observed), []
    for finding in inferred:
        twin = next((other for other in rest if _is_same(finding, other)), None)
        if twin is not None:
            rest.remove(twin)
            found.append(_joined(finding, twin))
        elif _is_at_crash(trace, finding):
            rest = [other for other in rest if other.rule != FALLBACK]
            found.append(finding._replace(evidence=Evidence.BOTH))
        elif finding.rule != "not-followed" and not _is_refuted(trace, finding):
            found.append(finding)
    return distinct_findings([*found, *rest])
