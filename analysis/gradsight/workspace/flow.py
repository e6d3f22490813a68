"""The gradient flow at a place, seen from the file itself or from a file that imports it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Final

from gradsight.engine.flow.entry import Answer, answer_from
from gradsight.engine.flow.finishing import finish
from gradsight.engine.flow.sketch import Sketch
from gradsight.engine.reports import Standing
from gradsight.project.errors import UsageError
from gradsight.results.findings import Finding
from gradsight.results.flow import Flow, NoFlow, Place, Query
from gradsight.source.errors import UnreadableSource
from gradsight.source.store import SourceStore
from gradsight.workspace.jobs import Job

_MOST_ENTRIES: Final = 16
_MOST_LISTED: Final = 10


def _best_answer(
    query: Query, jobs: Iterable[Job], sources: SourceStore, cancelled: Callable[[], bool] | None
) -> tuple[Job, Sketch]:
    best, found, places = Answer(), None, set[Place]()
    for job in islice(jobs, _MOST_ENTRIES):
        try:
            answer = answer_from(job.path, query, sources, job.options, cancelled)
        except UnreadableSource as error:
            if job.path == query.path:
                raise UsageError(f"{job.path}: {error}") from error
            continue
        places |= answer.places
        if answer.sketch and answer.merit > best.merit:
            best, found = answer, (job, answer.sketch)
        if best.standing is Standing.PROGRAM:
            break
    if found is None:
        raise _no_flow(query, places)
    return found


def find_flow(
    query: Query,
    jobs: Iterable[Job],
    sources: SourceStore,
    findings_of: Callable[[Job], Iterable[Finding]],
    cancelled: Callable[[], bool] | None,
) -> Flow:
    """`jobs` start with the file itself. They are tried until a whole program reaches the place."""
    job, sketch = _best_answer(query, jobs, sources, cancelled)
    return finish(sketch, findings_of(job))


def _no_flow(query: Query, places: set[Place]) -> NoFlow:
    def remoteness(place: Place) -> tuple[object, ...]:
        if query.line is None:
            return not place.is_backward, -place.span.cell, -place.span.line, place
        return abs(place.span.cell - query.cell), abs(place.span.line - query.line), place

    def described(place: Place) -> str:
        cell = f"cell {place.span.cell}, " if place.span.cell else ""
        return f"`{place.text}` ({cell}line {place.span.line})"

    if not places:
        return NoFlow("no tensor is known in this file")
    listed = ", ".join(map(described, sorted(sorted(places, key=remoteness)[:_MOST_LISTED])))
    more = f" and {len(places) - _MOST_LISTED} more" if len(places) > _MOST_LISTED else ""
    missing = "there is no `backward()` call here" if query.line is None else "no tensor is known here"
    return NoFlow(f"{missing}; the places with a tensor are {listed}{more}", tuple(sorted(places)))
