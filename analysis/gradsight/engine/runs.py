"""Drives the interpreter over one file: once with its options' defaults, and if they matter once without."""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple, TypeVar

from gradsight.domain.events import EventLog
from gradsight.engine.reports import EngineOptions
from gradsight.interp.context import Observer, Program, Stop
from gradsight.interp.driver import Interpreter
from gradsight.interp.effort import Effort
from gradsight.interp.entries import run_entries
from gradsight.resolve.imports import ImportResolver
from gradsight.resolve.installed import InstalledTypes
from gradsight.results.crashes import CrashHandler, reraise
from gradsight.results.explanations import EntryKind
from gradsight.source.store import SourceStore

T = TypeVar("T")
_RECURSION_LIMIT: Final = 12_000
_STACK_BYTES: Final = 128 << 20
_ALLOCATIONS_PER_COLLECTION: Final = 400_000
_STARTING: Final = threading.Lock()


class Run(NamedTuple):
    log: EventLog
    entry: EntryKind
    top_level: bool
    sees_every_path: bool  # False when another run covers the options that this one fixes


def on_deep_stack(work: Callable[[], T]) -> T:
    """The interpreter recurses as deeply as the program that it follows."""
    results: list[T] = []
    failures: list[BaseException] = []

    def target() -> None:
        try:
            results.append(work())
        except BaseException as failure:  # raised again in the caller's thread
            failures.append(failure)

    with _STARTING:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
        # Nearly all that a run allocates stays alive until it ends, so frequent collections find nothing.
        gc.set_threshold(max(gc.get_threshold()[0], _ALLOCATIONS_PER_COLLECTION))
        previous = threading.stack_size(_STACK_BYTES)
        thread = threading.Thread(target=target, daemon=True)
        thread.start()
        threading.stack_size(previous)
    thread.join()
    if failures:
        raise failures[0]
    return results[0]


class Runner:
    def __init__(
        self,
        path: str,
        sources: SourceStore,
        options: EngineOptions,
        cancelled: Callable[[], bool] | None,
        on_crash: CrashHandler = reraise,
    ) -> None:
        self.file = sources.read(path)
        self.sources, self.options, self.cancelled = sources, options, cancelled
        self.on_crash = on_crash
        self.installed = InstalledTypes(options.python, path, options.cache_folder)
        self.resolver = ImportResolver(
            path, options.source_roots, sources.exists, self.installed.is_installed
        )

    @property
    def reads(self) -> frozenset[str]:
        return frozenset({self.file.path, *self.resolver.looked_for})

    def runs(self, observer: Observer | None = None, stop: Stop | None = None) -> Iterator[Run]:
        """Each entry point's facts. They must be used before the next is asked for, which changes objects."""
        uses_options = False
        marker = os.path.join(os.path.dirname(self.file.path), "__init__.py")
        self.resolver.looked_for.add(marker)
        in_package = self.sources.exists(marker)
        for follows_defaults in (True, False):
            program = Program(self.sources, self.resolver, Effort(self.file, in_package), self.on_crash, stop)
            interpreter = Interpreter(
                self.file,
                program,
                self.installed,
                observer,
                self.cancelled,
                self.options.cuda,
                follows_defaults,
            )
            for log, top_level in run_entries(interpreter):
                uses_options |= bool(log.options)
                entry = EntryKind.PROGRAM if follows_defaults else EntryKind.OTHER_OPTIONS
                every_path = not (follows_defaults and uses_options)
                yield Run(log, entry if top_level else EntryKind.NO_CALLER, top_level, every_path)
                if not every_path:
                    break  # the second run reaches more, and takes the definitions that are left
            if not uses_options:
                return
