"""Gets each job's result the cheapest way: from memory, from disk, in this process or in a pool."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Final

from gradsight.engine.reports import Detail, is_first_run
from gradsight.project.settings import Options
from gradsight.resolve.environment import find_environment
from gradsight.resolve.installed import InstalledTypes
from gradsight.results.cancellation import Cancelled
from gradsight.source.store import SourceStore
from gradsight.workspace.agenda import Agenda, Runs
from gradsight.workspace.disk_cache import load_result, store_result
from gradsight.workspace.jobs import Job, Outcome, Result, run_job
from gradsight.workspace.memory_cache import MemoryCache
from gradsight.workspace.reuse import brought_up_to_date
from gradsight.workspace.workload import plan_later_runs, plan_work

_LONG_RUN_STEPS: Final = 1000


class _Environments:
    """Asks each environment once about a name, however many results rest on the answer."""

    def __init__(self) -> None:
        self._prefixes: dict[tuple[str | None, str], str | None] = {}
        self._installed: dict[str | None, InstalledTypes] = {}

    def confirm(self, job: Job, result: Result) -> bool:
        if result.report.lookups is None:
            return True
        key = job.options.python, os.path.dirname(job.path)
        if key not in self._prefixes:
            self._prefixes[key] = find_environment(*key)
        fresh = InstalledTypes(job.options.python, job.path, job.options.cache_folder)
        return self._installed.setdefault(self._prefixes[key], fresh).confirms(result.report.lookups)


@dataclass(frozen=True, slots=True)
class Scheduler:
    options: Options
    sources: SourceStore
    memory: MemoryCache
    cancelled: Callable[[], bool] | None
    # Is given the first runs so far while long later ones are to come, and whether those are all.
    on_early: Callable[[list[Result], bool], None] | None = None

    def run(self, jobs: Sequence[Job]) -> Iterator[Outcome]:
        """Each job's outcome, with those of its later runs, in no particular order."""
        agenda = Agenda(partial(self._known, environments=_Environments()), self._last)
        for job in jobs:
            self._poll()
            agenda.add(job)
            yield from agenda.finished()
        for job, outcome in self._compute(agenda):
            if isinstance(outcome, Result):
                self._keep(self._widened(job), outcome)
            elif self.options.raise_crashes:
                raise RuntimeError(f"{outcome.path}: {outcome.message}\n{outcome.traceback}")
            yield from agenda.finished()
            if self.on_early is not None and is_first_run(job.options.later_run):
                waiting = agenda.waiting_results()
                if any(result.report.continuation.steps >= _LONG_RUN_STEPS for result in waiting):
                    self.on_early(waiting, not agenda.awaits_first_runs)

    def known(self, job: Job, even_in_part: bool = False) -> Outcome | None:
        """The job's result, if it takes no analysis. `even_in_part` does without its later runs."""
        environments = _Environments()
        runs = Runs(cache(lambda run: self._known(job.for_run(run), environments)))
        return runs.joined() if even_in_part or runs.have_ended() else None

    def _widened(self, job: Job) -> Job:
        """An editor will ask about each open file, and one run of a program can explain them all."""
        is_for_hover = job.options.hover_line is not None or job.options.first_run_only
        if job.options.detail is Detail.EXPRESSIONS and not is_for_hover:
            return job.focused_on(job.options.focus.union(self.options.open_documents))
        return job

    def _poll(self) -> None:
        if self.cancelled and self.cancelled():
            raise Cancelled

    def _keep(self, job: Job, result: Result) -> None:
        self.memory.put(job, result)
        folder = _stored_in(job)
        if folder and self.sources.unsaved.keys().isdisjoint(dict(result.digests)):
            store_result(folder, job, result)

    def _known(self, job: Job, environments: _Environments) -> Result | None:
        def if_current(result: Result | None) -> Result | None:
            current = result and brought_up_to_date(result, self.sources)
            if current is None or not environments.confirm(job, current):
                return None
            if current is not result:
                self._keep(self.memory.stored_job(job), current)
            return current

        folder = _stored_in(job)
        return if_current(self.memory.get(job)) or if_current(load_result(folder, job) if folder else None)

    def _last(self, job: Job) -> Result | None:
        folder = _stored_in(job)
        return self.memory.get(job) or (load_result(folder, job) if folder else None)

    def _compute(self, agenda: Agenda) -> Iterator[tuple[Job, Outcome]]:
        ordered, workers = plan_work([*agenda.first, *agenda.later], self.options.jobs)
        if workers > 1:
            agenda.first = deque(job for job in ordered if is_first_run(job.options.later_run))
        while workers == 1 and (job := agenda.first.popleft() if agenda.first else agenda.next_job()):
            self._poll()
            outcome = run_job(self._widened(job), self.sources, self.cancelled, self.options.raise_crashes)
            agenda.finish(job, outcome)
            yield job, outcome
            if agenda.later and not agenda.first:
                steps = {later: agenda.first_run_steps(later) for later in agenda.later}
                ordered, workers = plan_later_runs(steps, self.options.jobs)
                agenda.later = deque(ordered)
        if workers > 1:
            from gradsight.workspace.pool import run_in_pool  # subprocess is slow to import

            yield from run_in_pool(agenda, self._widened, self.sources.unsaved, workers, self.cancelled)


def _stored_in(job: Job) -> str | None:
    return job.options.cache_folder if job.options.detail is Detail.FINDINGS else None
