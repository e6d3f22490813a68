"""Finds the `backward()` call or the tensor that a query means."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from gradsight.results.flow import FlowAnchor, Query
from gradsight.rules.evidence import by_span
from gradsight.rules.syntax import Code
from gradsight.source.spans import Span
from gradsight.trace.events import Backward
from gradsight.trace.graph import Node
from gradsight.trace.measurements import RunSummary
from gradsight.trace.observations import Role, TensorObserved
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace

Rank = tuple[int, ...]  # the greater, the better a subject answers a query


class SubjectKind(IntEnum):
    """Of several subjects on one line, the greatest is drawn."""

    EXPRESSION = 0
    CALL = 1  # of a function that runs backward
    TARGET = 2  # of an assignment
    STEP = 3  # the call of a framework's loop, or the header of a function that makes or uses the loss
    BACKWARD = 4


@dataclass(frozen=True, slots=True)
class Subject:
    """What a flow leads to: a tensor, or every run of one `backward()` call."""

    span: Span
    kind: SubjectKind
    node: Node | None = None
    backwards: tuple[Backward, ...] = ()

    def anchor(self, code: Code) -> FlowAnchor:
        return FlowAnchor(self.span, excerpt(code.text(self.span)), self.kind is SubjectKind.BACKWARD)


def excerpt(text: str, longest: int = 40) -> str:
    """Source text on one short line."""
    text = " ".join(text.split())
    return text if len(text) <= longest else f"{text[: longest - 13]}…{text[-12:]}"


def _places_of(backward: Backward) -> Iterator[tuple[Span | None, SubjectKind]]:
    """The places that stand for a backward: the calls that lead to it, and the functions on the way."""
    yield backward.at.span, SubjectKind.BACKWARD
    for frame in backward.at.frame.chain():
        yield frame.call, SubjectKind.STEP if frame.framework else SubjectKind.CALL
        yield frame.definition, SubjectKind.STEP
    if backward.at.by_framework:
        # The hook that computed the loss has returned by now.
        last = next((node for node in ancestry(backward.roots) if not node.at.by_framework), None)
        for frame in last.at.frame.chain() if last else ():
            yield frame.definition, SubjectKind.STEP


def hook_return(backward: Backward, code: Code) -> Span | None:
    """The `return` that hands the loss to a framework. A recorded backward stands at the framework's call."""
    last = next((node for node in ancestry(backward.roots) if not node.at.by_framework), None)
    frames = last.at.frame.chain() if last and backward.at.by_framework else ()
    hook = next((frame for frame in frames if frame.call == backward.at.span), None)
    returns = list(code.definition(hook.definition).walk(ast.Return)) if hook and hook.definition else []
    return max((statement.span for statement in returns), default=None)


def recorded_returns(trace: Trace, path: str, code: Code) -> Iterator[Subject]:
    for events in by_span(trace.of(Backward)) if trace.of(RunSummary) else ():
        if (span := hook_return(events[-1], code)) and span.path == path:
            yield Subject(span, SubjectKind.BACKWARD, backwards=tuple(events))


def _backward_subjects(trace: Trace, path: str) -> Iterable[Subject]:
    """A place that leads to several `backward()` calls stands for the last."""
    subjects: dict[tuple[Span, SubjectKind], Subject] = {}
    for events in by_span(event for event in trace.of(Backward) if event.accumulates):
        runs: dict[tuple[Span, SubjectKind], dict[Backward, None]] = {}
        for event in events:
            for span, kind in _places_of(event):
                if span is not None and span.path == path:
                    runs.setdefault((span, kind), {})[event] = None
        subjects.update({key: Subject(*key, backwards=tuple(found)) for key, found in runs.items()})
    return subjects.values()


def subjects_in(trace: Trace, path: str) -> Iterator[Subject]:
    yield from _backward_subjects(trace, path)
    nodes: dict[tuple[Span, SubjectKind], Node] = {}
    for seen in trace.of(TensorObserved):
        if seen.at.span.path == path:
            key = seen.at.span, SubjectKind.TARGET if seen.role is Role.TARGET else SubjectKind.EXPRESSION
            # The value during training says more than the one during evaluation.
            if key not in nodes or (seen.node.requires_grad and not nodes[key].requires_grad):
                nodes[key] = seen.node
    for (span, kind), node in nodes.items():
        yield Subject(span, kind, node)


def rank(subject: Subject, query: Query) -> Rank | None:
    """None if the query cannot mean the subject."""
    span, kind = subject.span, subject.kind
    if query.line is None:
        fits = subject.backwards and query.cell in (0, span.cell)
        return (kind, span.cell, span.line, span.column) if fits else None
    if span.cell != query.cell:
        return None
    height = span.end_line - span.line
    if query.column is not None:
        inside = span.contains(query.line, query.column)
        # Under the cursor, the result of a call is meant rather than a backward inside it.
        rest = -height, span.column - span.end_column, kind is not SubjectKind.CALL, kind
        return rest if inside else None
    if span.line == query.line or (kind >= SubjectKind.STEP and span.line < query.line <= span.end_line):
        return kind, -span.column, height, span.end_column
    return None
