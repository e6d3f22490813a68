"""Which calls of the workspace's own functions are not followed, and what they give then."""

from __future__ import annotations

import ast
from typing import Final

from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    NONE,
    Class,
    Definition,
    Function,
    Value,
)
from gradsight.interp.context import Context, OutOfSteps
from gradsight.interp.effort import only_initialises
from gradsight.interp.endings import note_interruption
from gradsight.interp.registries import note_code_left_out
from gradsight.semantics.escapes import havoc_contents, opaque_result
from gradsight.semantics.host import Arguments, mode_of
from gradsight.semantics.nn.registration import is_module
from gradsight.semantics.registry import MODULE
from gradsight.semantics.unseen_calls import forward_pass, note_unfollowed_call

DEEPEST_CALL: Final = 120
_MOST_RECURSION: Final = 6
_LONGEST_RECURSION: Final = 4000  # on the run's clock; one that branches is exponential in its depth


def exceeded_limit(cx: Context, function: Function) -> str | None:
    if cx.budget.exhausted:
        note_interruption(cx, OutOfSteps(), cx.site)
        return "the analysis ran out of steps before this call"
    earlier, depth, frame = [], 0, cx.activation.frame
    while frame.parent is not None:
        if frame.definition is not None and frame.definition.node is function.node:
            earlier.append(frame)
        depth, frame = depth + 1, frame.parent
    if depth >= DEEPEST_CALL:
        return "the calls nest too deeply to follow"
    # Recursion over a known structure ends by itself; behind an undecided test it might not.
    undecided = (
        bool(earlier) and cx.path_condition is not None and cx.path_condition.time > earlier[0].started
    )
    is_long = bool(earlier) and cx.clock - earlier[-1].started > _LONGEST_RECURSION
    if len(earlier) >= (2 if undecided else _MOST_RECURSION) or is_long:
        return f"the recursion of `{function.name}` is not followed further"
    return None


def _is_placeholder(node: Definition) -> bool:
    """Its body only raises, so a subclass is meant to replace it."""
    return (
        isinstance(node.body, list)
        and len(node.body) <= 2
        and type(node.body[-1]) is ast.Raise
        and ("NotImplemented" in ast.dump(node.body[-1]))
    )


def _is_empty_hook(cx: Context, function: Function) -> bool:
    """With no caller in sight, the object may be of a subclass that fills it in."""
    body, owner = function.node.body, function.owner
    if owner is None or MODULE in owner.ancestors or not mode_of(cx).assumed or not isinstance(body, list):
        return False
    is_empty = all(type(s) is ast.Pass or type(getattr(s, "value", None)) is ast.Constant for s in body)
    return is_empty and type(body[-1]) is not ast.Return and not function.name.endswith(".__init__")


def is_entry(cx: Context, definition: Function | Class) -> bool:
    """An entry point is called from its own header."""
    return cx.activation.frame.call is None and cx.site == definition.site


def _is_unused(cx: Context) -> bool:
    """The call is a statement of its own, or `apply` makes it."""
    node = cx.site.node
    return node is cx.dropped or getattr(getattr(node, "func", None), "attr", "") == "apply"


def _explored_elsewhere(cx: Context, function: Function, arguments: Arguments) -> Value | None:
    has_tensors = any(type(value) is Tensor or is_module(value) for value in arguments.values())
    builds = function.name.endswith(".__init__")  # half an object would be worse than none
    if builds or is_entry(cx, function) or not cx.program.effort.skips_function(function, has_tensors):
        return None
    reason = f"`{function.name}` is analysed by itself, and not again for this call"
    note_code_left_out(cx)
    if function.name.endswith(".forward"):
        return forward_pass(cx, reason, arguments.after(1).values())
    if only_initialises(function.scope.file, function.node):
        if _is_unused(cx):
            return NONE
        if function.name.endswith("_") and type(filled := arguments.get(0)) is Tensor:
            return filled
    return _opaque(cx, function, arguments, reason)


def _opaque(cx: Context, function: Function, arguments: Arguments, reason: str) -> Value:
    if function.scope.file is cx.program.effort.entry or function.scope.parent is not None:
        havoc_contents(cx, function, reason)  # the globals and closures that it may write
    note_unfollowed_call(cx, function.name.rpartition(".")[2], arguments.values())
    return opaque_result(cx, reason, arguments.values())


def result_without_following(cx: Context, function: Function, arguments: Arguments) -> Value | None:
    """None if the call is to be followed."""
    if (reason := exceeded_limit(cx, function)) is not None:
        note_code_left_out(cx)
        return _opaque(cx, function, arguments, reason)
    if function.scope.file.is_model:
        return None
    if _is_placeholder(function.node) or _is_empty_hook(cx, function):
        return _opaque(cx, function, arguments, f"`{function.name}` is left to a subclass")
    return _explored_elsewhere(cx, function, arguments)
