"""Keeps workers warm for one interpreter: one without a GPU, and one with it if that is asked for."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence

from gradsight.probe.libraries import Import
from gradsight.probe.recent import RecentRuns
from gradsight.probe.runner.protocol import Request, RunResult
from gradsight.probe.worker import IsCancelled, Runtime, Worker, find_interpreter


class WorkerPool:
    """Starts nothing until it is used. Its methods raise `ProbeUnavailable`, `Unguarded`, `Cancelled`."""

    def __init__(self, python: str, env: Mapping[str, str], fork: bool = sys.platform == "linux") -> None:
        self._python, self._env, self._fork = python, env, fork
        self._workers: dict[bool, Worker] = {}
        self._gpu_runtime: Runtime | None = None
        self._loaded: Worker | None = None  # for the CPU, with libraries imported
        self._imports: set[Import] = set()
        self._packages: list[str] = []
        self._may_preload = fork
        self.recent = RecentRuns()

    def _worker(self, gpu: bool) -> Worker:
        worker = self._workers.get(gpu)
        if worker is None or not worker.alive:
            if worker is not None:
                worker.close()
            executable = find_interpreter(self._python)
            worker = self._workers[gpu] = Worker(executable, self._env, gpu, forking=self._fork and not gpu)
        return worker

    def runtime(self, look_for_gpu: bool, cancelled: IsCancelled) -> Runtime:
        runtime = (self._loaded or self._worker(False)).runtime(cancelled)
        if not (look_for_gpu and runtime.built_for_gpu):
            return runtime
        if self._gpu_runtime is None:
            self._gpu_runtime = self._worker(True).runtime(cancelled)
            if self._gpu_runtime.gpu is None:
                self._workers.pop(True).close()
        return self._gpu_runtime

    def preload(self, imports: Sequence[Import], cancelled: IsCancelled) -> Sequence[str] | None:
        """The packages that a run with `preloaded` finds imported. None if there is no such worker."""
        if not self._may_preload:
            return None
        if self._loaded is None or not self._loaded.alive:
            self._worker(False)
            self._loaded, self._imports = self._workers.pop(False), set()
        if new := [one for one in imports if one not in self._imports]:
            worker, self._loaded = self._loaded, None
            packages = worker.preload(new, cancelled)
            if packages is None:
                self._may_preload = False
                return None
            self._loaded, self._packages = worker, packages
            self._imports.update(new)
        return self._packages

    def run(
        self,
        request: Request,
        cancelled: IsCancelled,
        progress: Callable[[str], None],
        preloaded: bool = False,
    ) -> RunResult:
        gpu = request["device"] == "cuda"
        worker = self._loaded if preloaded and self._loaded else self._worker(gpu)
        if worker.forking:
            return worker.run(request, cancelled, progress)
        try:
            del self._workers[gpu]
            self._worker(gpu)  # the next one imports torch meanwhile
            return worker.run(request, cancelled, progress)
        finally:
            worker.close()

    def close(self) -> None:
        if self._loaded is not None:
            self._loaded.close()
            self._loaded = None
        while self._workers:
            self._workers.popitem()[1].close()
