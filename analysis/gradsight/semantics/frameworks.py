"""Methods that a training framework calls: in which mode, and what it does with the result."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Final, NamedTuple

from gradsight.domain.events import ForwardResult
from gradsight.domain.graph import Node
from gradsight.domain.values import (
    Bound,
    Class,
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
from gradsight.semantics.host import Host, add_marks
from gradsight.semantics.registry import MODULE
from gradsight.semantics.tensors.state import provenance, tensor_of
from gradsight.source.file import SourceFile, cached_on_file
from gradsight.trace.tri import Tri


class Hook(NamedTuple):
    gradients: bool
    backpropagates: bool = False
    unless_defined: tuple[str, ...] = ()  # with one of these members, the class runs backward in its own way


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


@cached_on_file
def _lasting_switches(file: SourceFile, tree: ast.AST) -> tuple[int, ...]:
    """The lines of the statements that change the grad mode and do not put it back, as a `with` would."""
    calls = (node.value for node in ast.walk(tree) if isinstance(node, ast.Expr | ast.Assign))
    return tuple(
        call.lineno
        for call in calls
        if isinstance(call, ast.Call)
        and getattr(call.func, "attr", getattr(call.func, "id", "")) in ("set_grad_enabled", "__enter__")
    )


def _mode_in(cx: Host, instance: Instance, hook: Hook) -> Tri:
    """Another hook or a callback may have switched gradients on before the framework calls this one."""
    method = cx.site
    own = range(method.node.lineno, (method.node.end_lineno or 0) + 1)
    files = {base.site.file for base in instance.cls.mro if type(base) is Class and base.site}
    lines = ((file, line) for file in files for line in _lasting_switches(file, file.tree))
    return hook.gradients or (None if any(f is not method.file or n not in own for f, n in lines) else False)


def run_hook(cx: Host, instance: Instance, hook: Hook, call: Callable[[], Value]) -> Value:
    result = under(cx, Switch("framework", cx.site, _mode_in(cx, instance, hook)), call)
    is_manual = any(cx.has(instance, name) for name in hook.unless_defined)
    if hook.backpropagates and not is_manual:
        losses = [loss for option in options_of(result) if (loss := tensor_of(cx, _loss(option)))]
        if len(losses) == 1:
            made = losses[0].node.at
            cx.site = made.site if made.frame.receiver is instance else cx.site
            run_backward(cx, Request(losses)).by_framework = True
    return result


def note_result(cx: Host, result: Value, module: Instance | None) -> None:
    """Records what an entry point hands to its unknown caller. That of a `forward` is there to be trained."""
    values = reachable(cx, [result])
    cx.log.mark_escaped(node for value in values if (node := provenance(cx, value)))
    for value in values:
        if type(value) is Instance:
            add_marks(cx, value, "returned")
    mark_outliving(cx, [value for value in values if type(value) in (Function, Bound)])
    if module is not None and module.is_a(MODULE):
        roots = tuple(node for value in values if (node := provenance(cx, value)))
        known = not any(
            type(value) is Unknown and value.kind is Kind.ANY and not provenance(cx, value)
            for value in values
        )
        walked = walk(roots)
        freed = (node for node, is_certain in walked.freeing if is_certain)
        built_once = next((node for node in freed if _is_from_constructor(node, module)), None)
        cx.log.add(ForwardResult(cx.now(), module, roots, known, walked.reach, walked.modified, built_once))


def _is_from_constructor(node: Node, module: Instance) -> bool:
    return any(frame.receiver is module and frame.method == "__init__" for frame in node.at.frame.chain())
