"""`Sequential`, the module and parameter containers, and the wrappers that pass calls on."""

from __future__ import annotations

from typing import Final

from gradsight.domain.events import Store
from gradsight.domain.joins import join_meta
from gradsight.domain.tensors import UNKNOWN_META, Tensor
from gradsight.domain.values import (
    ITEMS,
    NO_ITEMS,
    NONE,
    REST,
    Bound,
    Const,
    Dict,
    Function,
    Instance,
    Items,
    List,
    PossiblyUnbound,
    Slice,
    Unknown,
    Value,
    Wrapper,
    external,
)
from gradsight.semantics.host import (
    Arguments,
    Host,
    add_marks,
    as_str,
    given,
    invoke,
    invoke_method,
    new_list,
)
from gradsight.semantics.nn.modules import COMPILED, WRAPPED, initialise, run_wrapped
from gradsight.semantics.nn.registration import MEMBERS, adopt, children, grad_leaves, is_module, modules
from gradsight.semantics.nn.symbolic import as_module
from gradsight.semantics.registry import MODULE, NotModelled, declare_class, function, method, required
from gradsight.semantics.sequences import items_of
from gradsight.semantics.tensors.constructors import PARAMETER
from gradsight.semantics.tensors.state import set_meta

SEQUENTIAL: Final = declare_class("torch.nn.Sequential", MODULE)
_LISTS: Final = (
    SEQUENTIAL,
    declare_class("torch.nn.ModuleList", MODULE),
    declare_class("torch.nn.ParameterList", MODULE),
)
_DICTS: Final = (
    declare_class("torch.nn.ModuleDict", MODULE),
    declare_class("torch.nn.ParameterDict", MODULE),
)


def _register_all(cx: Host, container: Instance) -> None:
    members = container.slots[MEMBERS]
    wraps = container.is_a("torch.nn.ParameterList") or container.is_a("torch.nn.ParameterDict")

    def registered(name: object, value: Value) -> Value:
        if wraps and type(value) is Tensor and value.is_parameter is False:
            value = invoke(cx, external(PARAMETER), value)
        elif type(value) is Unknown and not wraps and type(name) is int:
            adopt(cx, container, str(name), as_module(cx, value) or value)
        adopt(cx, container, "*" if name is REST else str(name), value)
        return value

    if type(members) is List:
        values = tuple(registered(index, value) for index, value in enumerate(members.items.values))
        if wraps:
            cx.heap.write(members, ITEMS, members.items._replace(values=values))
    else:
        for key, value in list(members.slots.items()):
            if (kept := registered(key, value)) is not value:
                cx.heap.write(members, key, kept)


def _note_replacement(
    cx: Host, container: Instance, before: dict[Instance, str | None], new: Value | None
) -> None:
    """`layers[-1] = head` replaces a member, as the assignment of an attribute does."""
    if before and type(new) is Instance and new not in before:
        for old in before.keys() - children(container).names.keys():
            cx.log.add(
                Store(
                    cx.now(),
                    container,
                    before[old] or "*",
                    new,
                    None,
                    grad_leaves(old),
                    grad_leaves(new),
                    False,
                )
            )


def _delegate(owner: str, name: str, changes: bool) -> None:
    @method(Instance, owner, name)
    def delegated(cx: Host, container: Instance, arguments: Arguments) -> Value:
        members = container.slots.get(MEMBERS)
        if type(members) is not List and type(members) is not Dict:
            raise NotModelled
        before = children(container).names if name == "__setitem__" else {}
        result = cx.call(cx.load(members, name), arguments)
        _note_replacement(cx, container, before, arguments.get(1))
        if changes:
            _register_all(cx, container)
            for value in arguments.values():  # one may have been lost in a join with the other members
                adopt(cx, container, "*", value)
            return container if name in ("append", "extend", "__iadd__") else result
        if type(result) is List and type(arguments.get(0)) is Slice:
            part = invoke(cx, external(owner))
            assert isinstance(part, Instance)
            part.slots[MEMBERS] = result
            return part
        return result


for _owner in _LISTS + _DICTS:
    _reading = ("keys", "values", "items", "get") if _owner in _DICTS else ()
    _writing = ("update", "clear") if _owner in _DICTS else ("append", "extend", "insert", "__iadd__")
    for _name in ("__getitem__", "__len__", "__iter__", "__contains__", *_reading):
        _delegate(_owner, _name, changes=False)
    for _name in ("__setitem__", "__delitem__", "pop", *_writing):
        _delegate(_owner, _name, changes=True)


def _fill(cx: Host, container: Instance, members: Value) -> Value:
    initialise(cx, container, Arguments())
    cx.heap.write(container, MEMBERS, members)
    _register_all(cx, container)
    return NONE


