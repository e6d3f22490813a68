"""Joins the report of a script's run with its options' defaults, and those of its later runs."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gradsight.engine.merging import distinct_findings
from gradsight.engine.reports import Continuation, EntryReport
from gradsight.results.explanations import EntryExplanation, EntryKind, TensorFacts
from gradsight.trace.options import Option, option_assumptions


def with_option_defaults(
    rows: Sequence[EntryExplanation], options: Collection[Option], unconfirmed: bool
) -> tuple[EntryExplanation, ...]:
    """A fact rests on the options' defaults when the run without them does not confirm it."""
    general = {
        (row.span, row.is_target): (row.facts.requires_grad, row.facts.is_leaf)
        for explained in rows
        if explained.entry is EntryKind.OTHER_OPTIONS
        and isinstance((row := explained.explanation).facts, TensorFacts)
    }
    result = []
    for explained in rows:
        row = explained.explanation
        if explained.entry is EntryKind.PROGRAM and isinstance(facts := row.facts, TensorFacts):
            flags = facts.requires_grad, facts.is_leaf
            differs = unconfirmed or general.get((row.span, row.is_target), flags) != flags
            if flags != (None, None) and differs:
                assumes = facts.assumes + option_assumptions(options)
                explained = explained._replace(
                    explanation=row._replace(facts=facts._replace(assumes=assumes))
                )
        result.append(explained)
    return tuple(result)


def join_runs(first: EntryReport, later: Sequence[EntryReport]) -> EntryReport:
    """`later` are in the order of `first.continuation.runs`, and may lack some."""
    runs, claims, options, selects, _ = first.continuation
    if not runs:
        return first
    reports, absences = [first, *later], frozenset().union(*(report.absences for report in later))
    confirmed = [claim.finding for claim in claims if claim.absences <= absences]
    rows = [row for report in reports for row in report.explanations]
    backwards = {row.span: row for report in reversed(reports) for row in report.backwards}
    return first._replace(
        findings=tuple(distinct_findings([*(f for report in reports for f in report.findings), *confirmed])),
        reads=first.reads.union(*(report.reads for report in later)),
        explanations=with_option_defaults(rows, options, unconfirmed=selects or len(later) < len(runs)),
        backwards=tuple(backwards.values()),
        steps=tuple(dict.fromkeys(step for report in reports for step in report.steps)),
        callers=tuple(dict.fromkeys(caller for report in reports for caller in report.callers)),
        continuation=Continuation(),
    )
