"""All the older state that a call may have read, so that a later call can tell whether it is the same."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from gradsight.domain.graph import Node
from gradsight.domain.heap import Cell
from gradsight.domain.tensors import GRAD, GRAD_VALUE, Tensor
from gradsight.domain.values import (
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
)
from gradsight.semantics.host import DEFAULT_DEVICE, DEFAULT_DTYPE, Host
from gradsight.semantics.tensors.state import node_of

NameReads = dict[tuple[Scope, str], Value]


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
    cells: list[tuple[Cell, tuple[dict[Any, Any], object]]] = field(default_factory=list)
    objects: set[object] = field(default_factory=set)  # the values, with their nodes and storages

    @staticmethod
    def behind(cx: Host, values: Iterable[Value], names: NameReads) -> Reads:
        reads = Reads(_defaults(cx), [(scope, name, scope.slots.get(name)) for scope, name in names])
        pending: list[object] = [*values, *names.values(), *reads.defaults, cx.cuda]
        while pending:
            value = pending.pop()
            if isinstance(value, Const) or not isinstance(value, Value | Items | Node):
                continue
            if isinstance(value, Items):
                pending += value.values
            elif value not in reads.objects:
                reads._add(cx, value)
                pending += () if isinstance(value, Node) else _parts(value)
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

    def are_unchanged(self, cx: Host) -> bool:
        return (
            self.defaults == _defaults(cx)
            and all(scope.slots.get(name) == value for scope, name, value in self.names)
            and all(_state(cx, cell) == state for cell, state in self.cells)
        )
