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
    Instance,
    Kind,
    Value,
)
from gradsight.interp.context import Context
from gradsight.interp.registries import note_code_left_out
from gradsight.interp.traits import mutable_attributes, only_evaluates, only_initialises, uses_torch
from gradsight.semantics.escapes import havoc_contents, opaque_result, reachable
from gradsight.semantics.host import Arguments, add_marks, mode_of, scalar, unknown
from gradsight.semantics.nn.registration import is_module, modules, tensors
from gradsight.semantics.registry import MODULE
from gradsight.semantics.tensors.state import node_of, provenance, undecided_node
from gradsight.semantics.unknown_calls import forward_pass, note_unfollowed_call
from gradsight.source.usage import last_name

DEEPEST_CALL: Final = 120
_MOST_RECURSION: Final = 6
_LONGEST_RECURSION: Final = 4000  # on the run's clock; one that branches is exponential in its depth


def exceeded_limit(cx: Context, function: Function) -> str | None:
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
        and last_name(node.body[-1].exc) in ("NotImplementedError", "NotImplemented")
    )


def _is_empty_hook(cx: Context, function: Function) -> bool:
    """With no known caller, the object may be of a subclass that fills it in."""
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


def is_unrelated(cx: Context, function: Function, arguments: Arguments) -> bool:
    """Whether the call has nothing to do with torch, and such code has had all the steps that it gets."""
    if uses_torch(function.scope.file) or cx.program.policy.affords_code_without_torch():
        return False
    return not any(type(value) is Tensor or is_module(value) for value in arguments.values())


def over_budget(cx: Context, name: str) -> str:
    """The reason that a hover gives."""
    if cx.program.policy.is_program:
        return f"`{name}` takes too many steps to follow"
    return f"`{name}` is analysed by itself, and not again for this call"


def opaque_call(cx: Context, function: Function, arguments: Arguments, reason: str) -> Value:
    """It may change what it is given, and the globals and closures that it uses."""
    note_code_left_out(cx)
    values = arguments.values()
    note_unfollowed_call(cx, values)
    policy = cx.program.policy
    sees_state = policy.is_program or function.scope.file is policy.entry or function.scope.parent is not None
    return opaque_result(cx, reason, [function, *values] if sees_state else values)


def havoc_mutable_attributes(cx: Context, instance: Instance, reason: str) -> None:
    """Forgets the attributes that its methods may store. Layers and parameters are taken to stay."""
    for base in instance.cls.mro:
        for name in mutable_attributes(*base.site) if type(base) is Class and base.site else ():
            held = instance.slots.get(name)
            if not (is_module(held) or (type(held) is Tensor and held.is_parameter)):
                cx.heap.write(instance, name, unknown(cx, reason))


def _opaque_forward(cx: Context, module: Instance, arguments: Arguments, reason: str) -> Value:
    """The output may depend on the inputs and on each parameter. No flag changes."""
    for part in modules(module).names:
        add_marks(cx, part, "called")
        havoc_mutable_attributes(cx, part, reason)
    from_inputs = provenance(cx, forward_pass(cx, reason, arguments.after(1).values()))
    parameters = [node_of(cx, parameter) for parameter in tensors(module).names]
    return unknown(cx, reason, node=undecided_node(cx, reason, [*filter(None, [from_inputs]), *parameters]))


def _opaque_evaluation(cx: Context, arguments: Arguments, reason: str) -> Value:
    """It may run the models that it is given and switch their mode, but it trains and freezes nothing."""
    note_code_left_out(cx)
    values, training = arguments.values(), scalar(cx, Kind.BOOL)
    for value in reachable(cx, values, into_optimizers=False):
        if type(value) is Instance and is_module(value):
            cx.heap.write(value, "training", training)
        if type(value) is Instance:
            havoc_mutable_attributes(cx, value, reason)
    for value in values:
        havoc_contents(cx, value, reason)
    return unknown(cx, reason)


def result_over_budget(cx: Context, function: Function, arguments: Arguments) -> Value:
    reason, first = over_budget(cx, function.name), arguments.get(0)
    if function.name.endswith(".forward") and type(first) is Instance and is_module(first):
        return _opaque_forward(cx, first, arguments, reason)
    is_off = mode_of(cx).records is False
    if cx.program.policy.is_program and only_evaluates(function.scope.file, function.node, is_off):
        return _opaque_evaluation(cx, arguments, reason)
    if only_initialises(function.scope.file, function.node):
        if _is_unused(cx):
            return NONE
        if function.name.endswith("_") and type(first) is Tensor:  # torch's mark of an in-place function
            return first
    return opaque_call(cx, function, arguments, reason)


def result_without_following(cx: Context, function: Function, arguments: Arguments) -> Value | None:
    """None if the call is to be followed."""
    if (reason := exceeded_limit(cx, function)) is not None:
        return opaque_call(cx, function, arguments, reason)
    if function.scope.file.is_model:
        return None
    if _is_placeholder(function.node) or _is_empty_hook(cx, function):
        note_unfollowed_call(cx, arguments.values())
        return opaque_result(cx, f"`{function.name}` is left to a subclass", arguments.values())
    if is_unrelated(cx, function, arguments) and not function.name.endswith(".__init__"):
        return None if is_entry(cx, function) else result_over_budget(cx, function, arguments)
    return None
