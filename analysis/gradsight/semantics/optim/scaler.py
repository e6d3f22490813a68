"""`GradScaler`."""

from __future__ import annotations

import ast
from typing import Final

from gradsight.domain.events import ScalerCall
from gradsight.domain.graph import Node
from gradsight.domain.heap import ABSENT
from gradsight.domain.points import Site, TimeRange
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import NONE, Instance, Kind, Unknown, Value, options_of
from gradsight.semantics.host import (
    UNSEEN_PARAMETERS,
    Arguments,
    Host,
    add_marks,
    boolean,
    flag,
    invoke_method,
    mode_of,
    unknown,
)
from gradsight.semantics.optim.optimizers import held_by, take_step
from gradsight.semantics.registry import OPTIMIZER, NotModelled, declare_class, method, new_instance, required
from gradsight.semantics.tensors.state import leaf_if_untracked, node_of, tensor_of, update_grads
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
        )
    )
    cx.heap.write(scaler, (name, optimizer), TimeRange.of(cx.now()))
    held = [cx.world.slots[UNSEEN_PARAMETERS]]
    for option in options_of(optimizer):
        held += held_by(cx, option)[0] if type(option) is Instance else ()
    update_grads(cx, dict.fromkeys(held, True), lambda grad: grad.after_unscale())


@method(Instance, SCALER, "unscale_")
def _unscale(cx: Host, scaler: Instance, arguments: Arguments) -> Value:
    _record(cx, scaler, required(arguments, 0, "optimizer"), "unscale_")
    return NONE


@method(Instance, SCALER, "step")
def _step(cx: Host, scaler: Instance, arguments: Arguments) -> Value:
    optimizer = required(arguments, 0, "optimizer")
    _record(cx, scaler, optimizer, "step")
    is_known = type(optimizer) is Instance and optimizer.is_a(OPTIMIZER) and optimizer.cls.site is None
    if is_known or type(optimizer) is Unknown:
        take_step(cx, optimizer, by_scaler=True)
        return NONE
    return invoke_method(cx, optimizer, "step")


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


def _shows_a_scaler(site: Site, method_name: str) -> bool:
    call = site.node
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and len(call.args) == 1):
        return False
    receiver = site.at(call.func.value).text
    near = "\n".join(site.file.lines[call.lineno - 1 : (call.end_lineno or call.lineno) + 2])
    sign = f"{site.text}.backward(" if method_name == "scale" else f"{receiver}.update()"
    return method_name == "unscale_" or sign in near


def scaler_behind(cx: Host, receiver: Unknown, method_name: str) -> Instance | None:
    """The scaler that an unknown value is, once it has been used as only a scaler can be."""
    if method_name not in ("scale", "unscale_", "step", "update") or receiver.kind is not Kind.ANY:
        return None
    if _AS_SCALER not in receiver.slots and method_name != "update" and _shows_a_scaler(cx.site, method_name):
        scaler = receiver.slots[_AS_SCALER] = new_instance(cx, SCALER)
        scaler.epoch, scaler.slots[_ENABLED] = receiver.epoch, None
        scaler.escaped = method_name != "scale"  # it may have scaled out of sight
    found: Instance | None = receiver.slots.get(_AS_SCALER)
    return found
