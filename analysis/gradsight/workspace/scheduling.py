"""Gets each job's result the cheapest way: from memory, from disk, in this process or in a pool."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gradsight.engine.reports import Detail
from gradsight.model.cancellation import Cancelled
from gradsight.project.settings import Options
from gradsight.source.store import SourceStore
from gradsight.workspace.disk_cache import DiskCache
from gradsight.workspace.jobs import Failure, Job, Result, run_job
from gradsight.workspace.memory import Memory

_BYTES_PER_WORKER = 40_000  # with less to do, a process costs more than it saves
_MAX_WORKERS = 16  # each parses the shared modules again


@dataclass(frozen=True, slots=True)
class Scheduler:
    options: Options
    sources: SourceStore
    memory: Memory
    cancelled: Callable[[], bool] | None

    def run(self, jobs: Sequence[Job]) -> Iterator[Result | Failure]:
        """In no particular order."""
        disk = DiskCache()
        missing = []
        for job in jobs:
            self._poll()
            if result := self._known(job, disk):
                yield result
            else:
                missing.append(job)
        for job, outcome in self._compute(missing):
            if isinstance(outcome, Result):
                self.memory.remember(job, outcome)
                if _is_stored(job) and self.sources.unsaved.keys().isdisjoint(dict(outcome.digests)):
                    disk.store(job, outcome)
            elif self.options.raise_crashes:
                raise RuntimeError(f"{outcome.path}: {outcome.message}\n{outcome.traceback}")
            yield outcome

    def _poll(self) -> None:
        if self.cancelled and self.cancelled():
            raise Cancelled

    def _known(self, job: Job, disk: DiskCache) -> Result | None:
        result = self.memory.recall(job)
        if result and result.holds_for(self.sources):
            return result
        result = disk.load(job) if _is_stored(job) else None
        return result if result and result.holds_for(self.sources) else None

    def _compute(self, jobs: list[Job]) -> Iterator[tuple[Job, Result | Failure]]:
        sizes = {job.path: _size(job.path) for job in jobs}
        worthwhile = min(_cores(), _MAX_WORKERS, sum(sizes.values()) // _BYTES_PER_WORKER)
        workers = min(self.options.jobs or worthwhile, len(jobs))
        if workers > 1:
            from gradsight.workspace.pool import run_in_pool  # multiprocessing is slow to import

            largest_first = sorted(jobs, key=lambda job: -sizes[job.path])
            yield from run_in_pool(largest_first, self.sources.unsaved, workers, self.cancelled)
            return
        for job in jobs:
            self._poll()
            yield job, run_job(job, self.sources, self.cancelled, self.options.raise_crashes)


def _is_stored(job: Job) -> bool:
    return job.options.cache_folder is not None and job.options.detail is Detail.FINDINGS


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except (OSError, ValueError):
        return 0


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
