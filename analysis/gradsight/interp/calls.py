"""Calls: binding arguments, running user functions and constructing objects."""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final

from gradsight.interp.attributes import class_member, usable_options
from gradsight.interp.context import Activation, Context, site_of
from gradsight.interp.effort import certainly_has_weights, only_initialises
from gradsight.interp.paths import for_each_option, gather
from gradsight.interp.reuse.forward_passes import is_worth_recording, run_or_repeat
from gradsight.model.heap import DEAD
from gradsight.model.joins import Joiner
from gradsight.model.moments import Frame, Site
from gradsight.model.tensors import Tensor
from gradsight.model.tracing import ancestry
from gradsight.model.values import (
    ITEMS,
    NO_ITEMS,
    NONE,
    REST,
    Bound,
    Class,
    Definition,
    Descriptor,
    Dict,
    Either,
    External,
    Function,
    Instance,
    Items,
    Iterator,
    Maybe,
    Scope,
    Series,
    Super,
    Tuple,
    Unknown,
    Value,
    Wrapper,
)
from gradsight.semantics.autograd.custom import note_direct_call
from gradsight.semantics.dispatch import call_external
from gradsight.semantics.escapes import opaque_result, reachable
from gradsight.semantics.host import Arguments, PathEnded, mode_of, new_list, unknown
from gradsight.semantics.nn.layers import summarised_module
from gradsight.semantics.nn.registration import IN_FULL, is_module, note_built
from gradsight.semantics.python.records import NAMED_TUPLE, new_named_tuple
from gradsight.semantics.registry import FUNCTION, MODULE
from gradsight.semantics.sequences import bounded, items_of, listed, new_iterator, some_item
from gradsight.semantics.unseen import call_unknown, forward_pass, note_unfollowed_call
from gradsight.source.file import SourceFile, cached_on_file

DEEPEST_CALL: Final = 120
_MOST_RECURSION: Final = 6
_SPECIAL_CONSTRUCTION: Final = frozenset(
    {"torch.Tensor", "torch.nn.Parameter", "type", "tuple", "str", "int"}
)


def _add_positional(cx: Context, arguments: Arguments, items: Items) -> None:
    if arguments.more_positional is not None:
        arguments.more_positional = arguments.more_positional.plus(items)
    elif items.exact:
        arguments.positional += items.values
    else:
        # The last certain item also stands for the ones after it.
        sure = items.fixed if items.fixed < len(items.values) else max(items.fixed - 1, 0)
        arguments.positional += items.values[:sure]
        arguments.more_positional = Items(items.values[sure:], items.closed, 0)


def _add_keywords(cx: Context, arguments: Arguments, mapping: Value) -> None:
    if type(mapping) is not Dict:
        arguments.more_keywords = True
        cx.lose_track(mapping)
        return
    for key, value in mapping.slots.items():
        if type(key) is not str:
            arguments.more_keywords = True
            cx.lose_track(value)
        elif type(value) is Maybe:
            arguments.keywords[key] = Joiner(cx).values(
                value.value, unknown(cx, f"`{key}` may not be passed")
            )
        else:
            arguments.keywords[key] = value


def eval_call(cx: Context, node: ast.Call) -> Value:
    callee = cx.eval(node.func)
    arguments = Arguments()
    for operand in node.args:
        if type(operand) is ast.Starred:
            _add_positional(cx, arguments, items_of(cx, cx.eval(operand.value)))
        elif arguments.more_positional is None:
            arguments.positional.append(cx.eval(operand))
        else:
            _add_positional(cx, arguments, Items.of([cx.eval(operand)]))
    for keyword in node.keywords:
        if keyword.arg is None:
            _add_keywords(cx, arguments, cx.eval(keyword.value))
        else:
            arguments.keywords[keyword.arg] = cx.eval(keyword.value)
    cx.site = site_of(cx, node)
    return call(cx, callee, arguments)


def call(cx: Context, callee: Value, arguments: Arguments) -> Value:
    while type(callee) is Bound:
        arguments = arguments.with_positional([callee.receiver, *arguments.positional])
        callee = callee.function
    if type(callee) is External:
        return _super(cx, arguments) if callee.name == "super" else call_external(cx, callee.name, arguments)
    if type(callee) is Function:
        return call_function(cx, callee, arguments)
    if type(callee) is Unknown:
        return call_unknown(cx, callee, arguments)
    if type(callee) is Either:
        usable = usable_options(callee, "()")
        if type(usable) is Either:
            return for_each_option(cx, usable, lambda option: call(cx, option, arguments))
        return call(cx, usable, arguments)
    if type(callee) is Descriptor and callee.kind == "staticmethod":
        return call(cx, callee.function, arguments)
    if cx.depth < DEEPEST_CALL * 3:
        cx.spend()
        cx.depth += 1
        try:
            if type(callee) is Instance and (method := class_member(callee.cls.mro, "__call__")) is not None:
                return call(cx, method, arguments.with_positional([callee, *arguments.positional]))
            if type(callee) is Class:
                return construct(cx, callee, arguments)
            if type(callee) is Wrapper:
                return callee.run(cx, arguments)
        finally:
            cx.depth -= 1
    return opaque_result(cx, "it comes from a call that is not followed", [callee, *arguments.values()])