def _first(arguments: Arguments) -> Value | None:
    return given(next(iter(arguments.values()), None))


def _init_list(cx: Host, container: Instance, arguments: Arguments) -> Value:
    source = _first(arguments)
    return _fill(cx, container, new_list(cx, NO_ITEMS if source is None else items_of(cx, source)))


def _init_dict(cx: Host, container: Instance, arguments: Arguments) -> Value:
    source = _first(arguments)
    return _fill(cx, container, invoke(cx, external("dict"), *([] if source is None else [source])))


for _owner in _LISTS[1:]:
    method(Instance, _owner, "__init__")(_init_list)
for _owner in _DICTS:
    method(Instance, _owner, "__init__")(_init_dict)

    @method(Instance, _owner, "__getattr__")
    def _entry(cx: Host, container: Instance, arguments: Arguments) -> Value:
        return cx.subscript(container, required(arguments, 0))


@method(Instance, SEQUENTIAL, "__init__")
def _init_sequential(cx: Host, container: Instance, arguments: Arguments) -> Value:
    named = arguments.get(0)
    if type(named) is not Dict:
        return _fill(cx, container, new_list(cx, arguments.items()))
    for key, value in named.slots.items():
        if type(key) is str:
            adopt(cx, container, key, value)
            cx.heap.write(container, key, value)
    return _fill(cx, container, new_list(cx, items_of(cx, invoke_method(cx, named, "values"))))


def keep_in_order(cx: Host, container: Instance, name: str | None, value: Value) -> None:
    """A module assigned to a container is also one of its items."""
    members = container.slots.get(MEMBERS)
    if type(members) is Dict and name is not None and is_module(value):
        cx.heap.write(members, name, value)
    if type(members) is not List or not is_module(value):
        return
    old, items = container.slots.get(name), members.items
    if any(item is old for item in items.values):
        items = items._replace(values=tuple(value if item is old else item for item in items.values))
    else:
        items = items.plus(Items.of([value]))
    cx.heap.write(members, ITEMS, items)


@method(Instance, SEQUENTIAL, "add_module")
def _add_module(cx: Host, container: Instance, arguments: Arguments) -> Value:
    name, value = as_str(required(arguments, 0, "name")), required(arguments, 1, "module")
    if name is None or not is_module(value):
        invoke_method(cx, container, "append", value)
    else:
        cx.store(container, name, value)
    return NONE


@method(Instance, SEQUENTIAL, "forward")
def _run_in_order(cx: Host, container: Instance, arguments: Arguments) -> Value:
    members = container.slots.get(MEMBERS)
    if type(members) is not List:
        raise NotModelled
    first = value = required(arguments, 0, "input")
    for stage in members.items.values:
        if type(stage) is PossiblyUnbound:
            value = cx.alternatives([lambda s=stage, v=value: invoke(cx, s.value, v), lambda v=value: v])  # type: ignore[misc]
        else:
            value = invoke(cx, stage, value)
    if not members.items.closed and type(value) is Tensor and value is not first:
        # More stages like these would go on changing the sizes that they have changed.
        before = first.meta if type(first) is Tensor else UNKNOWN_META
        sizes = join_meta(before, value.meta).shape
        rank_only = value.meta.shape and (None,) * len(value.meta.shape)
        set_meta(cx, value, value.meta._replace(shape=sizes or rank_only))
    return value


def _compiled(cx: Host, target: Value, *marks: str) -> Value:
    if type(target) is Instance and is_module(target):
        add_marks(cx, target, WRAPPED, *marks)
    elif type(target) is Function or type(target) is Bound:
        return Wrapper(lambda cx, inner: run_wrapped(cx, target, inner), (target,), type(target) is Function)
    return target


@function("torch.compile")
def _compile(cx: Host, arguments: Arguments) -> Value:
    target = given(arguments.get(0, "model"))
    if target is None and arguments.more_positional is not None:
        raise NotModelled
    return external("torch.compile") if target is None else _compiled(cx, target, COMPILED)


function("torch.jit.script")(lambda cx, arguments: _compiled(cx, required(arguments, 0, "obj")))
function("torch.nn.SyncBatchNorm.convert_sync_batchnorm")(
    lambda cx, arguments: required(arguments, 0, "module")
)


@function("torch.jit.trace")
def _trace(cx: Host, arguments: Arguments) -> Value:
    """A trace shares the module's parameters, but does not record a `no_grad` inside it."""
    target = required(arguments, 0, "func")
    if type(target) is not Instance or any(member.cls.site for member in modules(target).names):
        raise NotModelled
    return _compiled(cx, target)


@function("torch.jit.is_scripting", "torch.jit.is_tracing", "torch.onnx.is_in_onnx_export")
def _eager(cx: Host, arguments: Arguments) -> Value:
    return Const(False)
