"""Spreads jobs over several workers. Each has one job at a time, so a worker's death costs only that job."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING

from gradsight.project.settings import Options
from gradsight.results.cancellation import Cancelled
from gradsight.source.store import Unsaved
from gradsight.workspace.jobs import Failure, Job, Result, run_job
from gradsight.workspace.worker.client import Worker, WorkerFailed
from gradsight.workspace.worker.messages import WorkspaceState

if TYPE_CHECKING:
    from gradsight.workspace.snapshot import Workspace

_POLL_SECONDS = 0.1


def run_in_pool(
    jobs: Sequence[Job], unsaved: Mapping[str, Unsaved], size: int, cancelled: Callable[[], bool] | None
) -> Iterator[tuple[Job, Result | Failure]]:
    """Starts the jobs in order, and gives each outcome as it comes."""
    state, waiting = WorkspaceState(0, unsaved, Options()), list(reversed(jobs))
    running: dict[Future[Result | Failure], tuple[Worker, Job]] = {}

    def start_next(worker: Worker) -> None:
        if waiting:
            job = waiting.pop()
            running[worker.submit(state, partial(_run, job))] = worker, job
        else:
            worker.close()  # now, as it takes a while to free its memory

    with ExitStack() as workers:
        for _ in range(size):
            start_next(workers.enter_context(closing(Worker(is_long_lived=False))))
        while running:
            finished = wait(running, _POLL_SECONDS, FIRST_COMPLETED).done
            if cancelled and cancelled():
                raise Cancelled
            for future in finished:
                worker, job = running.pop(future)
                start_next(worker)  # first, since the caller may take long to store the outcome
                try:
                    outcome = future.result()
                except WorkerFailed as error:
                    outcome = Failure(job.path, str(error))
                yield job, outcome


def _run(job: Job, workspace: Workspace) -> Result | Failure:
    return run_job(job, workspace.sources, None, raise_crashes=False)
