"""The order in which marimo runs cells: each after those that define the names that it reads."""

from __future__ import annotations

import ast
import heapq
from collections.abc import Sequence
from typing import NamedTuple

from gradsight.source.names import Use


class Schedule(NamedTuple):
    order: list[int]
    parents: list[set[int]]
    conflicts: list[tuple[Use, str]]  # for which marimo refuses the notebook


def is_private(name: str) -> bool:
    return name == "__" or (name.startswith("_") and not name.startswith("__"))


def schedule(cells: Sequence[Sequence[Use]]) -> Schedule:
    """Sorts the cells topologically. Ties go to the cell that is first in the file."""
    public = [[use for use in uses if not is_private(use.name)] for uses in cells]
    definer: dict[str, int] = {}
    conflicts = []
    for number, uses in enumerate(public):
        for name, use in {use.name: use for use in _last_first(uses) if use.binds}.items():
            if definer.setdefault(name, number) != number and name != "*":
                conflicts.append((use, f"`{name}` is defined in another cell too, which marimo refuses"))
    readers: dict[str, set[int]] = {}
    for number, uses in enumerate(public):
        for use in uses:
            readers.setdefault(use.name, set()).add(number)
    parents: list[set[int]] = []
    for number, uses in enumerate(public):
        own = {definer[use.name] for use in uses if use.name in definer}
        for use in uses:  # a cell that deletes another's name waits for all that read it
            if isinstance(getattr(use.node, "ctx", None), ast.Del) and definer.get(use.name) != number:
                own |= readers[use.name]
        parents.append(own - {number})
    order = _sorted(parents)
    waiting = sorted(set(range(len(cells))).difference(order))
    if waiting:
        stuck = set(waiting)
        reads = (use for use in public[waiting[0]] if definer.get(use.name) in stuck - {waiting[0]})
        if use_in_cycle := next(reads, None):
            message = f"`{use_in_cycle.name}` comes from a cycle of cells, which marimo refuses"
            conflicts.append((use_in_cycle, message))
    return Schedule(order + waiting, parents, conflicts)


def _last_first(uses: Sequence[Use]) -> list[Use]:
    return sorted(uses, key=lambda use: (use.node.lineno, use.node.col_offset), reverse=True)


def _sorted(parents: list[set[int]]) -> list[int]:
    """A topological order, without the cells that are in a cycle or depend on one."""
    children: list[list[int]] = [[] for _ in parents]
    for number, own in enumerate(parents):
        for parent in own:
            children[parent].append(number)
    missing = [len(own) for own in parents]
    ready = [number for number, count in enumerate(missing) if not count]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for child in children[order[-1]]:
            missing[child] -= 1
            if not missing[child]:
                heapq.heappush(ready, child)
    return order
