"""The methods of `nn.Module`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Final

from gradsight.domain.events import Evaluated, ModuleCast, NamesListed
from gradsight.domain.joins import Joiner
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    FALSE,
    NONE,
    REST,
    TRUE,
    Const,
    Dict,
    Instance,
    Items,
    Kind,
    PossiblyUnbound,
    Tuple,
    Unknown,
    Value,
    present,
)
from gradsight.semantics.autograd.backward import MODULE_HOOKS
from gradsight.semantics.autograd.gradients import append_to_slot
from gradsight.semantics.autograd.modes import Switch, under
from gradsight.semantics.escapes import havoc, havoc_flag, note_new_part, reachable
from gradsight.semantics.host import (
    Arguments,
    Host,
    add_marks,
    as_str,
    flag,
    invoke,
    invoke_method,
    is_none,
    mark_escaped,
    perhaps,
    scalar,
    unknown,
)
from gradsight.semantics.nn.backward_hooks import through_hook
from gradsight.semantics.nn.parameter_names import NamePattern, name_like, name_patterns
from gradsight.semantics.nn.registration import (
    BORROWED,
    INCOMPLETE,
    IS_MODULE,
    Listing,
    T,
    buffer_key,
    children,
    is_module,
    modules,
    scattered_around,
    tensors,
)
from gradsight.semantics.plain_calls import unfollowed_result
from gradsight.semantics.registry import (
    MODULE,
    NotModelled,
    declare_class,
    function,
    getter,
    method,
    new_instance,
    required,
)
from gradsight.semantics.sequences import items_of, iterator_over
from gradsight.semantics.tensors.conversions import (
    FIXED_DESTINATIONS,
    Destination,
    destination_of,
    legacy_type,
)
from gradsight.semantics.tensors.state import GROUP, as_tensor, detached, provenance, set_meta
from gradsight.semantics.tensors.writing import set_requires_grad
from gradsight.trace.graph import SYMBOLIC, Cut, is_floating
from gradsight.trace.tri import Tri

declare_class(MODULE)
_HOOKS: Final = ("forward hooks",)
_PRE_HOOKS: Final = ("forward pre-hooks",)
_GLOBAL_HOOKS: Final = "global forward hooks"  # in the world
COMPILED: Final = "compiled"  # marks a module that `torch.compile` has wrapped
RENAMED: Final = "renamed"  # marks one whose wrapper changes the names of its parameters
WRAPPED: Final = "wrapped"  # marks one that a library may run with other kernels
AUTOCAST: Final = "autocast"  # marks one that it may run under autocast
_UNLISTED: Final = "it belongs to a part of the module that is not known"


@method(Instance, MODULE, "__init__")
def initialise(cx: Host, module: Instance, arguments: Arguments) -> Value:
    cx.heap.write(module, "training", TRUE)
    return NONE


@getter(Instance, MODULE, "training")
def _training(cx: Host, module: Instance) -> Value:
    return scalar(cx, Kind.BOOL)  # its constructor was not followed


def has_hooks(module: Instance) -> bool:
    return _HOOKS in module.slots or _PRE_HOOKS in module.slots


def _run_hooks(
    cx: Host, module: Instance, key: object, run: Callable[[Value, Value], Value], value: Value
) -> Value:
    if key not in module.slots:
        return value
    for hook in items_of(cx, present(module.slots[key])).values:
        changed = run(present(hook), value)
        value = value if is_none(changed) else changed
    return value


def run_wrapped(cx: Host, target: Value, arguments: Arguments) -> Value:
    """The flags are those of the plain call, but the node that the result has is the wrapper's."""
    began, output = cx.clock, cx.call(target, arguments)
    for value in reachable(cx, [output]):
        if type(value) is Tensor and value.node.at.time > began:
            value.node.grad_fn = None
    return output


