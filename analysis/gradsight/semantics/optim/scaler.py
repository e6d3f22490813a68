"""`GradScaler`."""

from __future__ import annotations

import ast
from functools import partial
from typing import Final

from gradsight.domain.events import ScalerCall
from gradsight.domain.graph import Node
from gradsight.domain.heap import ABSENT
from gradsight.domain.points import TimeRange
from gradsight.domain.tensors import Grad, Tensor
from gradsight.domain.values import NONE, Instance, Kind, Unknown, Value, options_of
from gradsight.semantics.host import (
    UNLISTED,
    Arguments,
    Host,
    add_marks,
    boolean,
    flag,
    invoke_method,
    mode_of,
    unknown,
)
from gradsight.semantics.optim.optimizers import (
    FUSED,
    as_optimizer,
    held_by,
    is_optimizer,
    take_step,
    with_unlisted,
)
from gradsight.semantics.registry import OPTIMIZER, NotModelled, declare_class, method, new_instance, required
from gradsight.semantics.tensors.state import grad_of, leaf_if_untracked, node_of, tensor_of, update_grads
from gradsight.trace.graph import Origin
from gradsight.trace.labels import SCALE
from gradsight.trace.tri import Tri, both

SCALER: Final = declare_class("torch.amp.GradScaler")
_AS_SCALER: Final = ("as a scaler",)
_ENABLED: Final = ("enabled",)


def _enabled(scaler: Instance) -> Tri:
    enabled: Tri = scaler.slots.get(_ENABLED)
    return enabled


@method(Instance, SCALER, "__init__")
def _construct(cx: Host, scaler: Instance, arguments: Arguments) -> Value:
    scaler.slots[_ENABLED] = (
        flag(cx, arguments, 5, "enabled", True) if len(arguments.positional) != 5 else None
    )
    return NONE


@method(Instance, SCALER, "scale")
def _scale(cx: Host, scaler: Instance, arguments: Arguments) -> Value:
    loss = tensor_of(cx, required(arguments, 0, "outputs"))
    if loss is None:
        raise NotModelled
    if _enabled(scaler) is False:
        return loss
    add_marks(cx, scaler, "scaled")
    source = node_of(cx, loss)
    tracked = both(source.requires_grad, mode_of(cx).records)
    leaf = leaf_if_untracked(tracked)
    node = Node(cx.heap.epoch, Origin.OPERATION, SCALE, cx.now(), tracked, leaf, (source,), (tracked,))
    node.constants = (True,)  # a scaler that may be switched off is judged as if it were on
    return Tensor(cx.heap.epoch, node, loss.meta)


def _refused(cx: Host, scaler: Instance, optimizer: Value, name: str) -> tuple[Tensor, ...]:
    """The parameters with float16 gradients. Programs replace `_unscale_grads_` in order to allow those."""
    if not _enabled(scaler) or scaler.escaped or "_unscale_grads_" in scaler.slots:
        return ()
    if type(optimizer) is not Instance or (name == "step" and FUSED in optimizer.marks):
        return ()
    held = (tensor for tensor, is_held in held_by(cx, optimizer)[0].items() if is_held)
    return tuple(tensor for tensor in held if tensor.meta.dtype == "float16" and grad_of(cx, tensor).present)


def _record(cx: Host, scaler: Instance, optimizer: Value, name: str) -> None:
    if _enabled(scaler) is False:
        return
    unscaled, stepped = (scaler.slots.get((stage, optimizer)) for stage in ("unscale_", "step"))
    cx.log.add(
        ScalerCall(
            cx.now(),
            name,
            unscaled,
            stepped,
            scaler.slots.get(("updated",)),
            "scaled" in scaler.marks or scaler.escaped,
            _refused(cx, scaler, optimizer, name),
        )
    )
    cx.heap.write(scaler, (name, optimizer), TimeRange.of(cx.now()))
    options = (as_optimizer(cx, one) if type(one) is Unknown else one for one in options_of(optimizer))
    held = [tensor for one in options if type(one) is Instance for tensor in with_unlisted(cx, one)[0]]
    # The optimizers that have not been met yet may be this one under another name.
    update_grads(cx, {cx.world.slots[UNLISTED]: None, **dict.fromkeys(held, True)}, Grad.after_unscale)


@method(Instance, SCALER, "unscale_")
def _unscale(cx: Host, scaler: Instance, arguments: Arguments) -> Value:
    _record(cx, scaler, required(arguments, 0, "optimizer"), "unscale_")
    return NONE


@method(Instance, SCALER, "step")
def _step(cx: Host, scaler: Instance, arguments: Arguments) -> Value:
    optimizer = required(arguments, 0, "optimizer")
    _record(cx, scaler, optimizer, "step")

    def step(option: Value) -> Value:
        option = as_optimizer(cx, option) if type(option) is Unknown else option
        if type(option) is not Instance or not option.is_a(OPTIMIZER) or option.cls.site is not None:
            return invoke_method(cx, option, "step")
        take_step(cx, option, by_scaler=True)
        return NONE

    return cx.alternatives([partial(step, option) for option in options_of(optimizer)])


@method(Instance, SCALER, "update")
def _update(cx: Host, scaler: Instance, arguments: Arguments) -> Value:
    for key in [key for key in scaler.slots if type(key) is tuple and len(key) == 2]:
        cx.heap.write(scaler, key, ABSENT)
    cx.heap.write(scaler, ("updated",), TimeRange.of(cx.now()))
    return NONE


method(Instance, SCALER, "is_enabled")(lambda cx, scaler, _: boolean(cx, _enabled(scaler)))
method(Instance, SCALER, "get_scale", "state_dict", "load_state_dict")(
    lambda cx, *_: unknown(cx, kind=Kind.PLAIN)
)


def as_scaler(cx: Host, value: Unknown, has_scaled: bool) -> Instance:
    """The symbolic scaler that an unknown value is."""
    if _AS_SCALER not in value.slots:
        scaler = value.slots[_AS_SCALER] = new_instance(cx, SCALER)
        scaler.epoch, scaler.slots[_ENABLED] = value.epoch, None
        scaler.escaped = not has_scaled  # its caller may have scaled the loss
    found: Instance = value.slots[_AS_SCALER]
    return found


def _is_updated(cx: Host) -> bool:
    """Whether the function that calls `x.step(...)` here also calls `x.update()`."""
    step, function = cx.site.node, cx.now().frame.definition
    if not (isinstance(step, ast.Call) and isinstance(step.func, ast.Attribute)):
        return False
    update = ast.dump(ast.Call(ast.Attribute(step.func.value, "update", ast.Load()), [], []))
    calls = (
        node
        for node in ast.walk(function.node if function else cx.site.file.tree)
        if isinstance(node, ast.Call)
    )
    return any(not call.args and ast.dump(call) == update for call in calls)


def scaler_behind(cx: Host, receiver: Unknown, method_name: str, values: list[Value]) -> Instance | None:
    """The scaler that the receiver is, if this call or an earlier one is possible only on a scaler."""
    if receiver.kind is not Kind.ANY or method_name not in ("scale", "unscale_", "step", "update"):
        return None
    takes_optimizer = (
        method_name == "step"
        and len(values) == 1
        and (
            is_optimizer(values[0])
            or (type(values[0]) is Unknown and values[0].kind is Kind.ANY and _is_updated(cx))
        )
    )
    is_scaler = _AS_SCALER in receiver.slots or method_name == "unscale_" or takes_optimizer
    return (
        as_scaler(cx, receiver, has_scaled=False) if is_scaler and (values or method_name != "step") else None
    )
