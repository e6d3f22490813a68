"""Finds the `backward()` call or the tensor that a query means."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gradsight.domain.events import Backward, EventLog
from gradsight.domain.graph import Node
from gradsight.domain.points import Site
from gradsight.engine.flow.watching import Seen
from gradsight.engine.live import by_site
from gradsight.results.flow import Place, Query

Fit = tuple[int, ...]  # the greater, the better


@dataclass(frozen=True, slots=True)
class Subject:
    site: Site
    is_target: bool = False
    node: Node | None = None  # of a tensor
    backwards: tuple[Backward, ...] = ()  # every run of a `backward()` call

    @property
    def place(self) -> Place:
        return Place(self.site.span, excerpt(self.site.text), bool(self.backwards))


def excerpt(text: str, longest: int = 40) -> str:
    """Source text on one short line."""
    text = " ".join(text.split())
    return text if len(text) <= longest else f"{text[: longest - 13]}…{text[-12:]}"


def subjects(log: EventLog, seen: Seen, path: str) -> Iterator[Subject]:
    calls = (event for event in log.of(Backward) if event.accumulates and event.at.site.file.path == path)
    for events in by_site(calls):
        yield Subject(events[0].at.site, backwards=tuple(events))
    for site, is_target, node in seen.tensors():
        yield Subject(site, is_target, node)


def fit(subject: Subject, query: Query) -> Fit | None:
    """None if the query cannot mean it."""
    span, is_backward = subject.site.span, bool(subject.backwards)
    if query.line is None:
        return (span.cell, span.line, span.column) if is_backward and query.cell in (0, span.cell) else None
    if span.cell != query.cell:
        return None
    height = span.end_line - span.line
    if query.column is not None:
        inside = span.contains(query.line, query.column)
        return (-height, span.column - span.end_column, subject.is_target) if inside else None
    if span.line == query.line or (is_backward and span.line < query.line <= span.end_line):
        return is_backward, subject.is_target, -span.column, height, span.end_column
    return None
