"""`copy.copy` and `copy.deepcopy`."""

from __future__ import annotations

from typing import cast

from gradsight.domain.events import RequiresDetach
from gradsight.domain.tensors import GRAD, UNKNOWN_GRAD, Tensor
from gradsight.domain.values import (
    Bound,
    Descriptor,
    Dict,
    Instance,
    Items,
    Kind,
    List,
    PossiblyUnbound,
    Tuple,
    Union,
    Unknown,
    Value,
    Wrapper,
)
from gradsight.semantics.escapes import was_havocked
from gradsight.semantics.host import Arguments, Host, mode_of, new_list, unknown
from gradsight.semantics.python.mappings import separate_attributes
from gradsight.semantics.registry import NotModelled, function, required
from gradsight.semantics.tensors.state import created, cut_node, grad_of, node_of
from gradsight.trace.graph import Cut


class _Copier:
    def __init__(self, cx: Host) -> None:
        self.cx = cx
        self.copies: dict[Value, Value] = {}

    def copy(self, value: Value) -> Value:
        if value not in self.copies:
            self.copies[value] = self._new(value)
        return self.copies[value]

    def _items(self, items: Items) -> Items:
        return items._replace(values=tuple(map(self.copy, items.values)))

    def _new(self, value: Value) -> Value:
        cx = self.cx
        if type(value) is Tensor:
            return self._tensor(value)
        if type(value) is Instance or type(value) is Dict:
            return self._object(value)
        if type(value) is List:
            twin = self.copies[value] = new_list(cx, value.items, value.kind)
            twin.slots = {key: self._items(items) for key, items in twin.slots.items()}
            return twin
        if type(value) is Tuple:
            return Tuple(self._items(value.items), value.fields, value.cls)
        if type(value) is PossiblyUnbound:
            return PossiblyUnbound(self.copy(value.value))
        if type(value) is Union:
            return Union(tuple(map(self.copy, value.options)))
        if type(value) is Bound:
            return Bound(value.function, self.copy(value.receiver))
        if type(value) is Descriptor or (type(value) is Unknown and value.kind is Kind.ANY):
            return unknown(cx, "it is a copy of something that is not known")
        return value

    def _object(self, value: Instance | Dict) -> Value:
        cx = self.cx
        twin: Instance | Dict
        if isinstance(value, Dict):
            twin = Dict(cx.heap.epoch, value.factory)
        else:
            twin = Instance(cx.heap.epoch, value.cls, cx.now())
            twin.marks, twin.escaped = (value.marks | {"loaded"}) - {"called"}, value.escaped
            self._place(value, twin)
        self.copies[value] = twin
        cx.charge(1 + len(value.slots) // 2)
        is_as_built = type(value) is Instance and "called" not in value.marks and not was_havocked(value)
        for key, held in list(value.slots.items()):
            if is_as_built and type(held) is Descriptor and type(held.function) is Wrapper:
                self._check_first_value(held.function)
            twin.slots[key] = self.copy(held) if isinstance(held, Value) else held
        if type(value) is Dict and type(twin) is Dict and value.instance is not None:
            twin.instance = cast(Instance, self.copy(value.instance))
            separate_attributes(twin)
        return twin

    def _check_first_value(self, computed: Wrapper) -> None:
        """The older `weight_norm` keeps its weight as a non-leaf, until a forward replaces it."""
        for held in computed.wrapped:
            if type(held) is Tensor and held.node.is_leaf is False:
                self.cx.log.add(RequiresDetach(self.cx.now(), "deepcopy", held.node))

    def _place(self, original: Tensor | Instance, twin: Tensor | Instance) -> None:
        holder = self.copies.get(original.holder) if original.holder else None
        if type(holder) is Instance:
            twin.holder, twin.name = holder, original.name

    def _tensor(self, tensor: Tensor) -> Tensor:
        cx, node = self.cx, node_of(self.cx, tensor)
        if node.is_leaf is False:
            cx.log.add(RequiresDetach(cx.now(), "deepcopy", node))
        twin = created(cx, "copy.deepcopy", tensor.meta, node.requires_grad)
        twin.is_parameter, twin.is_group, twin.inference = (
            tensor.is_parameter,
            tensor.is_group,
            mode_of(cx).inference or None,
        )
        self._place(tensor, twin)
        if tensor.is_parameter:
            cx.log.parameters.append(twin)
        elif grad_of(cx, tensor).present is not False:
            twin.slots[GRAD] = UNKNOWN_GRAD
        return twin


def _check_ordinary(value: Value) -> None:
    if type(value) is Instance and any(
        name in getattr(ancestor, "slots", ())
        for ancestor in value.cls.mro
        for name in ("__deepcopy__", "__copy__", "__getstate__", "__reduce__")
    ):
        raise NotModelled


@function("copy.deepcopy")
def _deepcopy(cx: Host, arguments: Arguments) -> Value:
    value = required(arguments, 0, "x")
    _check_ordinary(value)
    return _Copier(cx).copy(value)


@function("copy.copy")
def _copy(cx: Host, arguments: Arguments) -> Value:
    value = required(arguments, 0, "x")
    _check_ordinary(value)
    if type(value) is Tensor:
        node = node_of(cx, value)
        twin = Tensor(
            cx.heap.epoch, cut_node(cx, "copy.copy", Cut.COPY, (node,), node.requires_grad), value.meta
        )
        twin.is_parameter = value.is_parameter
        return twin
    if type(value) is List:
        return new_list(cx, value.items, value.kind)
    if type(value) is Dict or type(value) is Instance:
        shallow = (
            Dict(cx.heap.epoch, value.factory)
            if isinstance(value, Dict)
            else Instance(cx.heap.epoch, value.cls, cx.now())
        )
        shallow.slots.update(value.slots)
        if type(value) is Dict and type(shallow) is Dict and value.instance is not None:
            shallow.instance = Instance(cx.heap.epoch, value.instance.cls, cx.now())
            shallow.instance.slots.update(value.instance.slots)
            shallow.instance.marks = value.instance.marks
            separate_attributes(shallow)
        return shallow
    if type(value) is Unknown and value.kind is Kind.ANY:
        raise NotModelled
    return value
