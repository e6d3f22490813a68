"""FSDP, in both its forms. Flags stay as they are, but an optimizer that was built before loses its hold."""

from __future__ import annotations

from typing import Final

from gradsight.domain.tensors import Tensor
from gradsight.domain.values import NONE, Instance, Unknown, Value, external, present
from gradsight.semantics.host import Arguments, Host, add_marks, flag, invoke, invoke_method
from gradsight.semantics.nn.modules import RENAMED, WRAPPED, initialise, run_wrapped
from gradsight.semantics.nn.registration import is_module, tensors
from gradsight.semantics.nn.symbolic import as_module
from gradsight.semantics.optim.optimizers import clip
from gradsight.semantics.registry import MODULE, NotModelled, declare_class, function, method, required
from gradsight.semantics.tensors.constructors import PARAMETER
from gradsight.semantics.tensors.state import set_meta

_FSDP: Final = declare_class("torch.distributed.fsdp.FullyShardedDataParallel", MODULE)


def _module(cx: Host, arguments: Arguments) -> Instance:
    value = required(arguments, 0, "module")
    module = as_module(cx, value) if type(value) is Unknown else value
    if type(module) is not Instance or not is_module(module) or arguments.open:
        raise NotModelled
    return module


def _replace_parameters(cx: Host, module: Instance, arguments: Arguments) -> None:
    """Only an optimizer can tell the old ones from the new, so those that none holds are kept."""
    if any(keyword.startswith("ignored_") for keyword in arguments.keywords):
        return
    for old in tensors(module).names:
        if old.optimizers and old.node.requires_grad and old.holder and old.name and not old.is_group:
            new = invoke(cx, external(PARAMETER))
            assert type(new) is Tensor
            set_meta(cx, new, old.meta)
            cx.store(old.holder, old.name, new)


@function("torch.distributed.fsdp.fully_shard")
def _fully_shard(cx: Host, arguments: Arguments) -> Value:
    module = _module(cx, arguments)
    _replace_parameters(cx, module, arguments)
    add_marks(cx, module, WRAPPED)
    return module


@method(Instance, _FSDP, "__init__")
def _wrap(cx: Host, wrapper: Instance, arguments: Arguments) -> Value:
    module = _module(cx, arguments)
    initialise(cx, wrapper, arguments)
    add_marks(cx, wrapper, RENAMED)
    add_marks(cx, module, RENAMED)
    cx.store(wrapper, "module", module)
    if flag(cx, arguments, 13, "use_orig_params", False) is False:
        _replace_parameters(cx, module, arguments)
    return NONE


def _wrapped(wrapper: Instance) -> Value:
    if "module" not in wrapper.slots:  # its constructor was not followed
        raise NotModelled
    return present(wrapper.slots["module"])


@method(Instance, _FSDP, "forward")
def _forward(cx: Host, wrapper: Instance, arguments: Arguments) -> Value:
    return run_wrapped(cx, _wrapped(wrapper), arguments)


@method(Instance, _FSDP, "__getattr__")
def _inner_attribute(cx: Host, wrapper: Instance, arguments: Arguments) -> Value:
    return invoke(cx, external("getattr"), _wrapped(wrapper), required(arguments, 0, "name"))


@method(Instance, _FSDP, "clip_grad_norm_")
def _clip(cx: Host, wrapper: Instance, arguments: Arguments) -> Value:
    return clip(
        cx, arguments.with_positional([invoke_method(cx, wrapper, "parameters"), *arguments.positional])
    )


method(Instance, _FSDP, "no_sync")(lambda cx, *_: invoke(cx, external("contextlib.nullcontext")))
