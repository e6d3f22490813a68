"""The gradient flow at a place, seen from the file itself or from a file that imports it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Final

from gradsight.engine.flow import FlowSearch, search_flow
from gradsight.project.errors import UsageError
from gradsight.results.explanations import EntryKind
from gradsight.results.findings import Finding
from gradsight.results.flow import Flow, FlowAnchor, NoFlow, Query
from gradsight.rules.syntax import Code
from gradsight.source.errors import UnreadableSource
from gradsight.source.store import SourceStore
from gradsight.trace.trace import Trace
from gradsight.views.flow.diagram import Diagram
from gradsight.views.flow.output import to_flow
from gradsight.workspace.jobs import Job

_MOST_ENTRIES: Final = 16
_MOST_LISTED: Final = 10


def _best_answer(
    query: Query, jobs: Iterable[Job], sources: SourceStore, cancelled: Callable[[], bool] | None
) -> tuple[Job, Diagram]:
    best, found, anchors = FlowSearch(), None, set[FlowAnchor]()
    for job in islice(jobs, _MOST_ENTRIES):
        try:
            answer = search_flow(job.path, query, sources, job.options, cancelled)
        except UnreadableSource as error:
            if job.path == query.path:
                raise UsageError(f"{job.path}: {error}") from error
            continue
        anchors |= answer.anchors
        if answer.diagram and answer.score > best.score:
            best, found = answer, (job, answer.diagram)
        if best.entry is EntryKind.PROGRAM:
            break
    if found is None:
        raise _no_flow(query, anchors)
    return found


def find_flow(
    query: Query,
    jobs: Iterable[Job],
    sources: SourceStore,
    findings_of: Callable[[Job], Iterable[Finding]],
    cancelled: Callable[[], bool] | None,
) -> Flow:
    """`jobs` start with the file itself. They are tried until a whole program reaches the place."""
    job, diagram = _best_answer(query, jobs, sources, cancelled)
    return to_flow(diagram, findings_of(job))


def recorded_flow(query: Query, trace: Trace, sources: SourceStore, findings: Iterable[Finding]) -> Flow:
    search = FlowSearch()
    search.add(trace, query, Code(sources), EntryKind.PROGRAM)
    if search.diagram is None:
        raise _no_flow(query, search.anchors)
    return to_flow(search.diagram, findings)


def _no_flow(query: Query, anchors: set[FlowAnchor]) -> NoFlow:
    def remoteness(anchor: FlowAnchor) -> tuple[object, ...]:
        if query.line is None:
            return not anchor.is_backward, -anchor.span.cell, -anchor.span.line, anchor
        return abs(anchor.span.cell - query.cell), abs(anchor.span.line - query.line), anchor

    def described(anchor: FlowAnchor) -> str:
        cell = f"cell {anchor.span.cell}, " if anchor.span.cell else ""
        return f"`{anchor.text}` ({cell}line {anchor.span.line})"

    if not anchors:
        return NoFlow("no tensor is known in this file")
    listed = ", ".join(map(described, sorted(sorted(anchors, key=remoteness)[:_MOST_LISTED])))
    more = f" and {len(anchors) - _MOST_LISTED} more" if len(anchors) > _MOST_LISTED else ""
    missing = "there is no `backward()` call here" if query.line is None else "no tensor is known here"
    return NoFlow(f"{missing}; the places with a tensor are {listed}{more}", tuple(sorted(anchors)))
