"""All the older state that a call may have read, and the search for its like at a later call.

The objects need not be the same. If each has a counterpart in the same state, the call would do to those
what it did to these. So one summary serves each batch, and each of a model's like blocks.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from gradsight.domain.graph import Node
from gradsight.domain.heap import ABSENT, Cell
from gradsight.domain.points import Site
from gradsight.domain.tensors import NODE, Storage, Tensor
from gradsight.domain.values import (
    TRUTH,
    Bound,
    Const,
    Descriptor,
    Device,
    Instance,
    Items,
    PossiblyUnbound,
    Range,
    Scope,
    Slice,
    Super,
    Tuple,
    Union,
    Unknown,
    Value,
    Wrapper,
    options_of,
    present,
)
from gradsight.interp.summaries.states import MARKS, Slots, State, is_unchanged, state_of, version_of
from gradsight.semantics.host import Host
from gradsight.semantics.nn.registration import is_module
from gradsight.trace.labels import HANDED

_MARKS_OF_USE: Final = frozenset({"called", "eval", "loaded", "returned", HANDED})  # only rules read them
_PLAIN: Final = frozenset({type(None), bool, int, float, str, Const})


@dataclass(slots=True)
class NameReads:
    """What a call looks up by name, noted as it runs."""

    variables: dict[tuple[Scope, str], Value] = field(default_factory=dict)  # of outer scopes
    attributes: set[str] = field(default_factory=lambda: {"training"})  # of any instance

    def add(self, other: NameReads) -> None:
        self.variables |= other.variables
        self.attributes |= other.attributes


def _members(value: object) -> tuple[Any, ...] | None:
    """Of a value that cannot change, and has no identity."""
    match value:
        case Items():
            return *value.values, value.closed, value.fixed
        case tuple() if type(value) is tuple:
            return value
        case Tuple():
            return value.items, value.fields, value.cls
        case Union():
            return value.options, value.choice and value.choice[:3]
        case PossiblyUnbound():
            return (value.value,)
        case Bound():
            return value.function, value.receiver
        case Device():
            return (value.name,)
        case Range() | Slice():
            return value.start, value.stop, value.step
        case Super():
            return value.after, value.receiver
        case Descriptor():
            return value.kind, value.function
        case Wrapper():
            return value.run, value.wrapped
    return None


def _is_unread(owner: Cell, key: object, held: object, attributes: set[str]) -> bool:
    """Such as a count of steps on the model. Layers and parameters can be reached without their names."""
    if type(key) is not str or key in attributes or not isinstance(held, Value):
        return type(held) is Site
    if not is_module(owner) or "__dict__" in attributes:
        return False
    return type(held) is Const or not any(
        is_module(one) or (type(one) is Tensor and one.is_parameter is not False)
        for one in options_of(present(held))
    )


def _is_like_part(made: object, held: object) -> bool:
    """`made` is what a read of an unknown value's attribute gave, if there was one."""
    if type(made) is Unknown and type(held) is Unknown:
        flags = [part.node and part.node.requires_grad for part in (made, held)]
        return made.kind is held.kind and flags[0] is flags[1] and is_unchanged(held.tensor)
    return made is None or (type(made) is type(held) and type(made) in (Bound, Device))


def _cells_in(values: Iterable[object]) -> list[Cell]:
    pending, cells = list(values), []
    for value in pending:
        if isinstance(value, Cell):
            cells.append(value)
        elif type(value) not in _PLAIN:
            pending += _members(value) or ()
    return cells


class _Input(NamedTuple):
    state: State
    version: object
    cells: list[Cell]  # among its parts


