"""Drives the interpreter over one file: with its options' defaults, without them, and with other choices."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from typing import Final, NamedTuple, TypeVar

from gradsight.domain.events import EventLog
from gradsight.engine.garbage import collect_rarely
from gradsight.engine.reports import EngineOptions
from gradsight.engine.variants import VARIANT_STEPS, Coverage, Novelty, Variant
from gradsight.interp.context import Observer, Program, Stop
from gradsight.interp.driver import Interpreter
from gradsight.interp.entries import run_entries
from gradsight.interp.inlining import InliningPolicy
from gradsight.resolve.config_files import ConfigFiles
from gradsight.resolve.imports import ImportResolver
from gradsight.resolve.installed import InstalledTypes
from gradsight.results.crashes import CrashHandler, reraise
from gradsight.results.explanations import EntryKind
from gradsight.semantics.run_options import RunOptions
from gradsight.source.store import SourceStore
from gradsight.trace.options import Option

T = TypeVar("T")
_RECURSION_LIMIT: Final = 12_000
_STACK_BYTES: Final = 128 << 20
_STARTING: Final = threading.Lock()


class Run(NamedTuple):
    log: EventLog
    entry: EntryKind
    top_level: bool
    sees_every_path: bool  # False when another run covers the options that this one fixes
    selectors: frozenset[Option] = frozenset()  # no later run confirms a fact for all their values
    novelty: Novelty | None = None  # of a run that gives a selector another value
    steps: int = 0  # of a top level with its options' defaults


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
        collect_rarely()
        previous = threading.stack_size(_STACK_BYTES)
        thread = threading.Thread(target=copy_context().run, args=[target], daemon=True)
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
        self.configs = ConfigFiles(path, options.launch, sources)

    @property
    def reads(self) -> frozenset[str]:
        return frozenset({self.file.path, *self.resolver.looked_for, *self.configs.looked_for})

    def new_program(self, stop: Stop | None = None) -> Program:
        marker = os.path.join(os.path.dirname(self.file.path), "__init__.py")
        self.resolver.looked_for.add(marker)
        policy = InliningPolicy(self.file, self.sources.exists(marker))
        return Program(self.sources, self.resolver, policy, self.on_crash, stop)

    def entries(
        self, program: Program, options: RunOptions, observer: Observer | None = None
    ) -> Iterator[tuple[EventLog, bool]]:
        cuda = self.options.cuda
        return run_entries(
            Interpreter(self.file, program, self.installed, observer, self.cancelled, cuda, options)
        )

    def run_options(self, follows_defaults: bool, pinned: Iterable[Option] = ()) -> RunOptions:
        return RunOptions(self.configs, self.options.launch.args, follows_defaults, frozenset(pinned))

    def runs(self, observer: Observer | None = None, stop: Stop | None = None) -> Iterator[Run]:
        """Each entry point's facts. They must be used before the next is asked for, which changes objects."""
        coverage, program, defaults = Coverage(), self.new_program(stop), self.run_options(True)
        tested: set[Option] | None = None
        for log, top_level in self.entries(program, defaults, observer):
            if top_level:
                coverage.add(defaults, program.executed)
            if log.options:
                tested = set(log.options_tested)
                log.options_tested |= defaults.selectors
            kind = EntryKind.PROGRAM if top_level else EntryKind.NO_CALLER
            selectors = frozenset(defaults.selectors if top_level else ())
            yield Run(log, kind, top_level, tested is None, selectors, steps=program.policy.top_level_steps)
            if tested is not None:
                break  # the second run reaches more, and takes the definitions that are left
        pinned = defaults.selectors
        if tested is not None:
            yield from self._without_defaults(pinned, coverage, observer, stop)
            if not tested.isdisjoint(pinned):  # their other values take other branches
                yield next(self._without_defaults(pinned - tested, Coverage(), observer, stop))
        for variant in coverage.variants():
            if coverage.variant_steps < VARIANT_STEPS:
                yield from self._variant(variant, pinned, coverage, observer, stop)

    def _without_defaults(
        self, pinned: set[Option], coverage: Coverage, observer: Observer | None, stop: Stop | None
    ) -> Iterator[Run]:
        program, options = self.new_program(stop), self.run_options(False, pinned)
        for log, top_level in self.entries(program, options, observer):
            if top_level:
                coverage.add(options, program.executed)
            yield Run(log, EntryKind.OTHER_OPTIONS if top_level else EntryKind.NO_CALLER, top_level, True)

    def _variant(
        self,
        variant: Variant,
        pinned: set[Option],
        coverage: Coverage,
        observer: Observer | None,
        stop: Stop | None,
    ) -> Iterator[Run]:
        """Another config file has selectors of its own, which a run with its defaults finds first."""
        for follows_defaults in (True, False) if variant.is_file else (False,):
            program, options = self.new_program(stop), self.run_options(follows_defaults, pinned)
            options.assigned = {variant.option: variant.value}
            log, _ = next(self.entries(program, options, observer))
            coverage.variant_steps += program.policy.top_level_steps
            novelty = Novelty(variant, program.executed, coverage.executed)
            yield Run(log, EntryKind.OTHER_OPTIONS, True, not follows_defaults, novelty=novelty)
            if program.executed <= coverage.executed:
                return
            pinned = pinned | options.selectors
