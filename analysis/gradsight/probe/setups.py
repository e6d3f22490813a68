"""The ways to run a program, from the most faithful to the most synthesized."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from gradsight.probe.libraries import is_shadowed, slow_imports
from gradsight.probe.options import ProbeOptions
from gradsight.probe.positions import span_of
from gradsight.probe.runner.failures import CUDA
from gradsight.probe.runner.protocol import Guess, Request, Watchpoint
from gradsight.probe.runs import Run
from gradsight.probe.worker import IsCancelled
from gradsight.probe.worker_pool import WorkerPool
from gradsight.results.findings import Entry
from gradsight.source.content import CONFIG_SUFFIXES
from gradsight.source.errors import UnreadableSource
from gradsight.source.store import SourceStore

Device = Literal["cpu", "cuda", "emulated"]

PASSES = (4, 64, 1024)
_COUNT, _LARGEST_BATCH, _MANY = 8, 512, 2048
_SIDES = (28, 32, 64, 224)  # of the images that most programs are written for
_ASKS_FOR_GPU = re.compile(r"cuda|accelerator")


@dataclass(frozen=True, slots=True)
class Setup:
    entry: Entry
    device: Device
    passes: int = PASSES[0]
    guess: Guess | None = None  # None for the whole program
    module: str = ""
    is_compared: bool = True
    goes_on: bool = False  # as in `Request`


@dataclass(frozen=True, slots=True)
class Subject:
    """A version of the program, and what to watch in it."""

    sources: SourceStore
    watchpoints: Sequence[Watchpoint]
    edited: Mapping[str, list[int]] = field(default_factory=dict)
    companions: Sequence[Watchpoint] = ()  # those of the program's other findings


@dataclass(frozen=True, slots=True)
class Session:
    """What the runs for one request share."""

    workers: WorkerPool
    options: ProbeOptions
    import_paths: tuple[str, ...] = ()
    progress: Callable[[str], None] = lambda message: None
    cancelled: IsCancelled = lambda: False
    inputs: set[tuple[str, str]] = field(default_factory=set)  # what its runs have read, as in `Inputs`

    def run(self, setup: Setup, subject: Subject, may_reuse: bool = False) -> Run:
        """With `may_reuse`, an earlier run of the same text will do."""
        sources, script = subject.sources, setup.entry.path
        companions = list(subject.companions) if setup.guess is None else []
        watched = sorted({watchpoint["path"] for watchpoint in (*subject.watchpoints, *companions)})
        configs = {path: text for path, text in sources.unsaved.items() if path.endswith(CONFIG_SUFFIXES)}
        paths = {script, *sources.unsaved, *watched}.difference(configs)
        folder = self.options.cwd or os.path.dirname(script)
        texts = {path: text for path in paths if (text := _runnable(sources, path)) is not None}
        request = Request(
            script=script,
            definition=setup.entry.definition,
            texts=texts,
            configs={path: text for path, text in configs.items() if isinstance(text, str)},
            notebooks=[path for path in texts if sources.read(path).code is not None],
            args=list(self.options.args),
            cwd=folder if os.path.isdir(folder) else os.getcwd(),
            env=dict(self.options.env),
            import_paths=list(self.import_paths),
            device=setup.device,
            watchpoints=list(subject.watchpoints),
            companions=companions,
            edited=dict(subject.edited),
            steps=setup.passes,
            guess=setup.guess,
            module=setup.module,
            is_compared=setup.is_compared,
            goes_on=setup.goes_on,
            seconds=self.options.timeout,
            memory=self.options.memory,
            scratch="",
            canary="",
            allow_unguarded=self.options.allow_unguarded,
        )
        result = self.workers.recent.find(request, sources) if may_reuse else None
        if result is None:
            preloaded = (
                setup.is_compared and setup.device == "cpu" and self._preload(script, watched, sources)
            )
            result = self.workers.run(request, self.cancelled, self.progress, preloaded)
            self.workers.recent.keep(request, sources, result)
        place = span_of(subject.watchpoints[0], sources) if len(subject.watchpoints) == 1 else None
        run = Run(result, sources, place)
        self.inputs.update(run.read.items())
        return run

    def _preload(self, script: str, watched: Sequence[str], sources: SourceStore) -> bool:
        folders = [os.path.dirname(script), *self.import_paths]
        while sources.exists(os.path.join(folders[0], "__init__.py")) and os.path.basename(folders[0]):
            folders.insert(0, os.path.dirname(folders[0]))
        imports = slow_imports([script, *watched], folders, sources)
        packages = self.workers.preload(imports, self.cancelled) if imports else None
        return packages is not None and not is_shadowed(packages, folders, sources)

    def describe(self, setup: Setup) -> str:
        """Describes the setup, to complete "verified on ..."."""
        runtime = self.workers.runtime(setup.device == "cuda", self.cancelled)
        device = {"cpu": "cpu", "cuda": f"cuda ({runtime.gpu})", "emulated": "cpu with emulated cuda"}
        version = ".".join(runtime.torch_version.split(".")[:2])
        level = "whole program"
        if setup.guess is not None:
            of = f" of `{setup.entry.definition}`" if setup.entry.definition else ""
            level = f"slice{of} with synthesized inputs"
        return f"{device[setup.device]}, torch {version}, {level}"

    def cuda(self) -> Device:
        allowed = self.options.device != "cpu"
        return "cuda" if allowed and self.workers.runtime(True, self.cancelled).gpu else "emulated"

    def first_device(self, subject: Subject, entry: Entry, needs_cuda: bool) -> Device:
        if needs_cuda or self.options.device == "cuda":
            return self.cuda()
        paths = {entry.path, *(watchpoint["path"] for watchpoint in subject.watchpoints)}
        asks = any(_ASKS_FOR_GPU.search(_runnable(subject.sources, path) or "") for path in paths)
        return "cuda" if asks and self.cuda() == "cuda" else "cpu"

    def explore(
        self, subject: Subject, entry: Entry, fallback: Entry | None, needs_cuda: bool = False
    ) -> Iterator[tuple[Setup, Run]]:
        """Runs the program in one setup after another, for as long as the caller asks.

        `fallback` is the definition to call when the entry does not lead to the watchpoints.
        """
        device = self.first_device(subject, entry, needs_cuda)
        script = Entry(self.options.script) if self.options.script else Entry(entry.path)
        starts = [script] if self.options.script or not entry.definition else []
        starts += [start for start in dict.fromkeys((entry, fallback)) if start and start.definition]

        def attempt(setup: Setup) -> tuple[Setup, Run]:
            nonlocal device
            self.progress(f"running {_name(setup)}")
            run = self.run(setup, subject, may_reuse=True)
            if device == "cpu" and run.failure and run.failure["lack"] == CUDA:
                device = self.cuda()
                return attempt(replace(setup, device=device))
            return setup, run

        for program in () if self.options.script else entry.programs:
            for passes in PASSES[:2]:
                setup, run = attempt(Setup(Entry(program), device, passes))
                yield setup, run
                if not (run.capped and run.has_ended_well):
                    break
        for start in starts:
            if not start.definition:
                for passes in PASSES:
                    setup, run = attempt(Setup(start, device, passes))
                    yield setup, run
                    if run.ending in ("timeout", "memory", "crashed"):
                        return  # a slice would do the same again
                    if not run.capped:
                        break
            guesses = [Guess(count=_COUNT, side=_SIDES[0], sequences=True)]
            for guess in guesses:
                setup, run = attempt(Setup(start, device, guess=guess))
                yield setup, run
                if run.ending == "timeout":
                    return
                if not _may_be_a_wrong_guess(run):
                    if run.capped:
                        yield attempt(replace(setup, passes=PASSES[1]))
                    break
                guesses += [other for other in _other_guesses(guess, run) if other not in guesses]


def _other_guesses(guess: Guess, run: Run) -> Iterator[Guess]:
    """Variants of the guess, each with another value for one size that the run used."""
    if "sequences" in run.guessed:
        yield {**guess, "sequences": False}
    for side in _SIDES if "side" in run.guessed else ():
        if side != _SIDES[-1] or guess["count"] == _COUNT:  # large images come in small batches
            yield {**guess, "side": side}
    if _has_no_loss(run) and not run.guessed:
        yield {**guess, "count": _MANY}
    for size in run.batch_sizes[:1]:
        if 0 < size <= _LARGEST_BATCH and guess["side"] != _SIDES[-1]:
            yield {**guess, "count": size}


def _name(setup: Setup) -> str:
    what = setup.entry.definition or os.path.basename(setup.entry.path)
    return what if setup.guess is None else f"a slice of {what}"


def _may_be_a_wrong_guess(run: Run) -> bool:
    failures = [run.failure, *(skip["failure"] for skip in run.skips)]
    unexplained = (failure and not failure["lack"] and not failure["autograd"] for failure in failures)
    return any(unexplained) or _has_no_loss(run)


def _has_no_loss(run: Run) -> bool:
    """Whether a loss is NaN, as when a split at a fixed row leaves no samples."""
    return any(map(math.isnan, run.training.losses))


def _runnable(sources: SourceStore, path: str) -> str | None:
    try:
        return sources.read(path).runnable
    except UnreadableSource:
        return None
