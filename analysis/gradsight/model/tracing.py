"""Questions about where a node came from. They follow dead edges too."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Final

from gradsight.model.graph import Node, Origin
from gradsight.model.tensors import Tensor, owner_of
from gradsight.model.tri import Tri

_FURTHEST_COPY: Final = 100


def ancestry(
    starts: Iterable[Node], follow: Callable[[Node, Node, Tri], bool] | None = None
) -> Iterator[Node]:
    """The nodes and all before them, nearest first. `follow` is asked about each edge."""
    pending = deque(starts)
    seen = set(pending)
    while pending:
        node = pending.popleft()
        yield node
        for index, source in enumerate(node.inputs):  # far quicker than `edges()`
            if source not in seen and (follow is None or follow(node, source, node.live[index])):
                seen.add(source)
                pending.append(source)


def descendants(starts: Iterable[Node], within: Iterable[Node]) -> set[Node]:
    """The nodes and all that is computed from them, among `within`."""
    users: dict[Node, list[Node]] = {}
    for node in within:
        for source in node.inputs:
            users.setdefault(source, []).append(node)
    found = set(starts)
    pending = list(found)
    while pending:
        new = [user for user in users.get(pending.pop(), ()) if user not in found]
        found.update(new)
        pending += new
    return found


def untracked_ancestry(node: Node) -> Iterator[Node]:
    """Back through the values that do not require grad, stopping short of those that may."""
    return ancestry([node], lambda _, source, live: source.requires_grad is False)


def cuts_behind(node: Node, certain: bool = True) -> list[Node]:
    """Where an untracked value lost its path to tracked ones, nearest first."""
    return [
        earlier
        for earlier in untracked_ancestry(node)
        if earlier.cut is not None and (not certain or any(source.requires_grad for source in earlier.inputs))
    ]


def gradient_sources(nodes: Iterable[Node]) -> list[Tensor]:
    """The tensors whose `.grad` went into these values a few steps ago."""
    recent = islice(ancestry(nodes, lambda node, *_: node.origin is not Origin.GRADIENT), 48)
    owners = (owner_of(node.inputs[0]) for node in recent if node.origin is Origin.GRADIENT)
    return [owner for owner in owners if owner is not None]


def alternatives(node: Node, furthest: int | None = None) -> list[Node]:
    """What a node is on each path: itself, unless it is a join. `furthest` limits the nodes searched."""
    through_joins = ancestry([node], lambda current, *_: current.origin is Origin.JOIN)
    return [option for option in islice(through_joins, furthest) if option.origin is not Origin.JOIN]


def cuda_copy(node: Node) -> Node | None:
    """The move that makes this node a non-leaf copy of a grad leaf on a machine with a GPU."""
    for option in alternatives(node, _FURTHEST_COPY):
        if (
            option.conversion
            and option.conversion.needs_cuda
            and option.requires_grad
            and option.inputs[0].is_leaf
        ):
            return option
    return None
