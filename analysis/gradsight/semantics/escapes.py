"""Calls that are not followed: they forget what they could have changed, and may depend on all they see."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from gradsight.domain.events import FlagWrite, Handed, Store
from gradsight.domain.graph import Node
from gradsight.domain.points import TimeRange
from gradsight.domain.tensors import RETAINS, Tensor
from gradsight.domain.values import (
    ITEMS,
    REST,
    Bound,
    Class,
    Const,
    Dict,
    Function,
    Instance,
    Iterator,
    Kind,
    List,
    PossiblyUnbound,
    Scope,
    Tuple,
    Union,
    Unknown,
    Value,
    Wrapper,
    options_of,
    present,
)
from gradsight.semantics.host import HIDDEN_BACKWARD, Host, add_marks, mark_escaped, scalar, unknown
from gradsight.semantics.registry import MODULE, OPTIMIZER
from gradsight.semantics.sequences import POSITION, collected, started
from gradsight.semantics.tensors.state import GROUP, node_of, provenance, set_node, undecided_node
from gradsight.source.usage import free_names, outer_names
from gradsight.trace.graph import Origin, is_floating
from gradsight.trace.labels import HANDED
from gradsight.trace.tri import any_of

FORGOTTEN: Final = ("forgotten",)  # of a module: how many changes had been made when it was last handed over
SETTINGS: Final = "settings"  # marks an instance that is only read, such as parsed options
RESULTS: Final = ("results",)  # of an unknown value: what the calls that it was handed to have returned
_MOST_RESULTS: Final = 8
_CALLBACKS: Final = (Function, Bound, Wrapper)


def _holder(scope: Scope | None, name: str) -> Scope | None:
    while scope is not None and name not in scope.slots:
        scope = scope.parent
    return scope


def _captured(function: Function) -> list[Value]:
    names = free_names(function.scope.file, function.node)
    return [scope.slots[name] for name in names if (scope := _holder(function.scope, name))]


def reachable(
    cx: Host, values: Iterable[Value], into_optimizers: bool = True, seen_at: int | None = None
) -> list[Value]:
    """The objects that code holding these values can get at."""
    found: dict[int, Value] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, Const) or id(value) in found:
            continue
        found[id(value)] = value
        if seen_at is not None and type(value) is Instance and value.slots.get(FORGOTTEN) == seen_at:
            continue
        if type(value) is Tensor:
            pending += value.options
        elif type(value) is Unknown:
            if isinstance(value.tensor, Tensor):
                pending.append(value.tensor)
            if value.inside is not None:
                pending.append(value.inside)
            if value.module is not None:
                pending.append(value.module)
        elif type(value) is Instance or type(value) is Dict:
            if into_optimizers or isinstance(value, Dict) or not value.is_a(OPTIMIZER):
                pending += [slot for slot in value.slots.values() if isinstance(slot, Value)]
            if type(value) is Dict and value.instance is not None:
                pending += [slot for slot in value.instance.slots.values() if isinstance(slot, Value)]
        elif type(value) is List or type(value) is Tuple:
            pending += value.items.values
        elif type(value) is PossiblyUnbound:
            pending.append(value.value)
        elif type(value) is Union:
            pending += value.options
        elif type(value) is Bound:
            pending += (value.receiver, value.function)
        elif type(value) is Wrapper:
            pending += value.wrapped
        elif type(value) is Function:
            pending += _captured(value)
        elif type(value) is Iterator and (series := started(cx, value)).distinct:
            pending += collected(series).values
    return list(found.values())


def _nodes(cx: Host, values: Iterable[Value]) -> list[Node]:
    return list(dict.fromkeys(node for value in values if (node := provenance(cx, value))))


def mark_outliving(cx: Host, values: Iterable[Value]) -> None:
    """Code that is not in sight may use these later, so nothing can be said never to happen to them."""
    for value in reachable(cx, values):
        if type(value) is Tensor or type(value) is Instance:
            cx.heap.annotate(value, "outlives", True)
        if node := provenance(cx, value):
            cx.log.mark_escaped([node])


def havoc_flag(cx: Host, tensor: Tensor, reason: str) -> None:
    node = node_of(cx, tensor)
    if node.is_leaf is False:
        cx.heap.write(tensor, RETAINS, True if tensor.slots.get(RETAINS) else None)
    elif node.requires_grad is not None and is_floating(tensor.meta.dtype) is not False:
        forgotten = Node(cx.heap.epoch, Origin.UNKNOWN, reason, cx.now(), None, node.is_leaf, (node,))
        forgotten.name = node.name
        set_node(cx, tensor, forgotten)


def havoc_contents(cx: Host, value: Value, reason: str) -> None:
    """Of a container or object that other code holds directly."""
    heap = cx.heap
    if type(value) is List:
        items = value.items
        if items.closed or not items.values or type(items.values[-1]) is not PossiblyUnbound:
            extra = PossiblyUnbound(unknown(cx, reason))
            heap.write(value, ITEMS, items._replace(values=(*items.values, extra), closed=False))
    elif type(value) is Dict:
        if REST not in value.slots and not (value.instance and SETTINGS in value.instance.marks):
            heap.write(value, REST, unknown(cx, reason))
    elif type(value) is Iterator:
        heap.write(value, POSITION, None)
    elif type(value) is Instance and SETTINGS not in value.marks and not value.is_a(MODULE):
        for name, held in list(value.slots.items()):
            if type(name) is str and isinstance(held, Const):
                heap.write(value, name, unknown(cx, reason))
            elif type(held) in (List, Dict) and value.cls.site is not None:
                havoc_contents(cx, held, reason)
    elif type(value) is Bound:
        havoc_contents(cx, value.receiver, reason)
        havoc_contents(cx, value.function, reason)
    elif type(value) is Wrapper:
        for wrapped in dict.fromkeys(value.wrapped):
            cx.charge(1)
            havoc_contents(cx, wrapped, reason)
    elif type(value) is Function:
        for name in outer_names(value.scope.file, value.node):
            if scope := _holder(value.scope, name):
                heap.write(scope, name, unknown(cx, reason))
        for held in _captured(value):
            if type(held) is List or type(held) is Dict:
                havoc_contents(cx, held, reason)


def havoc(cx: Host, values: list[Value], reason: str) -> list[Node]:
    """Hands the values to code that is not followed. Returns the nodes that it may compute from."""
    _note_handed(cx, [member for value in values for member in _with_members(value)])
    return havoc_reachable(cx, values, reason)


def was_havocked(module: Instance) -> bool:
    """Whether code that is not followed may have run or changed the module."""
    return FORGOTTEN in module.slots


def havoc_reachable(cx: Host, values: list[Value], reason: str) -> list[Node]:
    values = [value for value in values if not isinstance(value, Const)]
    if not values:
        return []
    # An optimizer is handed over to be stepped or scheduled, not to have its parameters frozen.
    changes = len(cx.log.parameters) + len(cx.log.of(FlagWrite)) + len(cx.log.of(Store))
    direct = reachable(cx, values, into_optimizers=False, seen_at=changes)
    everything = direct
    if any(type(value) is Instance and value.is_a(OPTIMIZER) for value in direct):
        everything = reachable(cx, values)
    for value in direct:
        if type(value) is Tensor:
            havoc_flag(cx, value, reason)
        elif (
            type(value) is Instance and value.is_a(MODULE) and isinstance(value.slots.get("training"), Const)
        ):
            cx.heap.write(value, "training", scalar(cx, Kind.BOOL))
    for value in everything:
        if type(value) is Instance and value.is_a(MODULE) and everything is direct:
            cx.heap.write(value, FORGOTTEN, changes)
        if type(value) is Unknown:
            value.is_new = False
        elif type(value) is Instance or (type(value) is Tensor and value.node.is_leaf is not False):
            mark_escaped(cx, value)
    for value in values:
        havoc_contents(cx, value, reason)
    nodes = _nodes(cx, everything)
    cx.log.mark_escaped(nodes)
    if any(node.is_leaf is not True for node in nodes):
        cx.heap.write(cx.world, HIDDEN_BACKWARD, TimeRange.of(cx.now()))
    return nodes


def _with_members(value: Value, depth: int = 0) -> Iterable[Value]:
    if type(value) is Union or type(value) is PossiblyUnbound:
        for option in options_of(present(value)):
            yield from _with_members(option, depth)
    elif depth < 2 and (type(value) is List or type(value) is Tuple or type(value) is Dict):
        for member in value.slots.values() if isinstance(value, Dict) else value.items.values:
            yield from _with_members(member, depth + 1)
    else:
        yield value.function if type(value) is Bound else value


def _note_handed(cx: Host, values: list[Value]) -> None:
    objects = tuple(value for value in values if type(value) is Instance)
    for instance in objects:
        add_marks(cx, instance, HANDED)
    callees = (*values, *(base for instance in objects for base in instance.cls.mro))
    sites = (one.site for one in callees if isinstance(one, Function | Class))
    definitions = tuple(site for site in sites if site and not site.file.is_installed)
    has_graph = any(type(value) is Tensor and value.node.is_leaf is False for value in values)
    if objects or definitions or has_graph:
        cx.log.add(Handed(cx.now(), objects, definitions, has_graph))


def opaque_result(cx: Host, reason: str, values: list[Value]) -> Value:
    nodes = havoc(cx, values, reason)
    result = unknown(cx, reason, node=undecided_node(cx, reason, nodes) if nodes else None)
    # The result may be the module, a part of it or a wrapper, through which it can be changed later.
    if modules := [value for value in values if type(value) is Instance and value.is_a(MODULE)]:
        result.inside = Tuple.of(*modules)
    result.is_new = True
    for value in values:
        if type(value) is Unknown and value.kind is Kind.ANY and value.node is None:
            value.slots[RESULTS] = (*value.slots.get(RESULTS, ())[-_MOST_RESULTS:], result)
    return result


def _may_hide_weights(value: Value) -> bool:
    """Whether it may compute with tracked tensors that `reachable` does not find."""
    if type(value) is Unknown:
        return value.kind is Kind.ANY and not value.node
    return type(value) is Instance and (value.escaped or value.cls.open)


def pure_result(cx: Host, reason: str, values: list[Value]) -> Value:
    """Of a call that changes nothing, and whose result is tracked only if something that it is given is."""
    seen = reachable(cx, values)
    nodes = _nodes(cx, seen)
    if not any(map(_may_hide_weights, seen)) and any_of(node.requires_grad for node in nodes) is False:
        return unknown(cx, reason, Kind.BATCH, undecided_node(cx, reason, nodes, False) if nodes else None)
    return unknown(cx, reason, node=undecided_node(cx, reason, nodes))


def plain_result(cx: Host, label: str, values: list[Value], kind: Kind = Kind.PLAIN) -> Value:
    """Of a call that changes no gradient state and gives no tracked tensor, such as numpy's."""
    nodes: list[Node] = []
    for value in values:
        if type(value) is Tensor:
            nodes.append(node_of(cx, value))
        elif type(value) is Unknown and value.node is not None:
            nodes.append(value.node)
        elif type(value) is List or type(value) is Tuple:
            nodes += _nodes(
                cx, (item.value if type(item) is PossiblyUnbound else item for item in value.items.values)
            )
        elif type(value) in _CALLBACKS:
            havoc(cx, [value], f"it was handed to `{label}`, which may call it")
    nodes = [node for node in nodes if node.requires_grad is False]
    if not nodes:
        return unknown(cx, "", kind)
    return unknown(
        cx, "", kind, Node(cx.heap.epoch, Origin.OPERATION, label, cx.now(), False, True, tuple(nodes))
    )


def note_new_part(cx: Host, model: Value | None, part: Value) -> None:
    """Something is stored in a part of a model that is not followed. It may bring parameters with it."""
    is_weighty = (type(part) is Instance and part.is_a(MODULE)) or (
        type(part) is Tensor and part.node.requires_grad is not False
    )
    may_be_weighty = (type(part) is Unknown and part.kind is Kind.ANY) or type(part) in _CALLBACKS
    group = model.slots.get(GROUP) if type(model) is Instance else None
    if type(model) is Instance and type(group) is Tensor:
        if is_weighty or may_be_weighty:
            mark_escaped(cx, model)
            if group.node.requires_grad is False:
                havoc_flag(cx, group, "a new layer was put into the frozen model")
    elif model is not None and is_weighty:
        mark_altered(cx, model)


def mark_altered(cx: Host, owner: Value) -> None:
    """The modules that it holds may have gained parameters, or had some unfrozen."""
    for value in reachable(cx, [owner], into_optimizers=False):
        if type(value) is Instance and value.is_a(MODULE):
            mark_escaped(cx, value)
        elif type(value) is Tensor and value.is_group and value.node.requires_grad is False:
            havoc_flag(cx, value, "a part of the frozen model has been changed")
