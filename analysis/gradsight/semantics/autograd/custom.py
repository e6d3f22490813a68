"""Custom autograd Functions."""

from __future__ import annotations

from contextlib import suppress
from typing import Final

from gradsight.domain.events import FunctionApplied, NumberSaved
from gradsight.domain.graph import Node
from gradsight.domain.joins import kind_of
from gradsight.domain.points import Site
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    NONE,
    SCALAR_KINDS,
    Class,
    Const,
    Function,
    Instance,
    Items,
    Kind,
    Tuple,
    Unknown,
    Value,
    options_of,
    present,
)
from gradsight.semantics.autograd.modes import with_grad
from gradsight.semantics.host import Arguments, Host, PathEnded, boolean, invoke, is_none, mode_of, unknown
from gradsight.semantics.registry import FUNCTION, NotModelled, declare_class, method, new_instance
from gradsight.semantics.tensors.state import (
    created,
    leaf_if_untracked,
    may_be_tensor,
    node_of,
    set_node,
    tensor_of,
)
from gradsight.trace.graph import Cut, Origin, is_floating
from gradsight.trace.tri import Tri, agreed, any_of, both

declare_class(FUNCTION)
CONTEXT: Final = declare_class("torch.autograd.function.FunctionCtx", is_open=True)
_UNDIFFERENTIABLE: Final = ("non differentiable",)
_DIRTY: Final = ("dirty",)


@method(Instance, CONTEXT, "save_for_backward")
def _save_for_backward(cx: Host, context: Instance, arguments: Arguments) -> Value:
    if any(kind_of(value) in SCALAR_KINDS for value in arguments.positional):
        cx.log.add(NumberSaved(cx.now()))
    for name in ("saved_tensors", "saved_variables"):
        cx.heap.write(context, name, Tuple(arguments.items()))
    return NONE


def _register_mark(name: str, key: tuple[str]) -> None:
    @method(Instance, CONTEXT, name)
    def mark(cx: Host, context: Instance, arguments: Arguments) -> Value:
        cx.heap.write(context, key, Tuple(arguments.items()))
        return NONE


_register_mark("mark_non_differentiable", _UNDIFFERENTIABLE)
_register_mark("mark_dirty", _DIRTY)


def _marked(context: Instance, key: object) -> tuple[Value, ...]:
    held = present(context.slots.get(key, NONE))
    return held.items.values if type(held) is Tuple else ()


def definition(cls: Class, name: str) -> Site | None:
    for ancestor in cls.mro:
        if isinstance(ancestor, Class):
            for function in ancestor.methods:
                if function.name.rpartition(".")[2] == name:
                    return function.site
    return None


def _forward(cx: Host, cls: Class, context: Instance, inputs: list[Value]) -> Value:
    forward = cx.load(cls, "forward")
    if definition(cls, "setup_context") is None:
        return invoke(cx, forward, context, *inputs)
    output = invoke(cx, forward, *inputs)
    invoke(cx, cx.load(cls, "setup_context"), context, Tuple.of(*inputs), output)
    return output


def _returned_gradients(cx: Host, cls: Class, context: Instance, outputs: Items) -> tuple[Tri, ...] | None:
    """Runs `backward` aside, to see what it returns."""
    grads = [
        created(cx, "a gradient passed to `backward`", value.meta)
        if type(value) is Tensor
        else unknown(cx, "a gradient passed to `backward`", Kind.BATCH)
        for value in outputs.values
    ]
    before, result = cx.heap.snapshot(), None
    with suppress(PathEnded):
        result = with_grad(
            cx, False, "backward", lambda: invoke(cx, cx.load(cls, "backward"), context, *grads)
        )
    cx.heap.restore(before)
    if type(result) is Tensor or isinstance(result, Const):
        result = Tuple.of(result)
    if type(result) is not Tuple or not result.items.exact:
        return None
    return tuple(
        agreed(None if type(option) is Unknown else is_none(option) for option in options_of(value))
        for value in result.items.values
    )


def _output(cx: Host, step: Node, context: Instance, value: Value, name: str) -> Value:
    inner = tensor_of(cx, value) if may_be_tensor(value) else None
    if inner is None or any(value is other for other in _marked(context, _UNDIFFERENTIABLE)):
        return value
    floating = is_floating(inner.meta.dtype)
    tracked = both(step.requires_grad, floating is not False)
    inputs, live = ((step,), (tracked,)) if tracked is not False else (step.inputs, None)
    leaf = leaf_if_untracked(tracked)
    node = Node(cx.heap.epoch, Origin.OPERATION, step.label, cx.now(), tracked, leaf, inputs, live)
    node.grad_fn = f"{name}Backward" if tracked else None
    if tracked is False and any(source.requires_grad is not False for source in inputs):
        node.cut = Cut.DISCRETE if floating is False else Cut.MODE
    if any(value is other for other in _marked(context, _DIRTY)):
        if tracked is not False:
            set_node(cx, inner, node)
        return inner
    return Tensor(cx.heap.epoch, node, inner.meta)


@method(Class, FUNCTION, "apply")
def _apply(cx: Host, cls: Class, arguments: Arguments) -> Value:
    if arguments.open or arguments.keywords or definition(cls, "forward") is None:
        raise NotModelled
    inputs, records = arguments.positional, mode_of(cx).records
    tensors = [tensor_of(cx, value) if may_be_tensor(value) else None for value in inputs]
    flags = tuple(both(node_of(cx, tensor).requires_grad, records) if tensor else False for tensor in tensors)
    nodes = tuple(tensor.node for tensor in tensors if tensor)
    context = new_instance(cx, CONTEXT, needs_input_grad=Tuple.of(*(boolean(cx, flag) for flag in flags)))
    result = with_grad(cx, False, "Function.forward", lambda: _forward(cx, cls, context, inputs))
    outputs = result.items if type(result) is Tuple else Items.of([result])
    tracked, backward = any_of(flags), definition(cls, "backward")
    returned = None
    if backward is not None and tracked is not False and outputs.exact:
        returned = _returned_gradients(cx, cls, context, outputs)
    wide = type(result) is Tensor and result.meta.scalar is False
    cx.log.add(FunctionApplied(cx.now(), cls, len(inputs), flags, backward, returned, wide_output=wide))
    live = []
    for index, tensor in enumerate(tensors):
        if tensor is not None:
            dropped = returned[index] if returned is not None and index < len(returned) else None
            live.append(both(flags[index], True if dropped is False else None))
    leaf = leaf_if_untracked(tracked)
    step = Node(
        cx.heap.epoch, Origin.OPERATION, f"{cls.name}.apply", cx.now(), tracked, leaf, nodes, tuple(live)
    )
    step.frees = None  # only if its `backward` reads what was saved
    values = tuple(_output(cx, step, context, present(value), cls.name) for value in outputs.values)
    return Tuple(outputs._replace(values=values)) if type(result) is Tuple else values[0]


@method(Instance, FUNCTION, "__call__")
def _call_instance(cx: Host, instance: Instance, arguments: Arguments) -> Value:
    cx.log.add(FunctionApplied(cx.now(), instance.cls, 0, (), None, None, as_instance=True))
    raise NotModelled


def note_direct_call(cx: Host, function: Function) -> None:
    """`forward` is called by the program, where `apply` would call it with gradients off."""
    if function.name.endswith(".forward") and function.owner is not None and mode_of(cx).records:
        backward = definition(function.owner, "backward")
        cx.log.add(FunctionApplied(cx.now(), function.owner, 0, (), backward, None, bypassed=True))
