"""Grad modes and autocast, as context managers, decorators and calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, NamedTuple, TypeVar

from gradsight.domain.points import Mode, Site
from gradsight.domain.values import NONE, Bound, Function, Instance, Iterator, Value, Wrapper
from gradsight.semantics.host import MODE, Arguments, Host, boolean, flag, mode_of
from gradsight.semantics.registry import FUNCTIONS, declare_class, function, method, new_instance, required
from gradsight.trace.tri import Tri, negate

GRAD_MODE: Final = declare_class("torch.autograd.grad_mode._DecoratorContextManager")
SWITCH: Final = ("switch",)
_PREVIOUS: Final = ("previous",)
T = TypeVar("T")


class Switch(NamedTuple):
    label: str
    site: Site
    value: Tri


def _switched(cx: Host, switch: Switch) -> Mode:
    mode, label = mode_of(cx), switch.label
    if label == "autocast":
        return mode._replace(autocast=switch.value)
    if label == "inference_mode":
        mode = mode._replace(inference=switch.value, enabled=negate(switch.value), assumed=False)
    else:
        mode = mode._replace(enabled=switch.value, assumed=False)
        if mode.inference:
            return mode  # inference mode stays the reason
    if mode.records:
        return mode._replace(site=None, label="")
    label = "framework" if cx.now().frame.framework else label
    return mode._replace(site=switch.site, since=cx.clock, label=label)


def _restore(cx: Host, switch: Switch, previous: Mode) -> None:
    mode = mode_of(cx)
    if switch.label == "autocast":
        cx.heap.write(cx.world, MODE, mode._replace(autocast=previous.autocast))
    else:
        cx.heap.write(cx.world, MODE, previous._replace(autocast=mode.autocast))


def under(cx: Host, switch: Switch, action: Callable[[], T]) -> T:
    previous = mode_of(cx)
    cx.heap.write(cx.world, MODE, _switched(cx, switch))
    try:
        return action()
    finally:
        _restore(cx, switch, previous)


def with_grad(cx: Host, enabled: Tri, label: str, action: Callable[[], T]) -> T:
    return under(cx, Switch(label, cx.site, enabled), action)


def _decorated(switch: Switch, target: Value) -> Value:
    def run(cx: Host, arguments: Arguments) -> Value:
        result = under(cx, switch, lambda: cx.call(target, arguments))
        if type(result) is Iterator and result.series is None:
            start = result.start
            result.start = lambda: under(cx, switch, start)
        return result

    return Wrapper(run, (target,))


def _manager(cx: Host, label: str, value: Tri, arguments: Arguments) -> Value:
    first = arguments.get(0)
    if type(first) in (Function, Wrapper, Bound) and first is not None:  # a decorator without parentheses
        return _decorated(Switch(label, cx.site, label == "inference_mode" or value), first)
    manager = new_instance(cx, GRAD_MODE)
    manager.slots[SWITCH] = Switch(label, cx.site, value)
    return manager


FUNCTIONS["torch.no_grad"] = lambda cx, arguments: _manager(cx, "no_grad", False, arguments)
FUNCTIONS["torch.enable_grad"] = lambda cx, arguments: _manager(cx, "enable_grad", True, arguments)


@function("torch.inference_mode")
def _inference_mode(cx: Host, arguments: Arguments) -> Value:
    return _manager(cx, "inference_mode", flag(cx, arguments, 0, "mode", True), arguments)


@function("torch.autocast")
def _autocast(cx: Host, arguments: Arguments) -> Value:
    return _manager(cx, "autocast", flag(cx, arguments, 2, "enabled", True), Arguments())


@function("torch.cuda.amp.autocast", "torch.cpu.amp.autocast")
def _device_autocast(cx: Host, arguments: Arguments) -> Value:
    return _manager(cx, "autocast", flag(cx, arguments, 0, "enabled", True), Arguments())


@function("torch.set_grad_enabled")
def _set_grad_enabled(cx: Host, arguments: Arguments) -> Value:
    manager = _manager(cx, "set_grad_enabled", cx.truth(required(arguments, 0, "mode")), Arguments())
    assert isinstance(manager, Instance)
    manager.slots[_PREVIOUS] = mode_of(cx)  # this one acts when it is called, not when it is entered
    cx.heap.write(cx.world, MODE, _switched(cx, manager.slots[SWITCH]))
    return manager


@method(Instance, GRAD_MODE, "__enter__")
def _enter(cx: Host, manager: Instance, arguments: Arguments) -> Value:
    switch: Switch = manager.slots[SWITCH]
    if switch.label != "set_grad_enabled":
        cx.heap.write(manager, _PREVIOUS, mode_of(cx))
    cx.heap.write(cx.world, MODE, _switched(cx, switch))
    return NONE


@method(Instance, GRAD_MODE, "__exit__")
def _exit(cx: Host, manager: Instance, arguments: Arguments) -> Value:
    previous = manager.slots.get(_PREVIOUS) or mode_of(cx)._replace(enabled=None)
    _restore(cx, manager.slots[SWITCH], previous)
    return NONE


@method(Instance, GRAD_MODE, "__call__")
def _decorate(cx: Host, manager: Instance, arguments: Arguments) -> Value:
    if manager.slots[SWITCH].label == "set_grad_enabled":
        _exit(cx, manager, arguments)
    return _decorated(manager.slots[SWITCH], required(arguments, 0))


_FUNCTION_MODE: Final = declare_class("torch.overrides.TorchFunctionMode", is_open=True)
method(Instance, _FUNCTION_MODE, "__exit__")(_exit)


@method(Instance, _FUNCTION_MODE, "__enter__")
def _enter_function_mode(cx: Host, manager: Instance, arguments: Arguments) -> Value:
    """It is handed every operator, and may run it in any mode."""
    manager.slots[SWITCH] = Switch("TorchFunctionMode", cx.site, None)
    _enter(cx, manager, arguments)
    return manager


@function("torch.is_grad_enabled")
def _is_grad_enabled(cx: Host, arguments: Arguments) -> Value:
    mode = mode_of(cx)
    return boolean(cx, None if mode.assumed else mode.enabled)


@function("torch.is_inference_mode_enabled")
def _is_inference_mode_enabled(cx: Host, arguments: Arguments) -> Value:
    mode = mode_of(cx)
    return boolean(cx, None if mode.assumed else mode.inference)


@function(
    *(
        f"torch.autograd.graph.{name}"
        for name in ("saved_tensors_hooks", "save_on_cpu", "allow_mutation_on_saved_tensors")
    )
)
def may_save_copies(cx: Host, arguments: Arguments) -> Value:
    """A context in which, as under autocast, what an operator saves may be a copy."""
    return _manager(cx, "autocast", None, Arguments())
