"""The jobs that are still to run, and the outcomes that wait for the other runs of their entry file."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

from gradsight.engine.joining import join_runs, runs_after
from gradsight.engine.reports import EntryReport, LaterRun, is_first_run
from gradsight.workspace.jobs import Failure, Job, Outcome, Result

Lookup = Callable[[Job], Result | None]


def _result_of(outcome: Outcome | None) -> Result | None:
    return outcome.partial if isinstance(outcome, Failure) else outcome


class Runs:
    """Those of one entry file, as far as they have ended. The first goes by None."""

    def __init__(self, outcome_of: Callable[[LaterRun | None], Outcome | None]) -> None:
        self._outcome_of = outcome_of

    def report_of(self, run: LaterRun | None) -> EntryReport | None:
        result = _result_of(self._outcome_of(run))
        return result and result.report

    def needed(self) -> list[LaterRun | None]:
        first = self.report_of(None)
        return [None, *(run for run, _ in runs_after(first, self.report_of))] if first else [None]

    def awaits_variants(self) -> bool:
        """Whether the run that plans them has not ended."""
        return any(not self._outcome_of(run) for run in self.needed() if run is None or run.takes_the_rest)

    def have_ended(self) -> bool:
        return all(map(self._outcome_of, self.needed()))

    def joined(self) -> Outcome | None:
        outcomes = list(map(self._outcome_of, self.needed()))
        first = _result_of(outcomes[0])
        result = first and first._replace(report=join_runs(first.report, self.report_of))
        failure = next((outcome for outcome in outcomes if isinstance(outcome, Failure)), None)
        return failure._replace(partial=result) if failure else result


class Agenda:
    """`known` gives a job's result if that takes no analysis, and `last` one from before an edit."""

    def __init__(self, known: Lookup, last: Lookup = lambda job: None) -> None:
        self._known, self._last = known, last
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
    def may_grow(self) -> bool:
        """Whether a run that has not ended may call for several others."""
        return self.awaits_first_runs or any(self._runs(job).awaits_variants() for job in self._unfinished)

    @property
    def awaits_first_runs(self) -> bool:
        return any(job not in self._outcomes for job in self._first_runs())

    def _first_runs(self) -> Iterator[Job]:
        """With their parts, of the entry files that are not complete."""
        for job in self._unfinished:
            yield from map(job.for_run, filter(is_first_run, self._runs(job).needed()))

    def _runs(self, job: Job) -> Runs:
        return Runs(lambda run: self._outcomes.get(job.for_run(run)))

    def is_wrong_guess(self, job: Job) -> bool:
        run, runs = job.options.later_run, self._runs(job)
        is_decided = (
            not runs.awaits_variants() if run and run.variant else job.for_run(None) in self._outcomes
        )
        return is_decided and run not in runs.needed()

    def add(self, job: Job) -> None:
        """A later run may be added as a guess, before it is known to be needed."""
        if job in self._taken:
            return
        self._taken.add(job)
        run = job.options.later_run
        if run is None:
            self._unfinished.add(job)
        if result := self._known(job):
            self.finish(job, result)
            return
        if run and is_first_run(run):
            self.first.appendleft(job)  # its file is a long one
        else:
            (self.later if run else self.first).append(job)
        if run and run.takes_the_rest and (last := self._last(job)):  # it will probably plan the same again
            for variant, _ in runs_after(last.report, lambda _: None):
                self.add(job.for_run(variant))

    def next_job(self) -> Job | None:
        """Later runs are long, so they go first."""
        while self.later and self.is_wrong_guess(self.later[0]):
            self._taken.remove(self.later.popleft())  # a variant may be needed after all
        return (self.later or self.first).popleft() if self.later or self.first else None

    def finish(self, job: Job, outcome: Outcome) -> None:
        self._outcomes[job] = outcome
        first, runs = job.for_run(None), self._runs(job)
        for run in runs.needed():
            self.add(job.for_run(run))
        if first in self._unfinished and runs.have_ended() and (whole := runs.joined()):
            self._unfinished.remove(first)
            self._finished.append(whole)

    def finished(self) -> Iterator[Outcome]:
        """The entry files that have become complete since the last call."""
        while self._finished:
            yield self._finished.popleft()

    def first_run_steps(self, job: Job) -> int:
        first = self._runs(job).report_of(None)
        return first.continuation.steps if first else 0

    def waiting_results(self) -> list[Result]:
        """Of the first runs whose later ones have not all ended."""
        outcomes = map(self._outcomes.get, self._first_runs())
        return [outcome for outcome in outcomes if isinstance(outcome, Result)]
