"""Walks the graph as a backward pass does: what it reaches, what it runs, and what is broken."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import compress
from typing import NamedTuple

from gradsight.domain.events import InvalidSavedTensor
from gradsight.domain.graph import FREED, Node
from gradsight.domain.points import happened_after
from gradsight.domain.tensors import WRITTEN
from gradsight.trace.graph import Origin
from gradsight.trace.paths import backward_reach
from gradsight.trace.tri import Tri, agreed, any_of, both


class Walk(NamedTuple):
    reach: dict[Node, Tri]  # True where every path through the program has a path to it
    freeing: list[tuple[Node, bool]]  # the nodes that lose what they saved, and whether that is certain
    freed: InvalidSavedTensor | None
    modified: InvalidSavedTensor | None


def _needed(order: list[Node], targets: Collection[Node]) -> dict[Node, Tri]:
    """Whether each node lies above a target, and so has to run."""
    above: dict[Node, Tri] = {}
    for node in order:
        leads = [both(live, True if s in targets else above.get(s, False)) for s, live in node.edges()]
        above[node] = agreed(leads) if node.origin is Origin.JOIN else any_of(leads)
    return above


def _own_fault(node: Node) -> InvalidSavedTensor | None:
    stamp = node.slots.get(FREED)
    if stamp and happened_after(stamp, 0):
        return InvalidSavedTensor(node, stamp)
    for storage, saved in node.saved:
        stamp = storage.slots.get(WRITTEN)
        if stamp and happened_after(stamp, node.at.time):
            return InvalidSavedTensor(node, stamp, saved)
    return None


def walk(roots: Sequence[Node], targets: Collection[Node] | None = None) -> Walk:
    reach = backward_reach(roots, lambda join: join.arms)
    order = list(reach)
    runs = None if targets is None else _needed(order, targets)
    fault: dict[Node, InvalidSavedTensor | None] = {}
    holds: dict[Node, bool] = {}  # a backward from here certainly frees something
    for node in order:
        sure = [source for source in compress(node.inputs, node.live) if source in fault]
        running = runs is None or runs[node] is True
        own = _own_fault(node) if running and (node.slots or node.saved) else None
        if node.origin is Origin.JOIN:
            whole = len(sure) == len(node.inputs)
            faults = [fault[source] for source in sure]
            fault[node] = own or (faults[0] if whole and all(faults) else None)
            holds[node] = running and whole and all(holds[source] for source in sure)
        else:
            frees = running and node.frees is True
            for source in sure:
                own, frees = own or fault[source], frees or holds[source]
            fault[node], holds[node] = own, frees
    freeing = [
        (node, bool(reach[node] and holds[node] and (node.frees or node.origin is Origin.JOIN)))
        for node in order
        if (runs is None or runs[node] is not False)
        and (node.frees is not False or (node.origin is Origin.JOIN and holds[node]))
    ]
    broken = next((found for root in roots if root.requires_grad and (found := fault[root])), None)
    is_write = broken is not None and broken.saved is not None
    return Walk(reach, freeing, None if is_write else broken, broken if is_write else None)
