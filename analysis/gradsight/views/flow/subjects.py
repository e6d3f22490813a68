"""Finds the `backward()` call or the tensor that a query means."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gradsight.results.flow import FlowAnchor, Query
from gradsight.rules.evidence import by_span
from gradsight.rules.syntax import Code
from gradsight.source.spans import Span
from gradsight.trace.events import Backward
from gradsight.trace.graph import Node
from gradsight.trace.observations import Role, TensorObserved
from gradsight.trace.trace import Trace

Rank = tuple[int, ...]  # the greater, the better a subject answers a query


@dataclass(frozen=True, slots=True)
class Subject:
    """What a flow leads to: a tensor, or every run of a `backward()` call."""

    span: Span
    is_target: bool = False
    node: Node | None = None
    backwards: tuple[Backward, ...] = ()

    def anchor(self, code: Code) -> FlowAnchor:
        return FlowAnchor(self.span, excerpt(code.text(self.span)), bool(self.backwards))


def excerpt(text: str, longest: int = 40) -> str:
    """Source text on one short line."""
    text = " ".join(text.split())
    return text if len(text) <= longest else f"{text[: longest - 13]}…{text[-12:]}"


def subjects_in(trace: Trace, path: str) -> Iterator[Subject]:
    calls = (event for event in trace.of(Backward) if event.accumulates and event.at.span.path == path)
    for events in by_span(calls):
        yield Subject(events[0].at.span, backwards=tuple(events))
    nodes: dict[tuple[Span, bool], Node] = {}
    for seen in trace.of(TensorObserved):
        if seen.at.span.path == path:
            key = seen.at.span, seen.role is Role.TARGET
            # The value during training says more than the one during evaluation.
            if key not in nodes or (seen.node.requires_grad and not nodes[key].requires_grad):
                nodes[key] = seen.node
    for (span, is_target), node in nodes.items():
        yield Subject(span, is_target, node)


def rank(subject: Subject, query: Query) -> Rank | None:
    """None if the query cannot mean the subject."""
    span, is_backward = subject.span, bool(subject.backwards)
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
