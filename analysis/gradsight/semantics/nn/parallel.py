"""`DataParallel` and `DistributedDataParallel`."""

from __future__ import annotations

from typing import Final

from gradsight.domain.events import DdpForward, DdpWrapped
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import FALSE, NONE, TRUE, Instance, Unknown, Value, external, present
from gradsight.semantics.host import Arguments, Host, flag, invoke
from gradsight.semantics.nn.modules import initialise, run_wrapped
from gradsight.semantics.nn.registration import is_module, tensors
from gradsight.semantics.nn.symbolic import as_module
from gradsight.semantics.registry import MODULE, declare_class, method, new_instance, required

_PARALLEL: Final = declare_class("torch.nn.DataParallel", MODULE)
DDP: Final = declare_class("torch.nn.DistributedDataParallel", MODULE)
_NO_SYNC: Final = declare_class("torch.nn.DistributedDataParallel.NoSync")
_SYNCS: Final = "require_backward_grad_sync"


@method(Instance, _PARALLEL, "__init__")
def _wrap(cx: Host, wrapper: Instance, arguments: Arguments) -> Value:
    initialise(cx, wrapper, arguments)
    module = required(arguments, 0, "module")
    cx.store(wrapper, "module", (type(module) is Unknown and as_module(cx, module)) or module)
    return NONE


@method(Instance, _PARALLEL, "forward")
def _forward(cx: Host, wrapper: Instance, arguments: Arguments) -> Value:
    return run_wrapped(cx, present(wrapper.slots["module"]), arguments)


def awaited_by_ddp(module: Instance) -> tuple[Tensor, ...]:
    """The parameters whose gradients a wrapper that is built now is certain to wait for."""
    if "_ddp_params_and_buffers_to_ignore" in module.slots:
        return ()
    return tuple(tensor for tensor in tensors(module).names if tensor.node.requires_grad)


@method(Instance, DDP, "__init__")
def _wrap_distributed(cx: Host, wrapper: Instance, arguments: Arguments) -> Value:
    _wrap(cx, wrapper, arguments)
    cx.heap.write(wrapper, _SYNCS, TRUE)
    module = wrapper.slots["module"]
    if type(module) is Instance and is_module(module):
        finds_unused = flag(cx, arguments, 8, "find_unused_parameters", False)
        is_static = flag(cx, arguments, 11, "static_graph", False)
        cx.log.add(DdpWrapped(cx.now(), wrapper, module, awaited_by_ddp(module), finds_unused, is_static))
    return NONE


@method(Instance, DDP, "forward")
def _forward_distributed(cx: Host, wrapper: Instance, arguments: Arguments) -> Value:
    cx.log.add(DdpForward(cx.now(), wrapper, cx.truth(cx.load(wrapper, _SYNCS))))
    return _forward(cx, wrapper, arguments)


@method(Instance, DDP, "_set_static_graph")
def _set_static_graph(cx: Host, wrapper: Instance, arguments: Arguments) -> Value:
    for event in cx.log.of(DdpWrapped):
        if event.wrapper is wrapper:
            event.static_graph = True if cx.now().path_condition is event.at.path_condition else None
    return NONE


method(Instance, DDP, "register_comm_hook")(lambda *_: NONE)  # it only changes how gradients are averaged
method(Instance, DDP, "join")(lambda cx, *_: invoke(cx, external("contextlib.nullcontext")))
method(Instance, DDP, "no_sync")(lambda cx, wrapper, _: new_instance(cx, _NO_SYNC, wrapper=wrapper))


@method(Instance, _NO_SYNC, "__enter__")
def _stop_syncing(cx: Host, manager: Instance, arguments: Arguments) -> Value:
    cx.heap.write(manager, "before", cx.load(manager.slots["wrapper"], _SYNCS))
    cx.store(manager.slots["wrapper"], _SYNCS, FALSE)
    return NONE


@method(Instance, _NO_SYNC, "__exit__")
def _resume_syncing(cx: Host, manager: Instance, arguments: Arguments) -> Value:
    cx.store(manager.slots["wrapper"], _SYNCS, cx.load(manager, "before"))
    return NONE