@method(Instance, MODULE, "__call__")
def _call(cx: Host, module: Instance, arguments: Arguments) -> Value:
    add_marks(cx, module, "called")
    if _PRE_HOOKS in module.slots and not arguments.open:
        inputs = _run_hooks(
            cx,
            module,
            _PRE_HOOKS,
            lambda hook, held: invoke(cx, hook, module, held),
            Tuple(arguments.items()),
        )
        exact = type(inputs) is Tuple and inputs.items.exact
        arguments = arguments.with_positional(items_of(cx, inputs).values if exact else [inputs])
    forward = cx.load(module, "forward")
    arguments = arguments.with_positional([through_hook(cx, module, one) for one in arguments.positional])
    if AUTOCAST in module.marks:
        output = under(cx, Switch("autocast", cx.site, None), lambda: run_wrapped(cx, forward, arguments))
    elif WRAPPED in module.marks:
        output = run_wrapped(cx, forward, arguments)
    else:
        output = cx.call(forward, arguments)
    is_whole = type(output) is Tensor or SYMBOLIC in module.marks  # else its fields have nodes of their own
    node = provenance(cx, output) if is_whole and module.slots.get("training") == FALSE else None
    if node is not None and node.requires_grad:
        cx.log.add(Evaluated(cx.now(), node))
    if _GLOBAL_HOOKS in cx.world.slots:
        values = [output, present(cx.world.slots[_GLOBAL_HOOKS])]
        output = unfollowed_result(cx, "a hook on all modules", values)
    output = _run_hooks(
        cx,
        module,
        _HOOKS,
        lambda hook, held: invoke(cx, hook, module, Tuple(arguments.items()), held),
        output,
    )
    return through_hook(cx, module, output)


@function(*(f"torch.nn.modules.module.register_module_forward_{kind}" for kind in ("hook", "pre_hook")))
def _register_global_hook(cx: Host, arguments: Arguments) -> Value:
    hook = required(arguments, 0, "hook")
    havoc(cx, [hook], "a hook may change it")
    append_to_slot(cx, cx.world, _GLOBAL_HOOKS, hook)
    return unknown(cx, kind=Kind.PLAIN)


def _register_hook_method(name: str, key: tuple[str]) -> None:
    @method(Instance, MODULE, name)
    def register(cx: Host, module: Instance, arguments: Arguments) -> Value:
        if arguments.keywords:
            raise NotModelled
        append_to_slot(cx, module, key, required(arguments, 0, "hook"))
        return new_instance(cx, HANDLE, module=module, hook=required(arguments, 0, "hook"))


HANDLE: Final = declare_class("torch.utils.hooks.RemovableHandle")


@method(Instance, HANDLE, "remove", "__exit__")
def _remove_hook(cx: Host, handle: Instance, arguments: Arguments) -> Value:
    module = handle.slots["module"]
    for key in (_HOOKS, _PRE_HOOKS):
        if key in module.slots:
            hooks = items_of(cx, present(module.slots[key])).values
            kept = (hook for hook in hooks if present(hook) is not handle.slots["hook"])
            cx.heap.write(module, key, Tuple(Items.of(kept)))
    return NONE


_register_hook_method("register_forward_hook", _HOOKS)
_register_hook_method("register_forward_pre_hook", _PRE_HOOKS)


@method(Instance, MODULE, "register_backward_hook")
def _register_backward_hook(cx: Host, module: Instance, arguments: Arguments) -> Value:
    append_to_slot(cx, cx.world, MODULE_HOOKS, Tuple.of(required(arguments, 0, "hook"), module))
    return unknown(cx, kind=Kind.PLAIN)


def _note_borrowed(cx: Host, listing: Listing[T]) -> None:
    """Flags may be set on layers that were taken out of another model, as in `Sequential(resnet.layer4)`."""
    for whole in listing.borrowed_from:
        for value in reachable(cx, [whole]):
            if type(value) is Tensor and value.is_group:
                havoc_flag(cx, value, "some of its layers are also part of another module")
    for member in listing.names:
        holder = member.holder if isinstance(member, Tensor) and member.is_group else None
        if holder is not None and BORROWED in holder.slots:
            havoc(cx, [holder.slots[BORROWED]], "its parameters may be reached through another module")


def listed_items(
    cx: Host,
    owner: Instance,
    listing: Listing[T],
    named: bool,
    of_tensors: bool,
    recurse: bool = True,
    patterns: Mapping[Value, NamePattern] | None = None,
) -> Items:
    def entry(name: str | None, value: Value) -> Value:
        pattern = (patterns or {}).get(value)
        known = name_like(cx, pattern) if name is None or pattern is not None else Const(name)
        return Tuple.of(known, value) if named else value

    values = []
    for member, name in listing.names.items():
        doubtful = isinstance(member, Tensor) and (
            (member.is_parameter is None and of_tensors) or (member.is_group and not recurse)
        )
        values.append(PossiblyUnbound(entry(name, member)) if doubtful else entry(name, member))
    if of_tensors and recurse:
        values += [PossiblyUnbound(entry(None, tensor)) for tensor in scattered_around(listing.names)]
    has_group = any(isinstance(member, Tensor) and member.is_group for member in listing.names)
    if not listing.complete and not has_group:
        other = unknown(cx, _UNLISTED)
        if of_tensors:
            as_tensor(cx, other).is_group = True
        else:
            other.inside, other.slots[IS_MODULE] = owner, TRUE
        values.append(PossiblyUnbound(entry(None, other)))
    closed = listing.complete and listing.exact
    return Items(tuple(values), closed, len(values) if closed else 0)


