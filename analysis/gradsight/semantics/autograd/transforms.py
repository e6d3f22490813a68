"""Functions that run other functions: `checkpoint` and the `torch.func` transforms."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce

from gradsight.domain.events import Checkpointed, InferenceUse, Recomputed
from gradsight.domain.graph import Node
from gradsight.domain.heap import ABSENT
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import Dict, Instance, Kind, Tuple, Value, Wrapper, present
from gradsight.semantics.autograd.modes import with_grad
from gradsight.semantics.escapes import havoc_contents, mark_outliving, pure_result
from gradsight.semantics.host import Arguments, Host, PathEnded, as_int, flag, invoke, mode_of, unknown
from gradsight.semantics.nn.registration import modules
from gradsight.semantics.plain_calls import is_callback
from gradsight.semantics.registry import FUNCTIONS, NotModelled, function, required
from gradsight.semantics.sequences import items_of
from gradsight.semantics.tensors.state import (
    cut_node,
    may_be_tensor,
    node_of,
    provenance,
    tensor_of,
    undecided_node,
)
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.tri import any_of

_CHECKPOINT = "torch.utils.checkpoint.checkpoint"
_GRAD = "torch.func.grad"
CHECKPOINT_OPTIONS = (
    *("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check"),
    *("debug", "early_stop", "respect_saved_tensors_hooks"),
)


def _reentrant_output(cx: Host, value: Value, tracked: bool) -> Value:
    if type(value) is Tuple:
        values = tuple(_reentrant_output(cx, present(item), tracked) for item in value.items.values)
        return Tuple(value.items._replace(values=values))
    if type(value) is not Tensor or (inner := node_of(cx, value)).requires_grad is False:
        return value
    if tracked:
        node = Node(cx.heap.epoch, Origin.OPERATION, _CHECKPOINT, cx.now(), True, False, (inner,), (None,))
        node.grad_fn, node.frees = "CheckpointFunctionBackward", True
    else:
        node = cut_node(cx, _CHECKPOINT, Cut.CHECKPOINT, (inner,))
        if inner.requires_grad:
            cx.log.add(Checkpointed(node.at, node))
    return Tensor(cx.heap.epoch, node, value.meta)


def _reentrant(cx: Host, target: Value, inputs: Arguments) -> Value:
    tensors = [tensor_of(cx, value) for value in inputs.items().values if may_be_tensor(present(value))]
    tracked = any_of(node_of(cx, tensor).requires_grad if tensor else None for tensor in tensors)
    if not mode_of(cx).records:
        return cx.call(target, inputs)
    # It runs twice: without gradients now, and with them during backward.
    before = cx.heap.snapshot()
    with suppress(PathEnded):
        with_grad(cx, False, "checkpoint", lambda: cx.call(target, inputs))
    cx.heap.restore(before)
    misuses = len(cx.log.of(InferenceUse))
    result = cx.call(target, inputs)
    if not tracked:  # there may be no second run
        del cx.log.of(InferenceUse)[misuses:]
    if tracked is None or inputs.open:
        return pure_result(cx, "it depends on whether an input of `checkpoint` requires grad", [result])
    output = _reentrant_output(cx, result, tracked)
    made = output.items.values if type(output) is Tuple else (output,)
    nodes = tuple(one.node for one in made if type(one) is Tensor and one.node.label == _CHECKPOINT)
    if tracked and nodes:
        cx.log.add(Recomputed(cx.now(), tuple(node_of(cx, tensor) for tensor in tensors if tensor), nodes))
    return output


@function(_CHECKPOINT)
def _checkpoint(cx: Host, arguments: Arguments) -> Value:
    target = required(arguments, 0, "function")
    inputs = arguments.after(1).without(*CHECKPOINT_OPTIONS)
    reentrant = flag(cx, arguments, None, "use_reentrant", True)
    if reentrant:
        return _reentrant(cx, target, inputs)
    result = cx.call(target, inputs)
    if reentrant is None:
        return pure_result(cx, "it depends on `use_reentrant`", [result])
    return result


@function("torch.utils.checkpoint.checkpoint_sequential")
def _checkpoint_sequential(cx: Host, arguments: Arguments) -> Value:
    stages, segments = items_of(cx, required(arguments, 0, "functions")), as_int(arguments.get(1, "segments"))
    reentrant, value = flag(cx, arguments, 3, "use_reentrant", True), required(arguments, 2, "input")

    def chain(part: Sequence[Value]) -> Value:
        def run(cx: Host, inputs: Arguments) -> Value:
            return reduce(lambda held, stage: invoke(cx, present(stage), held), part, required(inputs, 0))

        return Wrapper(run, tuple(part))

    start = 0
    if reentrant is not False:
        if not (reentrant and segments and stages.exact):
            raise NotModelled
        size = len(stages.values) // segments
        for _ in range(segments - 1):  # the last segment runs as it is
            value = _reentrant(cx, chain(stages.values[start : start + size]), Arguments([value]))
            start += size
    return invoke(cx, chain(stages.values[start:]), value)


def _note_run(cx: Host, name: str, values: list[Value]) -> None:
    """The function runs out of sight, and may fill the lists that it captures."""
    mark_outliving(cx, values)
    for value in filter(is_callback, values):
        havoc_contents(cx, value, f"`{name}` is not followed into its function")


def _transformed_result(cx: Host, name: str, values: list[Value]) -> Value:
    _note_run(cx, name, values)
    if mode_of(cx).records is False:
        return unknown(cx, f"`{name}` ran with gradients off", Kind.BATCH)
    return pure_result(cx, f"`{name}` is not followed into its function", values)


def _register_transform(name: str) -> None:
    def transform(cx: Host, arguments: Arguments) -> Value:
        target = required(arguments, 0, "func")

        def run(cx: Host, inner: Arguments) -> Value:
            return _transformed_result(cx, name, [target, *inner.values()])

        return Wrapper(run, (target,), binds=False)

    FUNCTIONS[name] = transform


def _register_evaluation(name: str) -> None:
    FUNCTIONS[name] = lambda cx, arguments: _transformed_result(cx, name, arguments.values())


def _traced_copy(cx: Host, value: Value, reason: str, sources: list[Node]) -> Value | None:
    """A tensor or a dict of tensors like this one, which may depend on it and on the sources."""
    if type(value) is Tensor:
        node = undecided_node(cx, reason, [node_of(cx, value), *sources])
        return Tensor(cx.heap.epoch, node, value.meta._replace(contiguous=None))
    if type(value) is Dict and all(type(k) is str and type(v) is Tensor for k, v in value.slots.items()):
        twin = Dict(cx.heap.epoch)
        twin.slots.update({key: _traced_copy(cx, held, reason, sources) for key, held in value.slots.items()})
        return twin
    return None


@function(_GRAD)
def _func_grad(cx: Host, arguments: Arguments) -> Value:
    """Follows the function to learn what its gradient depends on. Inside, flags are the transform's own."""
    target = required(arguments, 0, "func")

    def run(cx: Host, inner: Arguments) -> Value:
        outside = provenance(cx, pure_result(cx, _GRAD, [target, *inner.values()]))
        is_tracked = mode_of(cx).records and outside and outside.requires_grad is not False
        is_plain = is_tracked and len(arguments.values()) == 1 and inner.positional
        point = _traced_copy(cx, inner.positional[0], f"`{_GRAD}` wraps it", []) if is_plain else None
        if point is None:
            return _transformed_result(cx, _GRAD, [target, *inner.values()])
        wrapped = inner.with_positional([point, *inner.positional[1:]])
        output = with_grad(cx, None, _GRAD, lambda: cx.call(target, wrapped))
        sources = [node_of(cx, tensor)] if (tensor := tensor_of(cx, output)) else []
        gradient = _traced_copy(cx, point, f"it is a gradient from `{_GRAD}`", sources) if sources else None
        return gradient or _transformed_result(cx, _GRAD, [target, *inner.values()])

    return Wrapper(run, (target,), binds=False)


