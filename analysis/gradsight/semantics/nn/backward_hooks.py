"""A module's full backward hooks. For them, torch passes the inputs and outputs through a custom Function."""

from __future__ import annotations

from typing import Final

from gradsight.domain.graph import Node
from gradsight.domain.tensors import Tensor, View, ViewKind
from gradsight.domain.values import NONE, Instance, Tuple, Value
from gradsight.semantics.autograd.backward import MODULE_HOOKS
from gradsight.semantics.autograd.gradients import append_to_slot
from gradsight.semantics.host import Arguments, Host, mode_of
from gradsight.semantics.registry import MODULE, declare_class, method, new_instance, required
from gradsight.semantics.tensors.state import node_of
from gradsight.trace.graph import Origin
from gradsight.trace.labels import BACKWARD_HOOK

_HANDLE: Final = declare_class("torch.utils.hooks.BackwardHookHandle")
_LATEST: Final = ("full backward hook",)  # the slot of a module that holds its newest hook's handle


@method(Instance, MODULE, "register_full_backward_hook")
def _register(cx: Host, module: Instance, arguments: Arguments) -> Value:
    append_to_slot(cx, cx.world, MODULE_HOOKS, Tuple.of(required(arguments, 0, "hook"), module))
    handle = new_instance(cx, _HANDLE)
    cx.heap.write(handle, _LATEST, handle)
    cx.heap.write(module, _LATEST, handle)
    return handle


@method(Instance, _HANDLE, "remove", "__exit__")
def _remove(cx: Host, handle: Instance, arguments: Arguments) -> Value:
    cx.heap.write(handle, _LATEST, NONE)
    return NONE


method(Instance, _HANDLE, "__enter__")(lambda cx, handle, _: handle)


def through_hook(cx: Host, module: Instance, value: Value) -> Value:
    """Where the module certainly has a hook, a tracked tensor becomes a view that must not be written to."""
    handle = module.slots.get(_LATEST)
    if (
        not isinstance(handle, Instance)
        or handle.escaped
        or not isinstance(handle.slots.get(_LATEST), Instance)
    ):
        return value
    if (
        type(value) is not Tensor
        or not mode_of(cx).records
        or not (source := node_of(cx, value)).requires_grad
    ):
        return value
    at = cx.now()._replace(site=handle.at.site)
    node = Node(cx.heap.epoch, Origin.OPERATION, BACKWARD_HOOK, at, True, False, (source,), (True,))
    hooked = Tensor(cx.heap.epoch, node, value.meta, value.storage)
    hooked.view = View(value.view.base if value.view else value, True, ViewKind.HOOKED, at)
    return hooked
