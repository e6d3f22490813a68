"""Runs loader workers and child processes in the main process, and reports what could not have left one."""

from __future__ import annotations

import concurrent.futures.process
import errno
import importlib
import multiprocessing.context
import multiprocessing.pool
import multiprocessing.process
from typing import Any, Callable

import torch
import torch.multiprocessing
import torch.utils.data
from torch.utils.data.dataloader import _SingleProcessDataLoaderIter

from .watchpoints import tensors_in

_FROM_A_WORKER = (
    "loads a tensor that requires grad, which a `DataLoader` worker may refuse, and the probe runs no workers"
)
_TO_A_CHILD = (
    "gives a tensor with a graph to a spawned process, which torch refuses, and the probe spawns none"
)
_SERVERS = ("multiprocessing.", "concurrent.", "joblib.")  # their processes wait for work from the parent


def load_in_process(note: Callable[[str], None], doubt: Callable[[str], None]) -> None:
    class InPlaceOfWorkers(_SingleProcessDataLoaderIter):
        def __next__(self) -> Any:
            batch = super().__next__()
            if any(tensor.requires_grad for tensor in tensors_in(batch)):
                doubt(_FROM_A_WORKER)
            return batch

    def iterate_here(self: Any) -> Any:
        local = object.__new__(type(self))  # a copy, since the program may read its loader's settings
        vars(local).update(vars(self), num_workers=0, persistent_workers=False, pin_memory=False, timeout=0)
        if not self.num_workers:
            return _SingleProcessDataLoaderIter(local)
        note("`num_workers=0`")
        return InPlaceOfWorkers(local)

    loader: Any = torch.utils.data.DataLoader
    loader.__iter__ = iterate_here


class _Ended:
    """Both the `Popen` of a `Process` and the context that `spawn` returns, once the work is done."""

    pid = sentinel = 0

    def __init__(self, returncode: int = 0) -> None:
        self.returncode = returncode

    def poll(self, *_: Any) -> int:
        return self.returncode

    def join(self, *_: Any, **__: Any) -> bool:
        return True

    def close(self) -> None:
        return None

    wait = poll
    terminate = kill = close


def pool_in_a_thread(note: Callable[[str], None]) -> None:
    """One thread, since the work shares the program's globals and random generators there."""

    def pool(processes: Any = None, initializer: Any = None, initargs: Any = (), *_: Any, **__: Any) -> Any:
        note("a pool of processes is a thread")
        return multiprocessing.pool.ThreadPool(1, initializer, initargs)

    class Executor(concurrent.futures.ThreadPoolExecutor):
        def __init__(
            self,
            max_workers: Any = None,
            mp_context: Any = None,
            initializer: Any = None,
            initargs: Any = (),
            **_: Any,
        ) -> None:
            note("a pool of processes is a thread")
            super().__init__(1, "", initializer, initargs)

    setattr(multiprocessing.context.BaseContext, "Pool", staticmethod(pool))  # noqa: B010
    for module in (multiprocessing, torch.multiprocessing):
        vars(module).update(Pool=pool)
    for module in (concurrent.futures, concurrent.futures.process):
        vars(module).update(ProcessPoolExecutor=Executor)


def run_children_inline(note: Callable[[str], None], doubt: Callable[[str], None]) -> None:
    def run(work: Callable[[], Any], arguments: Any, start_method: str | None) -> _Ended:
        """An exception is left to end the run, so that it is seen."""
        if start_method != "fork" and any(tensor.grad_fn is not None for tensor in tensors_in(arguments)):
            doubt(_TO_A_CHILD)
        try:
            work()
        except SystemExit as stop:
            if stop.code:
                raise
        return _Ended()

    def start(self: Any) -> None:
        if str(getattr(self._target, "__module__", "")).startswith(_SERVERS):
            raise PermissionError(errno.EACCES, "the probe allows no other processes")
        note("child processes run in the main one")
        method = self._start_method or multiprocessing.get_start_method(allow_none=True)
        default = multiprocessing.get_all_start_methods()[0]
        self._popen = run(self.run, [self._args, self._kwargs], method or default)

    def spawn(
        fn: Callable[..., Any],
        args: tuple[Any, ...] = (),
        nprocs: int = 1,
        join: bool = True,
        daemon: bool = False,
        start_method: str = "spawn",
        **_: Any,
    ) -> _Ended | None:
        note("`spawn` runs rank 0 only")
        ended = run(lambda: fn(0, *args), args, start_method)
        return None if join else ended

    process: Any = multiprocessing.process.BaseProcess
    process.start = start
    for module in (torch.multiprocessing, importlib.import_module("torch.multiprocessing.spawn")):
        vars(module).update(spawn=spawn, start_processes=spawn)
    setattr(torch.Tensor, "share_memory_", lambda self: self)  # noqa: B010
