"""Drives the interpreter over one file: with its options' defaults, without them, and with other choices."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from typing import Final, NamedTuple, TypeVar

from gradsight.domain.events import Backward, EventLog
from gradsight.engine.garbage import collect_rarely
from gradsight.engine.joining import VARIANT_STEPS
from gradsight.engine.parts import Part
from gradsight.engine.reports import EngineOptions, LaterRun, Progress, Variant
from gradsight.engine.variants import MOST_VARIANTS, Novelty, plan_variants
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
Foreseen = Callable[[tuple[LaterRun, ...]], None]  # is told which later runs will probably be needed

_RECURSION_LIMIT: Final = 12_000
_STACK_BYTES: Final = 128 << 20
_STEPS_TO_FORESEE: Final = 8000  # by then, or by its first backward, a program has used its selectors
_START: Final = Progress(follows_defaults=True)
_STARTING: Final = threading.Lock()


class Run(NamedTuple):
    log: EventLog
    entry: EntryKind
    top_level: bool
    sees_every_path: bool  # False when another run covers the options that this one fixes
    novelty: Novelty | None = None  # of a run that gives a selector another value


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
        # What its last run has found out:
        self.later: tuple[LaterRun, ...] = ()
        self.tested: set[Option] = set()
        self.selects = False
        self.steps = 0

    @property
    def reads(self) -> frozenset[str]:
        return frozenset({self.file.path, *self.resolver.looked_for, *self.configs.looked_for})

    def new_program(self, stop: Stop | None = None) -> Program:
        marker = os.path.join(os.path.dirname(self.file.path), "__init__.py")
        self.resolver.looked_for.add(marker)
        policy = InliningPolicy(self.file, self.sources.exists(marker))
        return Program(self.sources, self.resolver, policy, self.on_crash, stop)

    def interpreter(self, program: Program, options: RunOptions, observer: Observer | None) -> Interpreter:
        cuda = self.options.cuda
        return Interpreter(self.file, program, self.installed, observer, self.cancelled, cuda, options)

    def run_options(self, follows_defaults: bool, pinned: Iterable[Option] = ()) -> RunOptions:
        return RunOptions(self.configs, self.options.launch.args, follows_defaults, frozenset(pinned))

    def runs(self, observer: Observer | None = None, stop: Stop | None = None) -> Iterator[Run]:
        """Each entry point's facts. They must be used before the next is asked for, which changes objects."""
        yield from self.first_runs(observer, stop)
        yield from self._all_later_runs(observer, stop)

    def _all_later_runs(self, observer: Observer | None, stop: Stop | None) -> Iterator[Run]:
        spent = 0
        for later in self.later:
            if spent < VARIANT_STEPS:
                yield from self.later_runs(later, observer, stop)
                spent += self.steps if later.variant else 0
                yield from self._all_later_runs(observer, stop)

    def _entries(self, interpreter: Interpreter, earlier: Progress) -> Iterator[tuple[EventLog, bool]]:
        """Those of one part. Only the first part tells of the top level."""
        part = Part(interpreter, earlier)
        for log, top_level in run_entries(interpreter, part.selected):
            if top_level:
                part.resume()
            if not (top_level and earlier.parts):
                yield log, top_level
            elif interpreter.observer is not None:
                interpreter.observer.discard_since(0)
        if progress := part.progress():
            self.later = (self._resuming(interpreter.options.pinned, progress), *self.later)

    def _resuming(self, pinned: Iterable[Option], progress: Progress) -> LaterRun:
        return LaterRun(tuple(sorted(pinned)), self.installed.calls_given_up, False, resumes=progress)

    def first_runs(
        self,
        observer: Observer | None,
        stop: Stop | None = None,
        on_foreseen: Foreseen | None = None,
        earlier: Progress = _START,
    ) -> Iterator[Run]:
        """Up to the first entry point that uses an option, after which `later` tells what is left."""
        program, defaults = self.new_program(stop), self.run_options(True)
        interpreter = self.interpreter(program, defaults, observer)
        if on_foreseen is not None:
            self._foresee(interpreter, on_foreseen)
        for log, top_level in self._entries(interpreter, earlier):
            if top_level:
                self.selects, self.steps = bool(defaults.selectors), program.policy.top_level_steps
                self.later = () if log.options else self._variants(defaults, program)
            uses_options = bool(log.options)
            if uses_options:
                again = self._resuming(defaults.selectors, earlier._replace(follows_defaults=False))
                self.later = (again,) if earlier.parts else self._later_runs_of(interpreter)
                log.options_tested |= defaults.selectors
                self.tested = log.options_tested
            yield Run(
                log, EntryKind.PROGRAM if top_level else EntryKind.NO_CALLER, top_level, not uses_options
            )
            if uses_options:
                return  # the next run reaches more, and takes the definitions that are left

    def _later_runs_of(self, interpreter: Interpreter) -> tuple[LaterRun, ...]:
        pinned, tested = interpreter.options.selectors, interpreter.log.options_tested
        main = LaterRun(tuple(sorted(pinned)), self.installed.calls_given_up, takes_the_rest=True)
        if tested.isdisjoint(pinned):
            return (main,)
        # The other values of such selectors take other branches.
        return main, main._replace(pinned=tuple(sorted(pinned - tested)), takes_the_rest=False)

    def _foresee(self, interpreter: Interpreter, on_foreseen: Foreseen) -> None:
        def poll() -> bool:
            log = interpreter.log
            if log.options and (log.of(Backward) or interpreter.budget.spent > _STEPS_TO_FORESEE):
                interpreter.cancelled = self.cancelled
                on_foreseen(self._later_runs_of(interpreter))
            return self.cancelled is not None and self.cancelled()

        interpreter.cancelled = poll

    def later_runs(
        self, later: LaterRun, observer: Observer | None, stop: Stop | None = None
    ) -> Iterator[Run]:
        self.installed.steps, self.installed.given_up = 0, set(later.given_up)
        self.later, self.steps = (), 0
        if later.variant is not None:
            yield from self._variant_runs(later.variant, set(later.pinned), observer, stop)
            return
        earlier = later.resumes or Progress(follows_defaults=False)
        if earlier.follows_defaults:
            yield from self.first_runs(observer, stop, None, earlier)
            return
        program, options = self.new_program(stop), self.run_options(False, later.pinned)
        for log, top_level in self._entries(self.interpreter(program, options, observer), earlier):
            if top_level and later.takes_the_rest:
                self.later, self.steps = self._variants(options, program), program.policy.top_level_steps
            yield Run(log, EntryKind.OTHER_OPTIONS if top_level else EntryKind.NO_CALLER, top_level, True)
            if top_level and not later.takes_the_rest:
                return

    def _variants(self, options: RunOptions, program: Program) -> tuple[LaterRun, ...]:
        pinned = tuple(sorted(options.selectors if options.follows_defaults else options.pinned))
        given_up = self.installed.calls_given_up
        return tuple(LaterRun(pinned, given_up, False, one) for one in plan_variants(options, program))

    def _variant_runs(
        self, variant: Variant, pinned: set[Option], observer: Observer | None, stop: Stop | None
    ) -> Iterator[Run]:
        """Another config file has selectors of its own, which a run with its defaults finds first."""
        for follows_defaults in (True, False) if variant.is_file else (False,):
            program, options = self.new_program(stop), self.run_options(follows_defaults, pinned)
            options.assigned = {variant.option: variant.value}
            program.policy.installed_steps //= MOST_VARIANTS
            self.installed.steps = 0
            log, _ = next(run_entries(self.interpreter(program, options, observer)))
            self.steps += program.policy.top_level_steps
            novelty = Novelty.of(variant, program)
            yield Run(log, EntryKind.OTHER_OPTIONS, True, not follows_defaults, novelty=novelty)
            if not novelty.statements:
                return
            pinned = pinned | options.selectors
