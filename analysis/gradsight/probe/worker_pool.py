"""Keeps workers warm for one interpreter: one without a GPU, and one with it if that is asked for."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping

from gradsight.probe.runner.protocol import Request, RunResult
from gradsight.probe.worker import IsCancelled, Runtime, Worker, find_interpreter


class WorkerPool:
    """Starts nothing until it is used. Its methods raise `ProbeUnavailable`, `Unguarded`, `Cancelled`."""

    def __init__(self, python: str, env: Mapping[str, str], fork: bool = sys.platform == "linux") -> None:
        self._python, self._env, self._fork = python, env, fork
        self._workers: dict[bool, Worker] = {}
        self._gpu_runtime: Runtime | None = None

    def _worker(self, gpu: bool) -> Worker:
        worker = self._workers.get(gpu)
        if worker is None or not worker.alive:
            if worker is not None:
                worker.close()
            executable = find_interpreter(self._python)
            worker = self._workers[gpu] = Worker(executable, self._env, gpu, forking=self._fork and not gpu)
        return worker

    def runtime(self, look_for_gpu: bool, cancelled: IsCancelled) -> Runtime:
        runtime = self._worker(False).runtime(cancelled)
        if not (look_for_gpu and runtime.built_for_gpu):
            return runtime
        if self._gpu_runtime is None:
            self._gpu_runtime = self._worker(True).runtime(cancelled)
            if self._gpu_runtime.gpu is None:
                self._workers.pop(True).close()
        return self._gpu_runtime

    def run(self, request: Request, cancelled: IsCancelled, progress: Callable[[str], None]) -> RunResult:
        gpu = request["device"] == "cuda"
        worker = self._worker(gpu)
        if worker.forking:
            return worker.run(request, cancelled, progress)
        try:
            del self._workers[gpu]
            self._worker(gpu)  # the next one imports torch meanwhile
            return worker.run(request, cancelled, progress)
        finally:
            worker.close()

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
