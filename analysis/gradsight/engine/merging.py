"""Combines the reports of several entry files. The order of the reports does not matter."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Final

from gradsight.engine.coverage import LostCalls
from gradsight.engine.reports import EntryReport
from gradsight.results.explanations import (
    LOST_CALLER,
    NO_CALLER,
    BackwardReach,
    EntryExplanation,
    Explanation,
    GradPresence,
    TensorFacts,
    combined_answer,
)
from gradsight.results.findings import Finding, Severity
from gradsight.source.spans import Span
from gradsight.trace.tri import agreed, any_of

_SEVERITY_ORDER: Final = {Severity.ERROR: 0, Severity.WARNING: 1, Severity.HINT: 2}
# These name the mistake itself, where another rule shows one of its consequences.
_ROOT_RULES: Final = frozenset(
    {"unregistered-parameter", "graph-cut-masked", "dead-loss-term", "layer-built-in-forward"}
)


def _preference(finding: Finding, own_entries: set[tuple[str, Span | None]]) -> tuple[object, ...]:
    entry = finding.entry
    return (
        finding.rule not in _ROOT_RULES or finding.severity is Severity.HINT,
        _SEVERITY_ORDER[finding.severity],
        finding.device is not None,
        bool(entry and entry.definition),
        ((entry.path, finding.root) not in own_entries, entry.path, entry.definition) if entry else (),
        finding.time,
        finding.primary.span,
        finding.rule,
        finding.related,
        finding.message,
    )


def distinct_findings(findings: Iterable[Finding]) -> list[Finding]:
    kept: list[Finding] = []
    seen: set[object] = set()
    findings = list(findings)
    # The entry file in which a mistake shows speaks for it, before those that import that file.
    own = {(f.entry.path, f.root) for f in findings if f.entry and f.entry.path == f.primary.span.path}
    for finding in sorted(findings, key=lambda finding: _preference(finding, own)):
        place = finding.primary.span
        keys = {
            (finding.rule, place.path, place.cell, place.line, place.column),
            (finding.severity is Severity.HINT and finding.rule, finding.root or place, 0),
        }
        if seen.isdisjoint(keys):
            kept.append(finding)
            seen |= keys
    return sorted(kept, key=lambda finding: (finding.primary.span, finding.rule))


def merge_findings(reports: Sequence[EntryReport]) -> list[Finding]:
    """Sorted by place, once per root cause."""
    return distinct_findings(finding for report in reports for finding in report.findings)


def _combined(all_facts: list[TensorFacts]) -> TensorFacts:
    first = next((facts for facts in all_facts if facts.requires_grad is None), all_facts[0])
    if len(all_facts) > 1:
        names = ("grad_fn", "keeps_grad", "is_parameter", "dtype", "shape", "device", "change")
        shared: dict[str, Any] = {name: agreed(getattr(facts, name) for facts in all_facts) for name in names}
        first = first._replace(
            requires_grad=combined_answer(facts.requires_grad for facts in all_facts),
            is_leaf=combined_answer(facts.is_leaf for facts in all_facts),
            grad=agreed(facts.grad for facts in all_facts) or GradPresence.UNKNOWN,
            reached=any_of(facts.reached for facts in all_facts),
            contexts=tuple(dict.fromkeys(context for facts in all_facts for context in facts.contexts)),
            assumes=tuple(dict.fromkeys(text for facts in all_facts for text in facts.assumes)),
            **shared,
        )
    disagree = len({(context.requires_grad, context.is_leaf) for context in first.contexts}) > 1
    return first if disagree or not first.contexts else first._replace(contexts=())


def _with_lost_caller(facts: TensorFacts, counted: list[EntryExplanation], calls: LostCalls) -> TensorFacts:
    """Says why no caller was found, where a program shows that."""
    call = next(filter(None, (calls.of(explained.callee) for explained in counted)), None)
    if call is None:
        return facts
    assumes = tuple(LOST_CALLER if text == NO_CALLER else text for text in facts.assumes)
    return facts._replace(why=(*facts.why, call.why), assumes=assumes)


def merge_explanations(reports: Sequence[EntryReport]) -> list[Explanation]:
    """Sorted by place, one for each."""
    by_place: dict[tuple[Span, bool], list[EntryExplanation]] = {}
    for report in sorted(reports, key=lambda report: report.path):
        for explained in report.explanations:
            row = explained.explanation
            by_place.setdefault((row.span, row.is_target), []).append(explained)
    rows, calls = [], LostCalls(reports)
    for _, explanations in sorted(by_place.items(), key=lambda item: item[0]):
        best = min(explained.entry for explained in explanations)
        counted = [explained for explained in explanations if explained.entry == best]
        if shown := [explained.explanation for explained in counted if explained.shown]:
            row = shown[0]
            if isinstance(row.facts, TensorFacts):
                tensors = [facts for s in counted if isinstance(facts := s.explanation.facts, TensorFacts)]
                row = row._replace(facts=_with_lost_caller(_combined(tensors), counted, calls))
            rows.append(row)
    return rows


def merge_backwards(reports: Sequence[EntryReport]) -> list[BackwardReach]:
    """Of several entry points, the one that knows most speaks for a call."""
    best: dict[Span, BackwardReach] = {}
    for report in sorted(reports, key=lambda report: report.path):
        for row in report.backwards:
            known = best.setdefault(row.span, row)
            if len(row.reached) + len(row.missed) > len(known.reached) + len(known.missed):
                best[row.span] = row
    return [best[span] for span in sorted(best)]
