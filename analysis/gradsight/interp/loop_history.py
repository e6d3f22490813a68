"""What a loop came to, so that one pass will do when an outer loop runs it again.

Its first run has shown what passes do to each other, and has given the code after it the most general data.
So a later run only has to bring gradients and flags to the same state. Else nested passes would multiply.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable
from itertools import starmap
from typing import Final

from gradsight.domain.graph import FREED, Node
from gradsight.domain.heap import Cell, Snapshot
from gradsight.domain.points import Mode, Site
from gradsight.domain.tensors import NO_GRAD_YET, Tensor
from gradsight.domain.values import Dict, Items, Kind, List, Tuple, Unknown, Value, options_of, present
from gradsight.interp.context import Context, LoopHistory, LoopOutcome
from gradsight.interp.loop_data import (
    blur_data,
    changed_variables,
    moves_only_data,
    only_add_data,
    widen_variables,
)
from gradsight.interp.widening import Change, carried_changes, unstable
from gradsight.semantics.host import mode_of
from gradsight.semantics.tensors.state import may_be_tensor
from gradsight.source.usage import usage_of
from gradsight.trace.gradients import GradState
from gradsight.trace.tri import Tri, any_of

_DEEPEST_MEMBER: Final = 3


def _is_tracked(held: object, depth: int = 0) -> Tri:
    """Whether it is or holds a tensor that requires grad. An unknown member of a container does not count."""
    if type(held) is Items:
        return any(_is_tracked(item, depth + 1) for item in held.values)
    if not isinstance(held, Value) or depth > _DEEPEST_MEMBER:
        return False
    return any_of([_is_option_tracked(option, depth) for option in options_of(present(held))])


def _is_option_tracked(value: Value, depth: int) -> Tri:
    if type(value) is Tensor:
        return value.node.requires_grad
    if type(value) is Unknown and value.kind is Kind.ANY:
        return value.node.requires_grad if value.node else None
    if type(value) is List or type(value) is Tuple:
        return _is_tracked(value.items, depth)
    return type(value) is Dict and any(_is_tracked(entry, depth + 1) for entry in value.slots.values())


def _carriers(changes: Iterable[Change]) -> set[object]:
    """The keys under which a pass leaves a graph for the next, or frees one that is older."""
    return {
        Dict if type(cell) is Dict else key
        for cell, key, _ in changes
        if (type(cell) is Node and key == FREED) or _is_tracked(cell.slots.get(key))
    }


def _stands_for(value: Value | None, tracked: Tri) -> bool:
    if tracked is None and not (value and may_be_tensor(present(value))):
        return True
    return _is_tracked(value) in (None, tracked)


def _is_news(cell: Cell, key: object, old: object) -> bool:
    """Whether the next pass would find a gradient, a flag or the grad mode certainly different."""
    new = cell.slots.get(key)
    if type(new) is GradState:
        before = old if type(old) is GradState else NO_GRAD_YET
        return any(
            {then, now} == {True, False} for then, now in zip(before.flags[:4], new.flags, strict=False)
        )
    if type(new) is Node and type(old) is Node:
        return new.requires_grad not in (None, old.requires_grad)
    return type(new) is Mode and type(old) is Mode and new[:2] != old[:2]


class EarlierRuns:
    """Of one loop, as its present run sees them. `dead` gives the variables that carry nothing."""

    def __init__(
        self, cx: Context, site: Site, node: ast.AST, length: int | None, dead: Callable[[], Collection[str]]
    ) -> None:
        self.cx, self.site, self.node, self.dead = cx, site, node, dead
        self.key = node, mode_of(cx).records, length
        self.history: LoopHistory | None = None  # if it has one, even the first pass stands for any

    @property
    def _place(self) -> tuple[Site | None, ...]:
        return self.site, *(frame.call for frame in self.cx.activation.frame.chain())

    def start_general(self) -> None:
        """Widens at once what they saw change, if they were in this place or only moved data."""
        history = self.cx.program.loops.get(self.key)
        if history is not None and (history.moves_only_data or self._place in history.outcomes):
            widen_variables(self.cx, history.varying)
            self.history = history

    def has_settled(self, entry: Snapshot) -> bool:
        """After a first pass that was general: whether it has only added data, as they did."""
        if self.history is None or not self.history.moves_only_data:
            return False
        changes = unstable(carried_changes(self.cx, entry, self.dead()))
        return only_add_data(self.cx, changes) and moves_only_data(self.cx, entry)

    def ends_alike(self, entry: Snapshot, executed: set[ast.AST]) -> bool:
        """Whether it has come to where one of them ended in this place. If so, its data is widened."""
        outcomes = self.history.outcomes.get(self._place, []) if self.history else []
        carried = carried_changes(self.cx, entry, self.dead()) if outcomes else []
        if any(starmap(_is_news, carried)):
            return False
        slots, carriers = self.cx.activation.scope.slots, _carriers(carried)
        for outcome in outcomes:
            are_alike = all(_stands_for(slots.get(name), then) for name, then in outcome.variables.items())
            if are_alike and executed <= outcome.executed and carriers <= outcome.carriers:
                blur_data(self.cx, unstable(carried))
                return True
        return False

    def add(self, entry: Snapshot, executed: set[ast.AST]) -> None:
        """The present run, which has had as many passes as it needed."""
        cx, scope, dead = self.cx, self.cx.activation.scope, self.dead()
        history = cx.program.loops.setdefault(self.key, LoopHistory())
        history.moves_only_data = history.moves_only_data and moves_only_data(cx, entry)
        history.varying |= changed_variables(cx, entry).difference(dead)
        variables = {
            name: _is_tracked(scope.slots.get(name)) for name in usage_of(scope.file, self.node).bound
        }
        outcome = LoopOutcome(executed, variables, _carriers(carried_changes(cx, entry, dead)))
        history.outcomes.setdefault(self._place, []).append(outcome)