def _super(cx: Context, arguments: Arguments) -> Value:
    after, receiver = arguments.get(0), arguments.get(1)
    function = cx.activation.function
    if after is None and function is not None and isinstance(cx.activation.frame.receiver, Value):
        after, receiver = function.owner, cx.activation.frame.receiver
    if type(after) is Class and receiver is not None:
        return Super(after, receiver)
    proxy = unknown(cx, "this `super()` is not followed")
    proxy.inside = receiver
    return proxy


def construct(cx: Context, cls: Class, arguments: Arguments) -> Value:
    if NAMED_TUPLE in cls.ancestors:
        return new_named_tuple(cx, cls, arguments)
    if cls.site is not None and (cls.ancestors & _SPECIAL_CONSTRUCTION or class_member(cls.mro, "__new__")):
        return opaque_result(
            cx, f"`{cls.name}` is constructed in a way that is not followed", arguments.values()
        )
    initialiser = class_member(cls.mro, "__init__")
    if (
        MODULE in cls.ancestors
        and not _is_entry(cx, cls)
        and cx.program.effort.skips_module(cls, initialiser)
    ):
        opaque_result(cx, f"it was handed to `{cls.name}`", arguments.values())
        trainable = cls.site is not None and certainly_has_weights(*cls.site)
        summary = summarised_module(cx, cls.name, trainable or None, loaded=False)
        summary.slots[IN_FULL] = partial(_instantiate, cx, cls, arguments)
        return summary
    if type(initialiser) is Function and MODULE not in cls.ancestors and not _is_entry(cx, cls):
        if cx.program.effort.skips_constructor(initialiser):
            return opaque_result(
                cx, f"`{cls.name}` is analysed by itself, and not again here", arguments.values()
            )
    return _instantiate(cx, cls, arguments)


def _instantiate(cx: Context, cls: Class, arguments: Arguments) -> Instance:
    site, initialiser = cx.site, class_member(cls.mro, "__init__")
    instance = Instance(cx.heap.epoch, cls, cx.now())
    if initialiser is not None and not (cls.open and cls.site is not None and type(initialiser) is External):
        call(cx, initialiser, arguments.with_positional([instance, *arguments.positional]))
    elif cls.open:
        opaque_result(cx, f"the base class of `{cls.name}` is not followed", arguments.values())
    if is_module(instance):
        cx.site = site
        note_built(cx, instance)
    return instance


def _bind(cx: Context, function: Function, arguments: Arguments) -> Scope:
    scope = Scope(cx.heap.epoch, function.scope.file, function.scope)
    slots, signature = scope.slots, function.node.args
    named = signature.posonlyargs + signature.args if signature.posonlyargs else signature.args
    positional, keywords, more = arguments.positional, arguments.keywords, arguments.more_positional
    for parameter, value in zip(named, positional, strict=False):
        slots[parameter.arg] = value
    for index, parameter in enumerate((*named[len(positional) :], *signature.kwonlyargs), len(positional)):
        name = parameter.arg
        found = keywords.get(name)
        if found is None:
            found = function.defaults.get(name)
            if more is not None and index < len(named):
                item = some_item(cx, more._replace(closed=False))
                found = item if found is None else Joiner(cx).values(item, found)
            if arguments.more_keywords or found is None:
                found = unknown(cx, f"the argument `{name}` is not known")
        slots[name] = found
    if signature.vararg is not None:
        slots[signature.vararg.arg] = Tuple(arguments.after(len(named)).items())
    if signature.kwarg is not None:
        extra = Dict(cx.heap.epoch)
        extra.slots.update({name: value for name, value in keywords.items() if name not in slots})
        if arguments.more_keywords:
            extra.slots[REST] = unknown(cx, "it is a keyword argument that is not known")
        slots[signature.kwarg.arg] = extra
    return scope


@cached_on_file
def _is_generator(file: SourceFile, node: Definition) -> bool:
    if not any(node.lineno <= line <= (node.end_lineno or line) for line in _yield_lines(file)):
        return False
    pending: list[ast.AST] = list(node.body) if isinstance(node.body, list) else []
    while pending:
        child = pending.pop()
        if isinstance(child, ast.Yield | ast.YieldFrom):
            return True
        if not isinstance(child, Definition):
            pending += ast.iter_child_nodes(child)
    return False


@cached_on_file
def _yield_lines(file: SourceFile) -> tuple[int, ...]:
    return tuple(number for number, line in enumerate(file.lines, 1) if "yield" in line)


def _refusal(cx: Context, function: Function) -> str | None:
    if cx.budget.exhausted:
        cx.facts.partial = True
        return "the analysis ran out of steps before this call"
    earlier, depth, frame = [], 0, cx.activation.frame
    while frame.parent is not None:
        if frame.definition is not None and frame.definition.node is function.node:
            earlier.append(frame)
        depth, frame = depth + 1, frame.parent
    if depth >= DEEPEST_CALL:
        return "the calls nest too deeply to follow"
    # Recursion over a known structure ends by itself; behind an undecided test it might not.
    undecided = bool(earlier) and cx.guard is not None and cx.guard.time > earlier[0].started
    if len(earlier) >= (2 if undecided else _MOST_RECURSION):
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


