"""Questions about where a node came from. They follow dead edges too, and suit any producer's nodes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import compress, islice
from operator import and_, or_
from typing import Any, Final, Protocol, TypeVar

from gradsight.trace.graph import Conversion, Cut, Origin
from gradsight.trace.tri import Tri

_FURTHEST_COPY: Final = 100  # joins; more would make a long chain of branches quadratic


class NodeLike(Protocol):
    @property
    def at(self) -> Any: ...
    @property
    def inputs(self) -> tuple[Any, ...]: ...
    @property
    def live(self) -> tuple[Tri, ...]: ...
    @property
    def origin(self) -> Origin: ...
    @property
    def requires_grad(self) -> Tri: ...
    @property
    def cut(self) -> Cut | None: ...
    @property
    def conversion(self) -> Conversion | None: ...


N = TypeVar("N", bound=NodeLike)


def ancestry(starts: Iterable[N], follow: Callable[[N, N, Tri], bool] | None = None) -> Iterator[N]:
    """The nodes and all before them, nearest first. `follow` is asked about each edge."""
    pending = list(starts)
    seen = set(pending)
    for node in pending:
        yield node
        for index, source in enumerate(node.inputs):  # far quicker than `edges()`
            if source not in seen and (follow is None or follow(node, source, node.live[index])):
                seen.add(source)
                pending.append(source)


def descendants(starts: Iterable[N], within: Iterable[N]) -> set[N]:
    """The nodes and all that is computed from them, among `within`."""
    users: dict[N, list[N]] = {}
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


def backward_reach(roots: Iterable[N], arms: Callable[[N], range] | None = None) -> dict[N, Tri]:
    """What a backward from the roots reaches, inputs first: True on every path that has the node.

    `arms` gives the times at which a join's two sides ran. A leaf that was made then exists on one side only.
    """
    starts = [root for root in roots if root.requires_grad is not False]
    # A node is younger than its inputs.
    order = sorted(ancestry(starts, lambda _, source, live: live is not False), key=lambda node: node.at.time)
    must: dict[N, int] = {}  # bit sets over `order`
    times, sources = [node.at.time for node in order], 0
    for index, node in enumerate(order):
        sure = [must[source] for source in compress(node.inputs, node.live) if source in must]
        if node.origin is not Origin.JOIN:
            bits = reduce(or_, sure, 0)
        else:
            bits = reduce(and_, sure) if len(sure) == len(node.inputs) else 0
            if arms is not None and (ran := arms(node)):
                one_sided = (1 << bisect_left(times, ran.stop)) - (1 << bisect_left(times, ran.start))
                bits |= reduce(or_, sure, 0) & one_sided & sources
        must[node] = bits | 1 << index
        if not node.inputs:
            sources |= 1 << index
    certain = reduce(or_, (must[root] for root in starts if root.requires_grad), 0)
    return {node: bool(certain >> index & 1) or None for index, node in enumerate(order)}


def untracked_ancestry(node: N) -> Iterator[N]:
    """Back through the values that do not require grad, stopping short of those that may."""
    return ancestry([node], lambda _, source, live: source.requires_grad is False)


def cuts_behind(node: N, certain: bool = True) -> list[N]:
    """Where an untracked value lost its path to tracked ones, nearest first."""
    return [
        earlier
        for earlier in untracked_ancestry(node)
        if earlier.cut is not None and (not certain or any(source.requires_grad for source in earlier.inputs))
    ]


def differentiated(nodes: Iterable[N], since: int = 0) -> list[N]:
    """The nodes whose `.grad` went into these values, by operations at or after the time `since`."""
    behind = ancestry(nodes, lambda node, *_: node.origin is not Origin.GRADIENT and node.at.time >= since)
    return [node.inputs[0] for node in behind if node.origin is Origin.GRADIENT]


def alternatives(node: N, furthest: int | None = None) -> list[N]:
    """What a node is on each path: itself, unless it is a join. `furthest` limits the nodes searched."""
    through_joins = ancestry([node], lambda current, *_: current.origin is Origin.JOIN)
    return [option for option in islice(through_joins, furthest) if option.origin is not Origin.JOIN]


def cuda_copy(node: N) -> N | None:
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
