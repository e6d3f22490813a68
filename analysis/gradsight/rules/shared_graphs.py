"""Tells, for a graph that two backward passes share, which of them is meant to run through it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from enum import Enum

from gradsight.rules.evidence import has_step_between, next_steps, trained_by
from gradsight.rules.stop_gradients import constant_operands
from gradsight.trace.events import Backward
from gradsight.trace.graph import Node, Tensor
from gradsight.trace.paths import ancestry, descendants
from gradsight.trace.trace import Trace


class Owner(str, Enum):
    """Which backward needs the shared graph. To the others its result is a constant."""

    FIRST = "first"
    SECOND = "second"
    BOTH = "both"
    NEITHER = "neither"


def _leaves(nodes: Iterable[Node]) -> set[Tensor]:
    return {tensor for node in nodes if node.is_leaf and (tensor := node.owner)}


def _behind(shared: Collection[Node]) -> set[Tensor]:
    return _leaves(ancestry(shared, lambda _, source, live: live is not False))


def _fresh(backward: Backward, shared: Collection[Node]) -> list[Node]:
    """The part of its graph that is its own."""
    own = [root for root in backward.roots if root not in shared]
    return list(ancestry(own, lambda _, source, live: live is not False and source not in shared))


def _is_constant_to(backward: Backward, shared: Collection[Node]) -> bool:
    """Whether the loss uses the shared values only where a constant belongs, as a target or a baseline."""
    fresh = _fresh(backward, shared)
    tracked = descendants((node for node in fresh if node.is_leaf), fresh)
    constants = constant_operands(fresh, backward.reach, tracked).certain
    used = ancestry(
        backward.roots, lambda node, source, live: live is not False and (node, source) not in constants
    )
    return not any(node in shared for node in used)


def _shared_nodes(first: Backward, second: Backward) -> set[Node]:
    return {node for node in second.reach if node.is_leaf is False and node in first.reach}


def owner_across_passes(trace: Trace, first: Backward, second: Backward) -> Owner | None:
    """For a graph that is built before a loop. None if it may be meant either way."""
    shared, trained = _shared_nodes(first, second), trained_by(trace, second)
    wanted = _behind(shared) if trained is None else _behind(shared) & trained
    if wanted - _leaves(_fresh(second, shared)):
        return Owner.BOTH  # nothing else trains them
    return Owner.NEITHER if not wanted or _is_constant_to(second, shared) else None


def owner_within_a_pass(trace: Trace, first: Backward, second: Backward) -> Owner | None:
    """For two losses that share a forward pass. None if it may be meant either way."""
    shared = _shared_nodes(first, second)
    if has_step_between(trace, first, second):
        one, other, behind = trained_by(trace, first), trained_by(trace, second), _behind(shared)
        if one is None or other is None or behind.isdisjoint(one) == behind.isdisjoint(other):
            return None
        return Owner.SECOND if behind.isdisjoint(one) else Owner.FIRST
    if not (first.accumulates and second.accumulates):
        return Owner.BOTH
    has_rivals = len({step.optimizer for step in next_steps(trace, second)}) > 1
    return (
        None
        if has_rivals or _is_constant_to(first, shared) or _is_constant_to(second, shared)
        else Owner.BOTH
    )