for _stem in ("grad_and_value", "vmap", "jacrev", "jacfwd", "hessian"):
    _register_transform(f"torch.func.{_stem}")
_register_transform("torch.vmap")
_register_evaluation("torch.func.jvp")


@function("torch.func.stack_module_state")
def _stack_module_state(cx: Host, arguments: Arguments) -> Value:
    """It makes new leaves, whatever the mode is."""
    mark_outliving(cx, arguments.values())
    return unknown(cx, "`torch.func.stack_module_state` is not followed")


def _functional(cx: Host, label: str, arguments: Arguments) -> Value:
    if len(arguments.positional) <= 2 and flag(cx, arguments, None, "create_graph", False) is False:
        _note_run(cx, "torch.autograd.functional", arguments.values())
        tracked = provenance(cx, pure_result(cx, label, arguments.values())) if mode_of(cx).records else None
        cut = cut_node(cx, label, Cut.GRADIENT, tracked.inputs) if tracked and tracked.inputs else None
        return unknown(cx, "`torch.autograd.functional` without `create_graph`", Kind.BATCH, cut)
    return _transformed_result(cx, "torch.autograd.functional", arguments.values())


def _register_functional(name: str) -> None:
    FUNCTIONS[name] = lambda cx, arguments: _functional(cx, name, arguments)


for _stem in ("jacobian", "hessian", "vjp", "jvp", "vhp", "hvp"):
    _register_functional(f"torch.autograd.functional.{_stem}")


@function("torch.func.functional_call", "torch.nn.utils.stateless.functional_call")
def _functional_call(cx: Host, arguments: Arguments) -> Value:
    """Runs the module with some of its tensors swapped for others."""
    module, table, inputs = required(arguments, 0, "module"), arguments.get(1), arguments.get(2, "args")
    places: dict[tuple[Instance | None, str], Value] = {}
    if (
        type(module) is Instance
        and type(table) is Dict
        and inputs is not None
        and len(arguments.values()) == 3
    ):
        owners = {name: member for member, name in modules(module).names.items()}
        for key, value in table.slots.items():
            prefix, _, name = key.rpartition(".") if type(key) is str else (None, "", "")
            places[owners.get(prefix) if prefix is not None else None, name] = present(value)
    if not places or inputs is None or any(owner is None for owner, _ in places):
        return _transformed_result(cx, "torch.func.functional_call", arguments.values())
    swapped = [
        (owner, name, owner.slots.get(name, ABSENT), new) for (owner, name), new in places.items() if owner
    ]
    for owner, name, _, new in swapped:
        cx.heap.write(owner, name, new)
    try:
        return invoke(cx, module, *(inputs.items.values if type(inputs) is Tuple else [inputs]))
    finally:
        for owner, name, old, _ in swapped:
            cx.heap.write(owner, name, old)