def _run_body(
    cx: Context,
    function: Function,
    scope: Scope,
    receiver: Value | None,
    on_yield: Callable[[Value], None] | None,
) -> Value:
    node, outer, site, guard = function.node, cx.activation, cx.site, cx.guard
    frame = Frame(function.name, site, outer.frame, Site(scope.file, node), receiver, cx.clock)
    watched = cx.observer is not None and cx.observer.watches(scope.file, node)
    activation = cx.activation = Activation(scope, frame, function, watched, on_yield=on_yield)
    cx.program.reached.add(node)
    try:
        if watched and cx.observer is not None and cx.observer.sees_expressions:
            for parameter in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs):
                cx.observer.see(cx, Site(scope.file, parameter), scope.slots[parameter.arg], False)
        if isinstance(node, ast.Lambda):
            return cx.eval(node.body)
        alive = cx.run(node.body)
        if not scope.captured:
            scope.epoch = DEAD
        cx.site = frame.definition or site
        result = gather(cx, activation.returns, NONE if alive else None)
    finally:
        cx.activation, cx.site, cx.guard = outer, site, guard
    if result is None:
        raise PathEnded
    return result


def _generator(cx: Context, function: Function, scope: Scope, receiver: Value | None) -> Iterator:
    def drive(on_yield: Callable[[Value], None]) -> None:
        if _refusal(cx, function) is None:
            with suppress(PathEnded):  # it may never finish, and still yield
                _run_body(cx, function, scope, receiver, on_yield)
        else:
            on_yield(unknown(cx, "it comes from a generator that is not followed"))

    def start() -> Series:
        produced = new_list(cx, NO_ITEMS)

        def keep(value: Value) -> None:
            cx.heap.write(produced, ITEMS, bounded(cx, produced.items.plus(Items.of([value]))))

        began = cx.clock
        drive(keep)
        # It has run ahead of its consumer, so what that changes in between says nothing about these nodes.
        made = [tensor.node for tensor in reachable(cx, [produced]) if type(tensor) is Tensor]
        for node in ancestry(
            (n for n in made if n.at.time > began), lambda _, source, live: source.at.time > began
        ):
            node.saved = ()
        return listed(cx, produced.items)

    generator = new_iterator(cx, start)
    generator.drive = drive
    return generator


def _is_entry(cx: Context, definition: Function | Class) -> bool:
    """An entry point is called from its own header."""
    return cx.activation.frame.call is None and cx.site == definition.site


def _is_unused(cx: Context) -> bool:
    """The call is a statement of its own, or `apply` makes it."""
    node = cx.site.node
    return node is cx.dropped or getattr(getattr(node, "func", None), "attr", "") == "apply"


def call_function(cx: Context, function: Function, arguments: Arguments) -> Value:
    cx.spend()
    effort = cx.program.effort
    reason = _refusal(cx, function)
    if reason is None and (_is_placeholder(function.node) or _is_empty_hook(cx, function)):
        reason = f"`{function.name}` is left to a subclass"
    has_tensors = any(type(value) is Tensor or is_module(value) for value in arguments.values())
    builds = function.name.endswith(".__init__")  # half an object would be worse than none
    if (
        reason is None
        and not builds
        and not _is_entry(cx, function)
        and effort.skips_function(function, has_tensors)
    ):
        reason = f"`{function.name}` is analysed by itself, and not again for this call"
        if function.name.endswith(".forward"):
            return forward_pass(cx, reason, arguments.after(1).values())
        if only_initialises(function.scope.file, function.node):
            if _is_unused(cx):
                return NONE
            if function.name.endswith("_") and type(filled := arguments.get(0)) is Tensor:
                return filled
    if reason is not None:
        note_unfollowed_call(cx, function.name.rpartition(".")[2], arguments.values())
        return opaque_result(cx, reason, arguments.values())
    if function.owner is not None and FUNCTION in function.owner.ancestors and not _is_entry(cx, function):
        note_direct_call(cx, function)
    receiver = arguments.get(0) if function.owner is not None else None
    if _is_generator(function.scope.file, function.node):
        return _generator(cx, function, _bind(cx, function, arguments), receiver)

    def run() -> Value:
        return _run_body(cx, function, _bind(cx, function, arguments), receiver, None)

    spent = cx.budget.spent
    try:
        if is_worth_recording(cx, function, arguments):
            return run_or_repeat(cx, function, arguments, run)
        return run()
    finally:
        effort.spent[function.node] += cx.budget.spent - spent


def eval_yield(cx: Context, node: ast.Yield | ast.YieldFrom) -> Value:
    value = NONE if node.value is None else cx.eval(node.value)
    on_yield = cx.activation.on_yield
    if on_yield is not None and type(node) is ast.Yield:
        on_yield(value)
    elif on_yield is not None:
        items = items_of(cx, value)
        for item in items.values:
            on_yield(item if items.exact else Maybe(item))
    return unknown(cx, "it is sent into a generator")