def _is_renamed(module: Instance) -> bool:
    """`torch.compile` puts `_orig_mod.` before the names. Its wrapper and the module are one value here."""
    return any(member.marks & {COMPILED, RENAMED} for member in modules(module).names)


getter(Instance, MODULE, "_orig_mod")(lambda cx, module: module)


def _all_names(
    root: Instance, listing: Listing[T], patterns: Mapping[Value, NamePattern], items: Items
) -> tuple[str, ...]:
    """Empty unless each parameter has a name or a pattern, and there is no other."""
    names = [str(patterns[one]) if one in patterns else name for one, name in listing.names.items()]
    parts = modules(root).names if patterns else ()
    is_whole = all(not one.escaped and (GROUP in one.slots or children(one).complete) for one in parts)
    is_exact = items.exact or (
        bool(patterns) and is_whole and listing.exact and len(items.values) == len(names)
    )
    return tuple(filter(None, names)) if is_exact and all(names) else ()


def _register_listing(name: str, find: Callable[[Instance, bool], Listing[T]], of_tensors: bool) -> None:
    for spelling, named in ((name, False), (f"named_{name}", True)):

        def listing(cx: Host, module: Instance, arguments: Arguments, named: bool = named) -> Value:
            recurse = flag(cx, arguments, int(named), "recurse", True) is not False
            found, patterns = find(module, recurse), {}
            _note_borrowed(cx, found)
            if named and (arguments.positional or "prefix" in arguments.keywords or _is_renamed(module)):
                found.names = dict.fromkeys(found.names)
            elif named and of_tensors:
                patterns = name_patterns(module, (one for one in found.names if isinstance(one, Tensor)))
            items = listed_items(cx, module, found, named, of_tensors, recurse, patterns)
            if named and of_tensors and (names := _all_names(module, found, patterns, items)):
                cx.log.add(NamesListed(cx.now(), names))
            return iterator_over(cx, items, name)

        method(Instance, MODULE, spelling)(listing)


_register_listing("parameters", lambda module, recurse: tensors(module, recurse=recurse), True)
_register_listing("buffers", lambda module, recurse: tensors(module, False, True, recurse), True)
_register_listing("modules", lambda module, _: modules(module), False)
_register_listing("children", lambda module, _: children(module), False)


@getter(Instance, MODULE, "_modules", "_parameters", "_buffers")
def internal_table(cx: Host, module: Instance) -> Value:
    add_marks(cx, module, INCOMPLETE)
    part = unknown(cx, "it is reached through the module's internal tables")
    part.inside = module
    havoc(cx, [module], part.reason)
    return part


@method(Instance, MODULE, "register_parameter", "add_module", "register_module")
def register_member(cx: Host, module: Instance, arguments: Arguments) -> Value:
    value = arguments.get(1, "param") or required(arguments, 1, "module")
    store_named(cx, module, required(arguments, 0, "name"), value)
    return NONE


def store_named(cx: Host, owner: Value, name: Value, value: Value) -> None:
    if (known := as_str(name)) is not None:
        cx.store(owner, known, value)
        return
    if type(owner) is Instance:
        add_marks(cx, owner, INCOMPLETE)
    note_new_part(cx, owner.inside if type(owner) is Unknown else owner, value)
    havoc(cx, [value], "it was stored under a name that is not known")


@method(Instance, MODULE, "register_buffer")
def _register_buffer(cx: Host, module: Instance, arguments: Arguments) -> Value:
    name, value = required(arguments, 0, "name"), required(arguments, 1, "tensor")
    if (known := as_str(name)) is not None:
        cx.heap.write(module, buffer_key(known), TRUE)
    store_named(cx, module, name, value)
    return NONE


def _set_training(cx: Host, module: Instance, mode: Value) -> Value:
    for member in children(module).names:
        if member.cls.site is None:
            _set_training(cx, member, mode)
        else:
            invoke_method(cx, member, "train", mode)
    cx.heap.write(module, "training", mode)
    if mode != TRUE:
        add_marks(cx, module, "eval")
    return module


@method(Instance, MODULE, "train")
def _train(cx: Host, module: Instance, arguments: Arguments) -> Value:
    if "switching" in module.marks:  # modules may hold each other
        return module
    add_marks(cx, module, "switching")
    try:
        return _set_training(cx, module, arguments.get(0, "mode") or TRUE)
    finally:
        cx.heap.annotate(module, "marks", module.marks - {"switching"})


@method(Instance, MODULE, "eval")
def _eval(cx: Host, module: Instance, arguments: Arguments) -> Value:
    invoke_method(cx, module, "train", FALSE)
    return module


