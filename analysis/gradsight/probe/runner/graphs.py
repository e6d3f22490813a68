"""Walks autograd graphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple


class BackwardPass(NamedTuple):
    """A call of `backward` or `autograd.grad`."""

    roots: list[Any]
    inputs: list[Any]  # empty for all the leaves
    retains_graph: bool
    creates_graph: bool


def nodes_below(roots: Iterable[Any]) -> Iterator[Any]:
    waiting = [root.grad_fn for root in roots if root.grad_fn is not None]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        yield node
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                waiting.append(following)


def leaves_below(roots: list[Any]) -> list[Any]:
    leaves = [root for root in roots if root.requires_grad and root.grad_fn is None]
    return leaves + [node.variable for node in nodes_below(roots) if hasattr(node, "variable")]
