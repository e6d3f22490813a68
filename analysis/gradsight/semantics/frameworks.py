"""Methods that a training framework calls: in which mode, and what it does with the result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, NamedTuple

from gradsight.model.tensors import Tensor
from gradsight.model.values import Dict, Instance, Tuple, Value, options_of, present
from gradsight.semantics.autograd.backward import Request, run_backward
from gradsight.semantics.autograd.modes import Switch, under
from gradsight.semantics.host import Host


class Hook(NamedTuple):
    gradients: bool
    backpropagates: bool = False


FRAMEWORK_HOOKS: Final[dict[str, dict[str, Hook]]] = {}  # by base class, then by method


def hook_of(instance: Instance, name: str) -> Hook | None:
    for base, hooks in FRAMEWORK_HOOKS.items():
        if instance.is_a(base) and name in hooks:
            return hooks[name]
    return None


def _loss(result: Value) -> Value:
    if type(result) is Dict and "loss" in result.slots:
        return present(result.slots["loss"])
    return present(result.items.values[0]) if type(result) is Tuple and result.items.values else result


def run_hook(cx: Host, instance: Instance, hook: Hook, call: Callable[[], Value]) -> None:
    site = cx.site
    result = under(cx, Switch("framework", site, hook.gradients), call)
    manual = "automatic_optimization" in instance.slots
    if hook.backpropagates and not manual:
        losses = [loss for option in options_of(result) if type(loss := _loss(option)) is Tensor]
        if len(losses) == 1:
            run_backward(cx, Request(losses)).by_framework = True
