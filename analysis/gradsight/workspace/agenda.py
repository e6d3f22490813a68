"""The jobs that are still to run, and the outcomes that wait for the other runs of their entry file."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from gradsight.engine.joining import join_runs
from gradsight.workspace.jobs import Failure, Job, Outcome, Result


def _result_of(outcome: Outcome) -> Result | None:
    return outcome if isinstance(outcome, Result) else outcome.partial


def later_jobs(job: Job, outcome: Outcome) -> list[Job]:
    result = _result_of(outcome)
    return list(map(job.for_run, result.report.continuation.runs)) if result else []


def joined(first: Result, later: Iterable[Result | None]) -> Result:
    return first._replace(report=join_runs(first.report, [one.report for one in later if one]))


def _whole(outcomes: Sequence[Outcome]) -> Outcome:
    first, *later = map(_result_of, outcomes)
    result = first and joined(first, later)
    failure = next((outcome for outcome in outcomes if isinstance(outcome, Failure)), None)
    return failure._replace(partial=result) if failure else result or outcomes[0]


class Agenda:
    """`known` gives a job's result if that takes no analysis."""

    def __init__(self, known: Callable[[Job], Result | None]) -> None:
        self._known = known
        self.first: deque[Job] = deque()
        self.later: deque[Job] = deque()
        self._taken: set[Job] = set()
        self._outcomes: dict[Job, Outcome] = {}
        self._unfinished: set[Job] = set()  # one for each entry file
        self._finished: deque[Outcome] = deque()

    @property
    def is_done(self) -> bool:
        return not self._unfinished

    @property
    def awaits_first_runs(self) -> bool:
        return not self._unfinished <= self._outcomes.keys()

    def is_wrong_guess(self, job: Job) -> bool:
        first = job.for_run(None)
        return first in self._outcomes and job not in (first, *later_jobs(first, self._outcomes[first]))

    def add(self, job: Job) -> None:
        """A later run may be added as a guess, before the first has ended."""
        if job in self._taken:
            return
        self._taken.add(job)
        if job.options.later_run is None:
            self._unfinished.add(job)
        if result := self._known(job):
            self.finish(job, result)
        else:
            (self.later if job.options.later_run else self.first).append(job)

    def next_for_pool(self) -> Job | None:
        """Later runs are long, so they go first."""
        while self.later and self.is_wrong_guess(self.later[0]):
            self.later.popleft()
        return (self.later or self.first).popleft() if self.later or self.first else None

    def finish(self, job: Job, outcome: Outcome) -> None:
        self._outcomes[job] = outcome
        for later in later_jobs(job, outcome):
            self.add(later)
        first = job.for_run(None)
        if first in self._unfinished and first in self._outcomes:
            parts = [first, *later_jobs(first, self._outcomes[first])]
            if all(part in self._outcomes for part in parts):
                self._unfinished.remove(first)
                self._finished.append(_whole([self._outcomes[part] for part in parts]))

    def finished(self) -> Iterator[Outcome]:
        """The entry files that have become complete since the last call."""
        while self._finished:
            yield self._finished.popleft()

    def first_run_steps(self, job: Job) -> int:
        result = _result_of(self._outcomes[job.for_run(None)])
        return result.report.continuation.steps if result else 0

    def waiting_results(self) -> list[Result]:
        """Of the first runs whose later ones have not all ended."""
        outcomes = (self._outcomes.get(job) for job in self._unfinished)
        return [outcome for outcome in outcomes if isinstance(outcome, Result)]