class Inputs:
    def __init__(self, cx: Host, given: tuple[Any, ...]) -> None:
        """Made before the call, since it may use an unknown argument as a tensor, which no journal notes."""
        self.roots = given
        self.names = NameReads()
        self.held: list[Value | None] = []  # by each variable; an imported name has no slot
        self.cells: dict[Cell, _Input] = {}
        self.objects: set[Cell] = set()  # those, and their nodes and storages
        self._collect(cx, given, None)

    def _add(self, cx: Host, cell: Cell, earlier: Slots | None) -> None:
        form, parts = state_of(cx, cell, earlier)
        attributes = self.names.attributes
        read = {key: held for key, held in parts.items() if not _is_unread(cell, key, held, attributes)}
        version = None if earlier else version_of(cell)
        self.cells[cell] = _Input(State(form, read), version, _cells_in(read.values()))

    def _collect(self, cx: Host, roots: Iterable[object], earlier: dict[Cell, Slots] | None) -> None:
        """Before the call it stops at instances, since it is not known yet which attributes count."""
        pending, seen = _cells_in(roots), set()
        for cell in pending:
            if cell not in seen and (earlier is not None or type(cell) is not Instance):
                seen.add(cell)
                if type(cell) is not Node and type(cell) is not Storage:
                    if cell not in self.cells:
                        self._add(cx, cell, earlier and earlier.get(cell))
                    pending += self.cells[cell].cells
        self.objects |= seen

    def complete(self, cx: Host, earlier: dict[Cell, Slots], began: int) -> None:
        """After the call, when it is known which names it read. `began` is its epoch."""
        older = {at: value for at, value in self.names.variables.items() if at[0].born < began}
        self.names.variables = older
        self.held = [scope.slots.get(name) for scope, name in older]
        self._collect(cx, (*self.roots, *older.values(), *self.held), earlier)

    def stand_ins(self, earlier: dict[Cell, Slots]) -> dict[Any, Any]:
        """Each stands for itself, and a join for those of its options that were not compared."""
        found = {one: one for one in self.objects}
        for join, (state, _, _) in self.cells.items():
            for option in join.candidates() if type(join) is Tensor and join.options else ():
                found.setdefault(option, join)
                found.setdefault(option.storage, state.parts["storage"])
                found.setdefault(earlier.get(option, {}).get(NODE, option.node), state.parts[NODE])
        return found

    def counterparts(self, cx: Host, given: tuple[Any, ...]) -> dict[Any, Any] | None:
        """Today's object for each of these. None if some is in another state."""
        match = _Match(self.names.attributes)
        if not match.pair(self.roots, given):
            return None
        for ((scope, name), value), held in zip(self.names.variables.items(), self.held, strict=True):
            if not (match.pair(held, scope.slots.get(name)) and (held or match.pair(value, value))):
                return None
        for old in match.waiting:
            (state, version, cells), new = self.cells[old], match.copies[old]
            if new is old and version is not None and version == version_of(old):
                is_like = match.pair_with_themselves(cells)
            else:
                is_like = match.has_state(old, state, state_of(cx, new))
            if not is_like:
                return None
        changeable = [new for new in match.copies.values() if type(new) not in (Unknown, Node)]
        return match.copies if len(set(changeable)) == len(changeable) else None


class _Match:
    def __init__(self, attributes: set[str]) -> None:
        self.attributes = attributes
        self.copies: dict[Any, Any] = {}
        self.waiting: list[Cell] = []  # whose states are still to be compared

    def pair(self, old: Any, new: Any) -> bool:
        kind = type(old)
        if kind in _PLAIN or kind is not type(new):
            return bool(old == new)
        if not isinstance(old, Cell):
            then, now = _members(old), _members(new)
            if then is None or now is None:
                return bool(old == new)
            return len(then) == len(now) and all(map(self.pair, then, now))
        if old in self.copies:
            return self.copies[old] is new
        self.copies[old] = new
        if type(old) is Node:
            return old.requires_grad is new.requires_grad and old.is_leaf is new.is_leaf
        if kind is not Storage:
            self.waiting.append(old)
        return True

    def pair_with_themselves(self, cells: list[Cell]) -> bool:
        for cell in cells:
            if cell not in self.copies:
                self.copies[cell] = cell
                if type(cell) is not Node and type(cell) is not Storage:
                    self.waiting.append(cell)
            elif self.copies[cell] is not cell:
                return False
        return True

    def has_state(self, old: Cell, then: State, now: State) -> bool:
        if then.form != now.form:
            return False
        parts = now.parts
        for key, held in then.parts.items():
            new = parts.pop(key, ABSENT)
            if held is new and type(held) in _PLAIN:
                continue
            if key == MARKS:
                if not (held <= new and new - held <= _MARKS_OF_USE):
                    return False
            elif not self.pair(held, new):
                return False
        has_settings = is_module(old) and "__dict__" not in self.attributes  # the commonest spare parts
        return all(
            (has_settings and type(held) is Const and type(key) is str and key not in self.attributes)
            or self._is_spare(old, key, held)
            for key, held in parts.items()
        )

    def _is_spare(self, owner: Cell, key: object, held: object) -> bool:
        """Of a part that only today's object has. An unknown one makes its attributes when they are read."""
        if key is Tensor:
            return is_unchanged(held)
        if type(owner) is Unknown:
            return key is TRUTH or (type(key) is not tuple and _is_like_part(owner.slots.get(key), held))
        is_remembered = type(key) is tuple and key[0] == "unknown"
        return is_remembered or _is_unread(owner, key, held, self.attributes)
