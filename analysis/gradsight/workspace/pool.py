"""Runs jobs in other processes. Unlike the standard pools, it knows which job a dead worker had."""

from __future__ import annotations

import contextlib
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from gradsight.results.cancellation import Cancelled
from gradsight.source.store import SourceStore, Unsaved
from gradsight.workspace.jobs import Failure, Job, Result, run_job


def run_in_pool(
    jobs: Sequence[Job], unsaved: Mapping[str, Unsaved], workers: int, cancelled: Callable[[], bool] | None
) -> Iterator[tuple[Job, Result | Failure]]:
    """Starts the jobs in order, and gives each outcome as it comes."""
    waiting = list(reversed(jobs))
    processes: dict[Connection, BaseProcess] = {}
    running: dict[Connection, Job] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                idle = next((pipe for pipe in processes if pipe not in running), None)
                pipe = idle or _start_worker(processes, unsaved)
                running[pipe] = waiting.pop()
                with contextlib.suppress(OSError):  # a dead worker is noticed below
                    pipe.send(running[pipe])
            ready = wait(list(running), timeout=0.1)
            if cancelled and cancelled():
                raise Cancelled
            for pipe in [pipe for pipe in running if pipe in ready]:
                job = running.pop(pipe)
                try:
                    outcome = pipe.recv()
                except (EOFError, OSError):
                    outcome = Failure(job.path, f"its process died with status {_stop(pipe, processes)}")
                yield job, outcome
    finally:
        for pipe in list(processes):
            _stop(pipe, processes)


def _start_worker(processes: dict[Connection, BaseProcess], unsaved: Mapping[str, Unsaved]) -> Connection:
    # A fork starts at once and shares the imported engine, but is safe only on Linux and without threads.
    forks = sys.platform == "linux" and threading.active_count() == 1
    if forks:
        importlib.import_module("gradsight.engine.entry")
    context: Any = multiprocessing.get_context("fork" if forks else "spawn")
    ends: tuple[Connection, Connection] = context.Pipe()
    ours, theirs = ends
    inherited = [ours, *processes] if forks else []
    process = context.Process(
        target=_work, args=(theirs, inherited, unsaved, gc.get_threshold(), os.getcwd()), daemon=True
    )
    # A spawned Python imports from its working folder before it takes over our search path.
    with _working_in(os.path.dirname(os.__file__)):
        process.start()
    processes[ours] = process
    theirs.close()
    return ours


@contextlib.contextmanager
def _working_in(folder: str) -> Iterator[None]:
    previous = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(previous)


def _stop(pipe: Connection, processes: dict[Connection, BaseProcess]) -> int | None:
    process = processes.pop(pipe)
    process.kill()
    process.join()
    pipe.close()
    return process.exitcode


def _work(
    pipe: Connection,
    inherited: list[Connection],
    unsaved: Mapping[str, Unsaved],
    gc_threshold: tuple[int, ...],
    working_folder: str,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    for other in inherited:  # else the pipe would stay open when the parent dies
        other.close()
    gc.set_threshold(*gc_threshold)
    os.chdir(working_folder)
    sources = SourceStore(unsaved)
    with contextlib.suppress(EOFError, OSError):
        while True:
            pipe.send(run_job(pipe.recv(), sources, None, raise_crashes=False))
