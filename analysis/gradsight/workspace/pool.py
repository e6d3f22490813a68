"""Spreads jobs over several workers. Each has one job at a time, so a worker's death costs only that job."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

from gradsight.engine.garbage import collect_young, is_full
from gradsight.engine.reports import LaterRun
from gradsight.project.settings import Options
from gradsight.results.cancellation import Cancelled
from gradsight.source.store import Unsaved
from gradsight.workspace.agenda import Agenda
from gradsight.workspace.jobs import Failure, Job, Outcome, run_job
from gradsight.workspace.worker.client import Worker, WorkerFailed
from gradsight.workspace.worker.messages import WorkspaceState

if TYPE_CHECKING:
    from gradsight.workspace.snapshot import Workspace

_POLL_SECONDS = 0.01  # the editor's hovers are answered in these polls
_POLLS_TO_COLLECT = 100  # the hovers that follow an edit come sooner


class _Answer(NamedTuple):
    outcome: Outcome
    was_last: bool  # the worker is full of garbage


class _Foreseen(NamedTuple):
    job: Job
    runs: tuple[LaterRun, ...]


class _Ended(NamedTuple):
    job: Job
    worker: Worker
    future: Future[_Answer]


def _run(job: Job, workspace: Workspace) -> _Answer:
    outcome = run_job(job, workspace.sources, None, False, workspace.send_early)
    return _Answer(outcome, is_full())


def _answer_of(ended: _Ended) -> _Answer:
    try:
        return ended.future.result()
    except WorkerFailed as error:
        return _Answer(Failure(ended.job.path, str(error)), False)


def run_in_pool(
    agenda: Agenda,
    widened: Callable[[Job], Job],
    unsaved: Mapping[str, Unsaved],
    size: int,
    cancelled: Callable[[], bool] | None,
) -> Iterator[tuple[Job, Outcome]]:
    """Works the agenda off, and gives each job's outcome as it comes."""
    state = WorkspaceState(0, unsaved, Options())
    news: SimpleQueue[_Foreseen | _Ended] = SimpleQueue()

    def start(worker: Worker, job: Job) -> None:
        future = worker.submit(
            state, partial(_run, widened(job)), on_early=lambda runs: news.put(_Foreseen(job, runs))
        )
        future.add_done_callback(lambda done: news.put(_Ended(job, worker, done)))

    def employ_idle() -> None:
        while idle and (job := agenda.next_job()):
            start(idle.pop(), job)
        while idle and not agenda.may_grow:
            idle.pop().close()  # now, as it takes a while to free its memory

    def new_worker() -> Worker:
        return workers.enter_context(closing(Worker(is_long_lived=False)))

    with ExitStack() as workers:
        idle = [new_worker() for _ in range(size)]
        employ_idle()
        polls = 0
        while not agenda.is_done:
            if cancelled and polls == _POLLS_TO_COLLECT:
                collect_young()  # else the editor's next edit waits for the first runs' garbage
            polls += 1
            item = None
            with suppress(Empty):
                item = news.get(timeout=_POLL_SECONDS)
            if cancelled and cancelled():
                raise Cancelled
            if isinstance(item, _Foreseen):
                for run in item.runs:
                    agenda.add(item.job.for_run(run))
                employ_idle()
            elif item is not None:
                outcome, was_last = _answer_of(item)
                if was_last:
                    item.worker.close()
                idle.append(new_worker() if was_last else item.worker)
                agenda.finish(item.job, outcome)
                employ_idle()  # first, since the caller may take long to store the outcome
                if not agenda.is_wrong_guess(item.job):
                    yield item.job, outcome
