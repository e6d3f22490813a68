"""Reads from a recorded trace whether the place of a witness was as the witness demands."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gradsight.probe.training import is_stuck, name_of
from gradsight.results.witness import Quality, ValueIs
from gradsight.source.spans import Span
from gradsight.trace.events import Backward
from gradsight.trace.graph import Node, Origin, Tensor
from gradsight.trace.measurements import GradientMeasured, ParameterSummary, StatementWatched, ValueWatched
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace


class Watched(NamedTuple):
    held: int = 0
    failed: int = 0
    error: str = ""  # the first that a watched statement raised
    leaves: frozenset[str] = frozenset()  # the names of those in or below the value


def _requires_grad_next(trace: Trace, seen: ValueWatched, tensor: Tensor) -> bool:
    """At the next backward, since it may be thawed later."""
    later = (backward.at.time for backward in trace.of(Backward) if backward.at.time > seen.at.time)
    time, node = next(later, None), tensor.node
    while time is not None and node.origin is Origin.FLAG and node.inputs and node.at.time > time:
        node = node.inputs[0]
    return bool(node.requires_grad)


def _judged(trace: Trace, quality: Quality, seen: ValueWatched) -> Iterator[bool]:
    """Whether the value has the quality; nothing if it cannot tell."""
    tensors = [node.owner for node in seen.nodes if node.owner]
    trainable = [node.owner for node in seen.nodes if node.owner and node.requires_grad]
    match quality:
        case Quality.PRESENT:
            yield not seen.is_none
        case Quality.NOT_EMPTY:
            yield not seen.is_empty
        case Quality.UNTRACKED:
            yield all(node.is_leaf for node in seen.nodes)
        case Quality.TRACKED | Quality.REACHED:
            yield any(event.nonzero for event in trace.of(GradientMeasured) if event.at.span == seen.at.span)
        case Quality.LASTING:
            yield seen.module is not None and seen.module.holder is not None
        case Quality.FROZEN:
            yield not any(_requires_grad_next(trace, seen, tensor) for tensor in tensors)
        case Quality.REGISTERED:
            own = [tensor for tensor in tensors if tensor.is_parameter] or trainable
            if own and seen.registered is not None:
                yield set(own) <= set(seen.registered)
        case Quality.TRAINED:
            fed = [one for one in trace.of(ParameterSummary) if one.nonzero and one.tensor in trainable]
            yield bool(fed) and not any(is_stuck(trace, one) for one in fed)


def watched_in(trace: Trace, witness: object, place: Span | None) -> Watched:
    """`place` picks one watchpoint, where the run had several."""
    if not isinstance(witness, ValueIs):
        counts = (
            Watched(one.passes, one.failures, one.error)
            for one in trace.of(StatementWatched)
            if place in (None, one.at.span)
        )
        return next(counts, Watched())
    values = [seen for seen in trace.of(ValueWatched) if place in (None, seen.at.span)]
    answers = [answer for seen in values for answer in _judged(trace, witness.quality, seen)]
    tracked: list[Node] = [node for seen in values for node in seen.nodes if node.requires_grad]
    below = ancestry(tracked, lambda _, source, live: bool(live))
    names = frozenset(
        name_of(node.owner) for node in below if node.is_leaf and node.owner and node.owner.name
    )
    return Watched(answers.count(True), answers.count(False), "", names)