@method(Instance, MODULE, "requires_grad_")
def _requires_grad_(cx: Host, module: Instance, arguments: Arguments) -> Value:
    wanted: Tri = flag(cx, arguments, 0, "requires_grad", True)
    listing = tensors(module)
    for parameter in listing.names:
        set_requires_grad(cx, parameter, wanted, "module", parameter.is_parameter is True)
    for parameter in scattered_around(listing.names):
        set_requires_grad(cx, parameter, wanted, "module", certain=False)
    _note_borrowed(cx, listing)
    return module


@method(Instance, MODULE, "apply")
def _apply(cx: Host, module: Instance, arguments: Arguments) -> Value:
    action, listing = required(arguments, 0, "fn"), modules(module)
    for member in reversed(listing.names):
        invoke(cx, action, member)
    if not listing.complete:
        other = unknown(cx, _UNLISTED)
        other.inside = module
        perhaps(cx, None, lambda: invoke(cx, action, other))
    return module


def move(cx: Host, module: Instance, to: Destination) -> Value:
    """Unlike `Tensor.to`, this keeps the parameters and changes them in place."""
    if to.sets_dtype:
        cx.log.add(ModuleCast(cx.now(), module))
    for tensor in tensors(module, buffers=True).names:
        meta = to.meta(tensor.meta)
        if as_str(to.device) == "meta":  # that move replaces the parameters after all
            mark_escaped(cx, tensor)
        if to.sets_dtype is None or is_floating(tensor.meta.dtype) is False:
            keeps = is_floating(tensor.meta.dtype) is False or to.sets_device
            meta = meta._replace(dtype=tensor.meta.dtype if keeps else meta.dtype)
        elif meta.dtype is None and is_floating(tensor.meta.dtype):
            meta = meta._replace(dtype="floating")
        set_meta(cx, tensor, meta)
    return module


method(Instance, MODULE, "to", "to_empty")(
    lambda cx, module, args: move(cx, module, destination_of(cx, args))
)
method(Instance, MODULE, "type")(
    lambda cx, module, arguments: move(cx, module, legacy_type(arguments.get(0)) or Destination(True))
)
for _name in ("float", "double", "half", "bfloat16", "cpu", "cuda"):
    method(Instance, MODULE, _name)(lambda cx, module, _, to=FIXED_DESTINATIONS[_name]: move(cx, module, to))  # type: ignore[misc]
method(Instance, MODULE, "share_memory")(lambda cx, module, _: module)
method(Instance, MODULE, "extra_repr", "__repr__", "_get_name")(lambda cx, module, _: scalar(cx, Kind.STR))


@method(Instance, MODULE, "compile")
def _compile(cx: Host, module: Instance, arguments: Arguments) -> Value:
    add_marks(cx, module, WRAPPED)
    return NONE


@method(Instance, MODULE, "state_dict")
def _state_dict(cx: Host, module: Instance, arguments: Arguments) -> Value:
    keeps = flag(cx, arguments, None, "keep_vars", False)
    if keeps is None or arguments.positional or not arguments.keywords.keys() <= {"keep_vars"}:
        raise NotModelled
    listing, state = tensors(module, buffers=True), Dict(cx.heap.epoch)
    for tensor, name in listing.names.items():
        value = tensor if keeps else detached(cx, tensor, "torch.nn.Module.state_dict", Cut.DETACH, True)
        key = REST if name is None else name
        state.slots[key] = Joiner(cx).values(state.slots.get(key, value), value) if keeps else value
    if not (listing.complete and listing.exact) and not keeps:
        state.slots[REST] = unknown(cx, "it comes from a `state_dict()`", Kind.BATCH)
    return state


@method(Instance, MODULE, "load_state_dict")
def _load_state_dict(cx: Host, module: Instance, arguments: Arguments) -> Value:
    for member in modules(module).names:
        add_marks(cx, member, "loaded")
    if flag(cx, arguments, 2, "assign", False) is not False:
        havoc(cx, [module], "`load_state_dict(assign=True)` replaces parameters")
    return unknown(cx, kind=Kind.PLAIN)


@method(Instance, MODULE, "get_submodule", "get_parameter", "get_buffer")
def _get_member(cx: Host, module: Instance, arguments: Arguments) -> Value:
    path = as_str(required(arguments, 0, "target"))
    if path is None:
        raise NotModelled
    member: Value = module
    for name in filter(None, path.split(".")):
        member = (
            cx.subscript(member, Const(int(name)))
            if name.isdigit() and is_module(member)
            else cx.load(member, name)
        )
    return member
