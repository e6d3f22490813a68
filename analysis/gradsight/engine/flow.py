"""Runs one entry file, and finds the subject that best answers a query for a flow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from gradsight.engine.freezing import freeze
from gradsight.engine.observers import FlowObserver
from gradsight.engine.reports import EngineOptions
from gradsight.engine.runs import Runner, on_deep_stack
from gradsight.results.explanations import EntryKind
from gradsight.results.flow import FlowAnchor, Query
from gradsight.rules.syntax import Code
from gradsight.source.store import SourceStore
from gradsight.trace.trace import Trace
from gradsight.views.flow.builder import build_diagram
from gradsight.views.flow.diagram import Diagram
from gradsight.views.flow.subjects import Rank, SubjectKind, rank, recorded_returns, subjects_in

_LISTED: Final = (SubjectKind.TARGET, SubjectKind.BACKWARD)


@dataclass(slots=True)
class FlowSearch:
    """The best answer among a file's entry points, if any."""

    diagram: Diagram | None = None
    rank: Rank = ()
    entry: EntryKind = EntryKind.NO_CALLER
    anchors: set[FlowAnchor] = field(default_factory=set)  # the backward calls and the assigned tensors

    @property
    def score(self) -> tuple[Rank, int]:
        return self.rank, -self.entry

    def add(self, trace: Trace, query: Query, code: Code, entry: EntryKind) -> None:
        subjects = [*subjects_in(trace, query.path), *recorded_returns(trace, query.path, code)]
        self.anchors.update(each.anchor(code) for each in subjects if each.kind in _LISTED)
        ranked = {found: subject for subject in subjects if (found := rank(subject, query))}
        if ranked and (best := max(ranked), -entry) > self.score:
            self.diagram = build_diagram(ranked[best], trace, code, entry)
            self.rank, self.entry = best, entry


def _search(runner: Runner, query: Query) -> FlowSearch:
    search, observer, code = FlowSearch(), FlowObserver(query.path), Code(runner.sources)
    for run in runner.runs(observer):
        observer.flush(run.log)
        search.add(freeze(run.log), query, code, run.entry)
    return search


def search_flow(
    entry: str,
    query: Query,
    sources: SourceStore,
    options: EngineOptions,
    cancelled: Callable[[], bool] | None,
) -> FlowSearch:
    runner = Runner(entry, sources, options, cancelled)
    return on_deep_stack(lambda: _search(runner, query))
