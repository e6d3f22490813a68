"""All the older state that a call may have read, so that a later call can tell whether it is the same."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from gradsight.domain.graph import Node
from gradsight.domain.heap import ABSENT, Cell
from gradsight.domain.joins import kind_of
from gradsight.domain.tensors import GRAD, GRAD_VALUE, NODE, REBASED, Tensor
from gradsight.domain.values import (
    SCALAR_KINDS,
    Bound,
    Class,
    Const,
    Descriptor,
    Device,
    Dict,
    Function,
    Instance,
    Items,
    PossiblyUnbound,
    Range,
    Scope,
    Super,
    Tuple,
    Union,
    Unknown,
    Value,
    Wrapper,
    options_of,
    present,
)
from gradsight.semantics.host import DEFAULT_DEVICE, DEFAULT_DTYPE, Host
from gradsight.semantics.nn.registration import is_module
from gradsight.semantics.tensors.state import node_of


@dataclass(slots=True)
class NameReads:
    """What a call looks up by name, noted as it runs."""

    variables: dict[tuple[Scope, str], Value] = field(default_factory=dict)  # of outer scopes
    attributes: set[str] = field(default_factory=lambda: {"training"})  # of any instance


def _parts(value: object) -> Iterable[object]:
    """A function's outer names are not among them: those that it really reads are noted as it runs."""
    match value:
        case Tensor():
            return (*value.options, *(value.choice or ()), value.meta.device, *value.slots.values())
        case Instance():
            return (value.cls, *value.slots.values())
        case Unknown():
            return (value.tensor, value.inside, value.negates, *value.slots.values())
        case Class():
            return (*value.mro, *value.slots.values())
        case Function():
            return (*value.defaults.values(), *value.slots.values())
        case Dict():
            return (value.instance, *value.slots.values())
        case Cell():
            return value.slots.values()
        case Items():
            return value.values
        case Tuple():
            return (value.cls, *value.items.values)
        case Union():
            return (*value.options, *(value.choice or ()))
        case PossiblyUnbound():
            return (value.value,)
        case Bound():
            return value.function, value.receiver
        case Wrapper():
            return value.wrapped
        case Descriptor():
            return (value.function,)
        case Device():
            return (value.name,)
        case Range():
            return value.start, value.stop, value.step
        case Super():
            return (value.receiver,)
    return ()


def _state(cx: Host, cell: Cell) -> tuple[dict[Any, Any], object]:
    """Without `.grad`: reading that is an event, and a call that has one is not reused."""
    if type(cell) is Tensor:
        node_of(cx, cell)  # a view catches up with its base
        slots = cell.slots.copy()
        slots.pop(GRAD, None)
        slots.pop(GRAD_VALUE, None)
        slots.pop(REBASED, None)
        return slots, None
    if type(cell) is Instance:
        return cell.slots, cell.escaped
    return cell.slots, cell.tensor if type(cell) is Unknown else None


def _defaults(cx: Host) -> tuple[Value, Value]:
    return cx.world.slots[DEFAULT_DTYPE], cx.world.slots[DEFAULT_DEVICE]


@dataclass(slots=True)
class Reads:
    defaults: tuple[Value, Value]
    names: list[tuple[Scope, str, object]]
    attributes: set[str]
    cells: list[tuple[Cell, tuple[dict[Any, Any], object]]] = field(default_factory=list)
    objects: set[object] = field(default_factory=set)  # the values, with their nodes and storages
    stored: dict[Cell, set[object]] = field(default_factory=dict)  # the call's own writes check these slots

    @staticmethod
    def behind(
        cx: Host, values: Iterable[Value], names: NameReads, began: int, stored: list[tuple[Cell, object]]
    ) -> Reads:
        """`began` is the epoch of the call."""
        older = {at: value for at, value in names.variables.items() if at[0].born < began}
        held = [(scope, name, scope.slots.get(name)) for scope, name in older]
        reads = Reads(_defaults(cx), held, names.attributes)
        for cell, key in stored:
            reads.stored.setdefault(cell, set()).add(key)
        pending: list[object] = [*values, *older.values(), *reads.defaults, cx.cuda]
        while pending:
            value = pending.pop()
            if isinstance(value, Const) or not isinstance(value, Value | Items | Node):
                continue
            if isinstance(value, Items):
                pending += value.values
            elif value not in reads.objects:
                reads._add(cx, value)
                if type(value) is Instance and value in reads.stored:
                    kept = (held for key, held in value.slots.items() if key not in reads.stored[value])
                    pending += (value.cls, *kept)
                elif not isinstance(value, Node):
                    pending += _parts(value)
        return reads

    def _add(self, cx: Host, value: Value | Node) -> None:
        self.objects.add(value)
        if isinstance(value, Cell) and not isinstance(value, Node):
            slots, extra = _state(cx, value)
            self.cells.append((value, (slots.copy(), extra)))
        if type(value) is Tensor:
            self.objects.add(value.storage)
        elif type(value) is Unknown and value.node is not None:
            self.objects.add(value.node)

    def renewed_nodes(self, cx: Host) -> dict[Any, Any] | None:
        """Today's node for each tensor that has a new one with the same flags. None if more has changed."""
        if self.defaults != _defaults(cx):
            return None
        if not all(scope.slots.get(name) == value for scope, name, value in self.names):
            return None
        renewed = {}
        for cell, (then, extra) in self.cells:
            now, extra_now = _state(cx, cell)
            if extra_now != extra:
                return None
            if now == then:
                continue
            for key in (now.keys() | then.keys()) - self.stored.get(cell, set()):
                old, new = then.get(key, ABSENT), now.get(key, ABSENT)
                if key == NODE and type(cell) is Tensor and old is not new and _are_like_leaves(old, new):
                    renewed[old] = new
                elif not (old == new or have_same_options(old, new) or self._is_unread(cell, key, old, new)):
                    return None
        return renewed

    def _is_unread(self, cell: Cell, key: object, *held: Any) -> bool:
        """Such as a count of steps on the model. Layers and tensors can be reached without their names."""
        if type(cell) is not Instance or not is_module(cell) or cell.cls.site is None or type(key) is not str:
            return False
        options = (option for one in held if one is not ABSENT for option in options_of(present(one)))
        is_plain = all(isinstance(option, Const) or kind_of(option) in SCALAR_KINDS for option in options)
        return is_plain and self.attributes.isdisjoint((key, "__dict__"))


def _are_like_leaves(old: Node, new: Node) -> bool:
    return old.is_leaf is new.is_leaf is True and old.requires_grad is new.requires_grad is not None


def have_same_options(old: object, new: object) -> bool:
    return type(old) is Union and type(new) is Union and set(old.options) == set(new.options)
