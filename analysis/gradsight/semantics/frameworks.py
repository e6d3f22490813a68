"""Methods that a training framework calls: in which mode, and what it does with the result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, NamedTuple

from gradsight.model.events import ForwardResult
from gradsight.model.values import (
    Bound,
    Dict,
    Function,
    Instance,
    Kind,
    Tuple,
    Unknown,
    Value,
    options_of,
    present,
)
from gradsight.semantics.autograd.backward import Request, run_backward
from gradsight.semantics.autograd.modes import Switch, under
from gradsight.semantics.autograd.walk import walk
from gradsight.semantics.escapes import mark_outliving, reachable
from gradsight.semantics.host import Arguments, Host
from gradsight.semantics.registry import MODULE, required
from gradsight.semantics.tensors.state import provenance, tensor_of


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


def run_hook(cx: Host, instance: Instance, hook: Hook, call: Callable[[], Value]) -> Value:
    result = under(cx, Switch("framework", cx.site, hook.gradients), call)
    if hook.backpropagates and "automatic_optimization" not in instance.slots:
        losses = [loss for option in options_of(result) if (loss := tensor_of(cx, _loss(option)))]
        if len(losses) == 1:
            made = losses[0].node.at
            cx.site = made.site if made.frame.receiver is instance else cx.site
            run_backward(cx, Request(losses)).by_framework = True
    return result


def note_result(cx: Host, result: Value, module: Instance | None) -> None:
    """Records what an entry point hands to its unknown caller. That of a `forward` is there to be trained."""
    values = reachable(cx, [result])
    cx.facts.hand_over(node for value in values if (node := provenance(cx, value)))
    for value in values:
        if type(value) is Instance:
            value.marks.add("returned")
    mark_outliving(cx, [value for value in values if type(value) in (Function, Bound)])
    if module is not None and module.is_a(MODULE):
        roots = tuple(node for value in values if (node := provenance(cx, value)))
        known = not any(
            type(value) is Unknown and value.kind is Kind.ANY and not provenance(cx, value)
            for value in values
        )
        walked = walk(roots)
        cx.facts.add(ForwardResult(cx.now(), module, roots, known, walked.reach, walked.modified))


def backward_of_loss(cx: Host, framework: Instance, arguments: Arguments) -> Value:
    """A framework's method that stands for `loss.backward(...)`."""
    return cx.call(cx.load(required(arguments, 0, "loss"), "backward"), arguments.after(1).without("loss"))
