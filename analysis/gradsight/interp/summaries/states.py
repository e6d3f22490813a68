"""What a call can learn from an object, in a form that can be kept and compared with another object's."""

from __future__ import annotations

from typing import Any, Final, NamedTuple

from gradsight.domain.graph import Node
from gradsight.domain.heap import ABSENT, Cell
from gradsight.domain.tensors import GRAD, GRAD_VALUE, META, NODE, REBASED, UNKNOWN_META, Meta, Tensor
from gradsight.domain.values import TRUTH, Class, Const, Dict, Function, Instance, List, Unknown, options_of
from gradsight.semantics.escapes import FORGOTTEN, RESULTS
from gradsight.semantics.host import Host
from gradsight.semantics.tensors.state import node_of

Slots = dict[Any, Any]

# A read of `.grad` is an event, and a call that has one is not repeated.
_GRADIENT: Final = frozenset({GRAD, GRAD_VALUE})


class Annotation(NamedTuple):
    """Stands for a field among the keys of slots."""

    field: str


ESCAPED: Final = Annotation("escaped")
MARKS: Final = Annotation("marks")


class State(NamedTuple):
    form: object  # equal for objects that differ only in their parts
    parts: Slots


def _known_devices(meta: Meta) -> object:
    if meta.device is None or type(meta.device) is Const:
        return meta.device
    options = options_of(meta.device)
    return frozenset(options) if all(isinstance(option, Const) for option in options) else None


def _stands_for_options(join: Tensor, node: Node) -> bool:
    """Whether a call would learn nothing from knowing which of them it is."""
    if join.is_parameter is not False or node.requires_grad is None or node.is_leaf is None:
        return False
    if node.requires_grad and node.is_leaf:
        return False
    return join.choice is None or all(option.meta.shape == join.meta.shape for option in join.options)


def _tensor_state(tensor: Tensor, parts: Slots, escaped: bool) -> State:
    node, meta, view = parts[NODE], parts[META], tensor.view
    for key in (*_GRADIENT, REBASED, META):
        parts.pop(key, None)
    parts["storage"] = tensor.storage
    if view is not None:
        parts["base"] = view.base
    if tensor.options and not _stands_for_options(tensor, node):
        parts["options"], parts["choice"] = tensor.options, tensor.choice and tensor.choice[:3]
    if node.requires_grad and node.is_leaf:  # which unknown device it is on decides whether a move copies it
        parts["device"] = meta.device
    traits = tensor.is_parameter, tensor.is_group, tensor.inference, escaped and node.is_leaf
    return State((node.grad_fn, meta[:3], _known_devices(meta), traits, view and view[1:3]), parts)


def is_unchanged(tensor: object) -> bool:
    """Of an unknown value's tensor: whether it tells no more than that the value is one."""
    if type(tensor) is not Tensor:
        return tensor is None
    return tensor.node is tensor.created and tensor.meta is UNKNOWN_META


def _unknown_state(value: Unknown, parts: Slots) -> State:
    parts.pop(RESULTS, None)
    if parts.get(TRUTH, True) is None:
        del parts[TRUTH]
    parts[Unknown] = value.node, value.inside, value.negates, value.module, value.attribute
    if value.tensor is not None:
        parts[Tensor] = value.tensor
    return State((value.kind, value.least, value.from_caller), parts)


def state_of(cx: Host, cell: Cell, earlier: Slots | None = None) -> State:
    """With the slots and annotations in `earlier`, it is the state before they changed."""
    if type(cell) is Tensor and cell.view is not None:
        node_of(cx, cell)  # it catches up with its base
    parts = cell.slots.copy()
    if earlier:
        parts = {key: held for key, held in (parts | earlier).items() if held is not ABSENT}
    if type(cell) is Tensor:
        return _tensor_state(cell, parts, parts.pop(ESCAPED, cell.escaped))
    if type(cell) is Instance:
        parts.pop(FORGOTTEN, None)
        parts[Class] = cell.cls
        parts.setdefault(MARKS, cell.marks)
        return State(parts.pop(ESCAPED, cell.escaped), parts)
    if type(cell) is Unknown:
        return _unknown_state(cell, parts)
    if type(cell) is List:
        return State(cell.kind, parts)
    if type(cell) is Dict:
        parts[Dict] = cell.instance, cell.factory
        return State(tuple(parts), parts)
    if type(cell) is Class:
        parts = {name: held for name, held in parts.items() if type(held) is not Function}
        parts[Class] = cell.mro[1:]
    return State(cell, parts)


def version_of(cell: Cell) -> object:
    """Of a layer or a parameter: quick to get, and equal only while its state is the same. Else None."""
    if type(cell) is Instance:
        return cell.slots.copy(), cell.escaped, cell.marks
    if type(cell) is Tensor and cell.is_parameter and cell.view is None:
        return {key: held for key, held in cell.slots.items() if key not in _GRADIENT}, cell.escaped
    return None
