"""The arguments of a call for which others in the same state would do as well."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import Any, Final

from gradsight.domain.tensors import Meta, Tensor
from gradsight.domain.values import Const, Dict, List, Tuple, Union, Unknown, Value, options_of, present
from gradsight.semantics.host import Host
from gradsight.semantics.tensors.state import as_tensor, node_of

_MOST_MEMBERS: Final = 16  # of a list, a tuple or a dict
_DEEPEST_MEMBER: Final = 2


def is_interchangeable(value: Value) -> bool:
    if type(value) is Unknown:
        return not value.slots and value.inside is None and value.negates is None and value.module is None
    return type(value) is Tensor and value.is_parameter is not True


def _members(value: Value) -> dict[object, Value] | None:
    """Of a small container whose contents are certain."""
    if type(value) is Dict and value.instance is None and value.factory is None:
        members = value.slots if all(type(key) is str for key in value.slots) else None
    elif (type(value) is Tuple or type(value) is List) and value.items.exact:
        members = dict(enumerate(value.items.values))
    elif type(value) is Union:
        members = dict(enumerate(value.options))
    else:
        return None
    return members if members is not None and len(members) <= _MOST_MEMBERS else None


def _kind(container: Value) -> object:
    if type(container) is Tuple:
        return Tuple, container.fields, container.cls, container.items[1:]
    return type(container), getattr(container, "kind", None)


def parts_of(cx: Host, operand: Value) -> list[Any]:
    """The objects that a copy must replace."""
    if isinstance(operand, Tensor):
        return [operand, operand.storage, node_of(cx, operand)]
    if isinstance(operand, Unknown):
        return [operand, operand.node, *(parts_of(cx, as_tensor(cx, operand)) if operand.tensor else ())]
    return [operand]


def _placement(meta: Meta, is_tracked_leaf: bool) -> object:
    """Which unknown device it is on matters only to a leaf, which a move would copy."""
    options = options_of(meta.device) if meta.device is not None else (None,)
    if all(isinstance(option, Const) for option in options):
        return frozenset(options)
    return meta.device if is_tracked_leaf else None


def state_of(cx: Host, value: Value) -> object:
    """Equal for values that a call cannot tell apart, but for their identity."""
    if not is_interchangeable(value):
        if type(value) is Tuple:
            return _kind(value), *(state_of(cx, present(item)) for item in value.items.values)
        if type(value) is Union:
            return Union, frozenset(state_of(cx, option) for option in value.options)
        return type(value), value
    if type(value) is Unknown:
        node, tensor = value.node, value.tensor
        flags = node and (node.requires_grad, node.is_leaf)
        as_used = isinstance(tensor, Tensor) and state_of(cx, tensor)
        return value.kind, value.least, value.from_caller, flags, as_used
    assert isinstance(value, Tensor)
    node, view, meta = node_of(cx, value), value.view, value.meta
    seen_through = view and (view.certain, view.kind, view.base.node.requires_grad, view.base.node.is_leaf)
    notes = tuple(item for item in value.slots.items() if type(item[0]) is tuple)
    flags = node.requires_grad, node.is_leaf
    form = *meta[:3], _placement(meta, False not in flags)
    return flags, node.grad_fn, form, value.is_parameter, value.inference, seen_through, notes


@dataclass(slots=True)
class Operands:
    """A call's arguments, with the insides of small containers."""

    varying: list[Value] = field(default_factory=list)
    fixed: list[Value] = field(default_factory=list)  # those that must be the very same
    conditions: list[Value] = field(default_factory=list)  # that choose among an argument's options
    key: tuple[object, ...] = ()  # their states, and which of them are one and the same

    @staticmethod
    def of(cx: Host, values: Iterable[Value]) -> Operands:
        operands = Operands()
        states = tuple([operands._add(cx, value, 0) for value in values])
        parts = [part for operand in operands.varying for part in parts_of(cx, operand)]
        operands.key = states, tuple(map(parts.index, parts))
        return operands

    def are_apart_from(self, objects: Set[object]) -> bool:
        """Whether the call can get at them, and at what chooses among them, only as its arguments."""
        return objects.isdisjoint(self.varying + self.conditions) and set(self.varying).isdisjoint(
            self.conditions
        )

    def _add(self, cx: Host, value: Value, depth: int) -> object:
        members = _members(value) if depth < _DEEPEST_MEMBER else None
        if members is None:
            if is_interchangeable(value):
                self.varying.append(value)
                return state_of(cx, value)
            self.fixed.append(value)
            return type(value), value
        self.varying.append(value)
        if type(value) is Union and value.choice is not None:
            self.conditions.append(value.choice.condition)
        return _kind(value), *((key, self._add(cx, one, depth + 1)) for key, one in members.items())
