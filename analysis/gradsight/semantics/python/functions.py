"""Decorators and function wrappers of the standard library, and simple context managers."""

from __future__ import annotations

from typing import Final, cast

from gradsight.domain.values import (
    NONE,
    Const,
    Descriptor,
    Dict,
    Instance,
    Iterator,
    Tuple,
    Value,
    Wrapper,
    external,
    present,
)
from gradsight.semantics.autograd.gradients import append_to_slot
from gradsight.semantics.host import Arguments, Host, given, invoke_method
from gradsight.semantics.registry import FUNCTIONS, declare_class, function, method, new_instance, required
from gradsight.semantics.sequences import items_of

_UNCHANGED: Final = "gradsight.unchanged"
GENERATED_MANAGER: Final = declare_class("contextlib._GeneratorContextManager")
SUPPRESS: Final = declare_class("contextlib.suppress")
_NULL: Final = declare_class("contextlib.nullcontext")
_STACK: Final = declare_class("contextlib.ExitStack")


@function(
    _UNCHANGED,
    *"abc.abstractmethod typing.final typing.overload typing.override typing.no_type_check".split(),
    *"functools.update_wrapper functools.cache functools.total_ordering".split(),
    *"torch.jit.export torch.jit.unused torch.jit.ignore torch.jit.script_method torch.fx.wrap".split(),
    *"torch.jit.interface torch.compiler.disable torch._dynamo.disable functools.lru_cache".split(),
    *"torch.autograd.function.once_differentiable torch.amp.custom_fwd torch.amp.custom_bwd".split(),
    *"torch.cuda.amp.custom_fwd torch.cuda.amp.custom_bwd torch.jit.script_if_tracing".split(),
)
def _unchanged(cx: Host, arguments: Arguments) -> Value:
    target = arguments.get(0)
    is_option = target is None or isinstance(target, Const)
    return external(_UNCHANGED) if is_option or target is None else target


function("functools.wraps", "typing.deprecated")(lambda *_: external(_UNCHANGED))
function("typing.cast", "torch.jit.annotate")(lambda cx, arguments: required(arguments, 1))

_MOST_MERGED: Final = 16  # each level of a long chain would repeat the arguments of all before it


@function("functools.partial")
def _partial(cx: Host, arguments: Arguments) -> Value:
    target, fixed = required(arguments, 0), arguments.after(1)

    def run(cx: Host, later: Arguments) -> Value:
        merged = later.with_positional([*fixed.positional, *later.positional])
        merged.keywords = {**fixed.keywords, **later.keywords}
        merged.more_keywords |= fixed.more_keywords
        if fixed.more_positional is not None:
            merged.positional, merged.more_positional = (
                fixed.positional,
                fixed.more_positional.plus(later.items()),
            )
        return cx.call(target, merged)

    wrapper = Wrapper(run, (target, *fixed.values()), binds=False)
    if not fixed.open and type(target) is not Wrapper:
        keywords = Dict(cx.heap.epoch)
        keywords.slots.update(fixed.keywords)
        wrapper.attributes = {"func": target, "args": Tuple(fixed.items()), "keywords": keywords}
    elif not fixed.open and type(target) is Wrapper and "func" in target.attributes:
        inner = target.attributes  # Python merges a partial of a partial
        earlier = [inner["func"], *items_of(cx, inner["args"]).values, *fixed.positional]
        if len(earlier) <= _MOST_MERGED:
            return _partial(cx, Arguments(earlier, {**cast(Dict, inner["keywords"]).slots, **fixed.keywords}))
    return wrapper


def _register_descriptor(name: str, kind: str) -> None:
    FUNCTIONS[name] = lambda cx, args: Descriptor(kind, required(args, 0, "fget"), given(args.get(1, "fset")))


for _name in ("property", "staticmethod", "classmethod"):
    _register_descriptor(_name, _name)
_register_descriptor("functools.cached_property", "cached_property")


@method(Descriptor, "property", "setter")
def _setter(cx: Host, descriptor: Descriptor, arguments: Arguments) -> Value:
    return Descriptor(descriptor.kind, descriptor.function, required(arguments, 0))


method(Descriptor, "property", "deleter")(lambda cx, descriptor, _: descriptor)


@function("contextlib.contextmanager")
def _contextmanager(cx: Host, arguments: Arguments) -> Value:
    target = required(arguments, 0)

    def run(cx: Host, inner: Arguments) -> Value:
        generator = cx.call(target, inner)
        return (
            new_instance(cx, GENERATED_MANAGER, gen=generator) if type(generator) is Iterator else generator
        )

    return Wrapper(run, (target,))


method(Instance, _NULL, "__init__")(
    lambda cx, null, args: null.slots.setdefault("enter_result", args.get(0) or NONE)
)
method(Instance, _NULL, "__enter__")(lambda cx, null, _: cx.load(null, "enter_result"))
method(Instance, _NULL, "__exit__")(lambda *_: NONE)
method(Instance, SUPPRESS, "__init__", "__enter__", "__exit__")(lambda *_: NONE)
method(Instance, _STACK, "__enter__")(lambda cx, stack, _: stack)


@method(Instance, _STACK, "enter_context")
def _enter_context(cx: Host, stack: Instance, arguments: Arguments) -> Value:
    manager = required(arguments, 0)
    append_to_slot(cx, stack, "managers", manager)
    return invoke_method(cx, manager, "__enter__")


@method(Instance, _STACK, "__exit__", "close")
def _close(cx: Host, stack: Instance, arguments: Arguments) -> Value:
    if "managers" in stack.slots:
        for manager in reversed(items_of(cx, present(stack.slots["managers"])).values):
            invoke_method(cx, present(manager), "__exit__", NONE, NONE, NONE)
    return NONE
