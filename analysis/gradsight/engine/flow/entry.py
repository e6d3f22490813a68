"""Runs one entry file, and sketches the flow at the place that best answers a query."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from gradsight.engine.flow.locating import Fit, fit, subjects
from gradsight.engine.flow.sketch import Sketch
from gradsight.engine.flow.sketching import sketch_flow
from gradsight.engine.flow.watching import Watcher
from gradsight.engine.reports import EngineOptions, Standing
from gradsight.engine.runs import Run, Runner, on_deep_stack
from gradsight.results.flow import Place, Query
from gradsight.source.store import SourceStore


@dataclass(slots=True)
class Answer:
    sketch: Sketch | None = None
    fit: Fit = ()
    standing: Standing = Standing.NO_CALLER
    places: set[Place] = field(default_factory=set)  # the backward calls and the assigned tensors

    @property
    def merit(self) -> tuple[Fit, int]:
        return self.fit, -self.standing


def _assumptions(run: Run) -> tuple[str, ...]:
    if run.standing is Standing.NO_CALLER:
        return ("no caller is known, so gradients are taken to be on",)
    if run.standing is Standing.OTHER_OPTIONS:
        return ("the command-line options are not the defaults",)
    return ("the command-line options have their defaults",) if run.log.options_tested else ()


def _answer(runner: Runner, query: Query) -> Answer:
    answer, watcher = Answer(), Watcher(query.path)
    for run in runner.runs(watcher):
        seen = watcher.take()
        found = list(subjects(run.log, seen, query.path))
        answer.places.update(subject.place for subject in found if subject.is_target or subject.backwards)
        fitting = {rank: subject for subject in found if (rank := fit(subject, query))}
        if fitting and (best := max(fitting), -run.standing) > answer.merit:
            answer.sketch = sketch_flow(fitting[best], run.log, seen)
            answer.sketch.assumes = _assumptions(run)
            answer.fit, answer.standing = best, run.standing
    return answer


def answer_from(
    entry: str,
    query: Query,
    sources: SourceStore,
    options: EngineOptions,
    cancelled: Callable[[], bool] | None,
) -> Answer:
    runner = Runner(entry, sources, options, cancelled)
    return on_deep_stack(lambda: _answer(runner, query))
