"""Says which later runs count, and joins their reports with that of the run with the options' defaults."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Final

from gradsight.engine.merging import distinct_findings
from gradsight.engine.reports import Continuation, EntryReport, LaterRun
from gradsight.results.explanations import EntryExplanation, EntryKind, TensorFacts
from gradsight.trace.options import Option, option_assumptions

VARIANT_STEPS: Final = 20_000  # no further variant counts once they have taken so many together

ReportOf = Callable[[LaterRun], EntryReport | None]


def runs_after(report: EntryReport, report_of: ReportOf) -> Iterator[tuple[LaterRun, EntryReport | None]]:
    """A variant that has no report yet is expected to take as long as the run that planned it."""
    spent = 0
    for run in report.continuation.runs:
        if spent < VARIANT_STEPS:
            later = report_of(run)
            yield run, later
            spent += (later or report).continuation.steps if run.variant else 0
            yield from runs_after(later, report_of) if later else ()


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


def join_runs(first: EntryReport, report_of: ReportOf) -> EntryReport:
    """Some later runs may lack a report."""
    runs, _, options, selects, _ = first.continuation
    if not runs:
        return first
    counted = list(runs_after(first, report_of))
    later = [report for _, report in counted if report]
    reports, absences = [first, *later], frozenset().union(*(report.absences for report in later))
    claims = (claim for report in reports for claim in report.continuation.claims)
    confirmed = [claim.finding for claim in claims if claim.absences <= absences]
    rows = [row for report in reports for row in report.explanations]
    if any(run.takes_the_rest for run in runs):  # else the first run has used no default
        is_unconfirmed = selects or not all(report for _, report in counted)
        rows = list(with_option_defaults(rows, options, is_unconfirmed))
    backwards = {row.span: row for report in reversed(reports) for row in report.backwards}
    return first._replace(
        findings=tuple(distinct_findings([*(f for report in reports for f in report.findings), *confirmed])),
        reads=first.reads.union(*(report.reads for report in later)),
        explanations=tuple(rows),
        backwards=tuple(backwards.values()),
        steps=tuple(dict.fromkeys(step for report in reports for step in report.steps)),
        callers=tuple(dict.fromkeys(caller for report in reports for caller in report.callers)),
        continuation=Continuation(),
    )
