"""Tells whether the error at which an edited program stops belongs to another bug."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from gradsight.probe.evidence import reported
from gradsight.probe.runs import Run
from gradsight.rules.torch_errors import FALLBACK
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, GradRead, RequiresDetach
from gradsight.trace.graph import Node
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace

Line = tuple[str, int, int]  # a path, a cell and a line


def lines_of(span: Span) -> set[Line]:
    return {(span.path, span.cell, line) for line in range(span.line, span.end_line + 1)}


def _places(node: Node) -> Iterator[Span]:
    """Where it is computed, with the calls that lead there and the headers of their functions."""
    yield node.at.span
    for frame in node.at.frame.chain():
        yield from filter(None, (frame.call, frame.definition))


def _operands(trace: Trace, time: int) -> list[Node]:
    """The values that the failing event was given."""
    events: list[GradRead | RequiresDetach] = [*trace.of(GradRead), *trace.of(RequiresDetach)]
    roots = [root for event in trace.of(Backward) if event.at.time == time for root in event.roots]
    return roots + [event.node for event in events if event.at.time == time]


def has_its_own_cause(run: Run, touched: Collection[Line]) -> bool:
    """Whether a rule explains the run's error, and neither its causes nor its values pass these lines."""
    errors = [finding for finding in reported(run) if finding.phrase]
    if run.trace is None or len(errors) != 1 or errors[0].rule == FALLBACK:
        return False
    (error,) = errors
    history = list(ancestry(_operands(run.trace, error.time)))
    spans = {label.span for label in (error.primary, *error.related)}.union(*map(_places, history))
    return bool(history) and all(lines_of(span).isdisjoint(touched) for span in spans)
