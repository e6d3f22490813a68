"""Explains one line before the whole analysis has ended, with as little of that analysis as will do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gradsight.engine.merging import merge_explanations
from gradsight.results.explanations import EntryExplanation, EntryKind, Explanation
from gradsight.workspace.jobs import Job, Outcome, Result
from gradsight.workspace.scheduler import Scheduler


def explain_line(
    scheduler: Scheduler, jobs: Sequence[Job], path: str, cell: int, line: int
) -> tuple[Explanation, ...]:
    """`jobs` are those of the whole analysis: of the file, and of each file that imports it."""

    def merged(outcomes: Iterable[Outcome | None], last: EntryKind) -> tuple[Explanation, ...]:
        def is_wanted(row: EntryExplanation) -> bool:
            span = row.explanation.span
            return row.entry <= last and span[:2] == (path, cell) and span.line <= line <= span.end_line

        reports = (outcome.report for outcome in outcomes if isinstance(outcome, Result))
        kept = [one._replace(explanations=tuple(filter(is_wanted, one.explanations))) for one in reports]
        return tuple(merge_explanations(kept))

    def outcome_of(job: Job) -> Outcome:
        return next(scheduler.run([job]))

    def first_run_of(job: Job) -> Outcome | None:
        # A file that stands alone is better served by a run that stops early, unless this one has been made.
        compute = scheduler.known if stands_alone else outcome_of
        return scheduler.known(job, even_in_part=True) or compute(job.first_run())

    known = {job: scheduler.known(job) for job in jobs}
    missing, stands_alone = [job for job in jobs if known[job] is None], len(jobs) == 1
    # Where a program reaches a place with its options' defaults, no other run counts for that place.
    first_runs = map(first_run_of, missing)
    if missing and (rows := merged([*known.values(), *first_runs], EntryKind.PROGRAM)):
        return rows
    narrowed = (
        Job(job.path, job.options._replace(hover_line=(cell, line), stands_alone=stands_alone))
        for job in missing
    )
    return merged([*known.values(), *map(outcome_of, narrowed)], EntryKind.NO_CALLER)
