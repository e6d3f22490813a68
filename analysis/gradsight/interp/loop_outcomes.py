"""What a loop came to, so that one pass will do when an outer loop runs it again.

Its first run has shown what passes do to each other, and has given the code after it the most general data.
So a later run only has to bring gradients and flags to the same state. Else nested passes would multiply.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from itertools import starmap
from typing import Final

from gradsight.domain.graph import Node
from gradsight.domain.heap import Cell
from gradsight.domain.points import Mode
from gradsight.domain.tensors import NO_GRAD_YET, Tensor
from gradsight.domain.values import Dict, Items, Kind, List, Tuple, Unknown, Value, options_of, present
from gradsight.interp.context import Context, LoopOutcome
from gradsight.interp.widening import Change
from gradsight.semantics.tensors.state import may_be_tensor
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
    """The keys under which a pass leaves a graph for the next."""
    return {
        Dict if type(cell) is Dict else key for cell, key, _ in changes if _is_tracked(cell.slots.get(key))
    }


def outcome_of(
    cx: Context, variables: Iterable[str], executed: set[ast.AST], carried: list[Change]
) -> LoopOutcome:
    slots = cx.activation.scope.slots
    return LoopOutcome(
        executed, {name: _is_tracked(slots.get(name)) for name in variables}, _carriers(carried)
    )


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


def has_come_to(cx: Context, outcome: LoopOutcome, executed: set[ast.AST], carried: list[Change]) -> bool:
    slots = cx.activation.scope.slots
    return (
        executed <= outcome.executed
        and all(_stands_for(slots.get(name), tracked) for name, tracked in outcome.variables.items())
        and not any(starmap(_is_news, carried))
        and _carriers(carried) <= outcome.carriers
    )
