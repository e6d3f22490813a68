"""Calls: finding what is called, and running the workspace's functions and generators."""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final

from gradsight.domain.heap import DEAD
from gradsight.domain.points import Frame, Site
from gradsight.domain.sizes import is_too_large
from gradsight.domain.tensors import Tensor
from gradsight.domain.unknowns import with_source
from gradsight.domain.values import (
    ITEMS,
    NO_ITEMS,
    NONE,
    Bound,
    Class,
    Descriptor,
    External,
    Function,
    Instance,
    Items,
    Iterator,
    Kind,
    PossiblyUnbound,
    Scope,
    Series,
    Super,
    Union,
    Unknown,
    Value,
    Wrapper,
)
from gradsight.interp.allowances import within_allowance
from gradsight.interp.annotations import annotated
from gradsight.interp.arguments import bind, evaluate_arguments
from gradsight.interp.attributes import class_member, usable_options
from gradsight.interp.construction import construct
from gradsight.interp.context import PLACE, Activation, Context, site_of
from gradsight.interp.imports import DYNAMIC_IMPORTS, import_dynamically
from gradsight.interp.installed_code import call_installed
from gradsight.interp.paths import for_each_option, gather
from gradsight.interp.summaries.reuse import run_or_repeat
from gradsight.interp.traits import is_generator, trains, uses_torch
from gradsight.interp.unfollowed import (
    DEEPEST_CALL,
    exceeded_limit,
    is_entry,
    opaque_call,
    over_budget,
    result_over_budget,
    result_without_following,
)
from gradsight.interp.yielded_records import merge_records
from gradsight.semantics.autograd.custom import note_direct_call
from gradsight.semantics.dispatch import call_external
from gradsight.semantics.escapes import opaque_result, reachable
from gradsight.semantics.host import Arguments, PathEnded, new_list, unknown
from gradsight.semantics.nn.registration import is_module
from gradsight.semantics.registry import FUNCTION
from gradsight.semantics.sequences import bounded, items_of, listed, new_iterator
from gradsight.semantics.tensors.state import may_be_tensor
from gradsight.semantics.unknown_calls import call_unknown
from gradsight.trace.paths import ancestry

_CONTAINER_METHODS: Final = ("list.", "tuple.", "dict.", "len")  # they look no deeper than one level


def eval_call(cx: Context, node: ast.Call) -> Value:
    callee, arguments = cx.eval(node.func), evaluate_arguments(cx, node)
    site = cx.site = site_of(cx, node)
    if type(callee) is Unknown and callee.kind is Kind.ANY and callee.source is not None:
        if callee.attribute is not None:
            cx.log.unknown_calls.setdefault(callee.attribute[1], callee.source)
        elif any(map(may_be_tensor, arguments.positional)):
            cx.log.unknown_calls.setdefault("forward", callee.source)
    if (
        type(callee) is Unknown
        and type(node.func) is ast.Attribute
        and type(callee.inside) is Instance
        and (origin := callee.inside.source)
    ):
        cx.log.unknown_calls.setdefault(node.func.attr, origin)
    result = call(cx, callee, arguments)
    return with_source(result, site, callee) if type(result) is Unknown else result


def call(cx: Context, callee: Value, arguments: Arguments) -> Value:
    while type(callee) is Bound:
        arguments = arguments.with_positional([callee.receiver, *arguments.positional])
        callee = callee.function
    if type(callee) is External:
        name = callee.name
        if name.startswith(DYNAMIC_IMPORTS):
            return import_dynamically(cx, name, arguments)
        if not name.startswith(_CONTAINER_METHODS) and is_too_large(cx, values := arguments.values()):
            return opaque_result(cx, "it comes from a value that is too large to follow", values)
        return _super(cx, arguments) if name == "super" else call_external(cx, name, arguments)
    if type(callee) is Function:
        return call_function(cx, callee, arguments)
    if type(callee) is Unknown:
        return call_unknown(cx, callee, arguments)
    if type(callee) is Union:
        usable = usable_options(callee, "()")
        if type(usable) is Union:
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
    if after is None and function is not None and function.scope.file.is_model:
        after, receiver = function.owner, cx.activation.scope.slots.get("self")
    elif after is None and function is not None and isinstance(cx.activation.frame.receiver, Value):
        after, receiver = function.owner, cx.activation.frame.receiver
    if type(after) is Class and receiver is not None:
        return Super(after, receiver)
    proxy = unknown(cx, "this `super()` is not followed")
    proxy.inside = receiver
    return proxy


def _run_body(
    cx: Context,
    function: Function,
    scope: Scope,
    receiver: Value | None,
    on_yield: Callable[[Value], None] | None,
) -> Value:
    node, outer, site, path_condition = function.node, cx.activation, cx.site, cx.path_condition
    frame = Frame(function.name, site, outer.frame, Site(scope.file, node), receiver, cx.clock)
    if scope.file.is_model:
        frame, scope.slots[PLACE] = outer.frame, site
    watched = cx.observer is not None and cx.observer.watches(scope.file, node)
    activation = cx.activation = Activation(scope, frame, function, watched, on_yield=on_yield)
    activation.is_without_torch = not uses_torch(scope.file)
    cx.program.reached[node] = None
    try:
        if watched and cx.observer is not None and cx.observer.sees_expressions:
            for parameter in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs):
                cx.observer.see(cx, Site(scope.file, parameter), scope.slots[parameter.arg], False)
        if isinstance(node, ast.Lambda):
            cx.program.executed.add(node)
            return cx.eval(node.body)
        alive = cx.run(node.body)
        if not scope.captured:
            scope.epoch = DEAD
        cx.site = site if scope.file.is_model else frame.definition or site
        result = gather(cx, activation.returns, NONE if alive else None)
    finally:
        cx.activation, cx.site, cx.path_condition = outer, site, path_condition
    if result is None:
        raise PathEnded
    return result


def _generator(cx: Context, function: Function, scope: Scope, receiver: Value | None) -> Iterator:
    def drive(on_yield: Callable[[Value], None]) -> None:
        if exceeded_limit(cx, function) is None:
            with suppress(PathEnded):  # it may never finish, and still yield
                _run_body(cx, function, scope, receiver, on_yield)
        else:
            on_yield(unknown(cx, "it comes from a generator that is not followed"))

    def start() -> Series:
        produced = new_list(cx, NO_ITEMS)

        def keep(value: Value) -> None:
            cx.heap.write(produced, ITEMS, bounded(cx, produced.items.plus(Items.of([value]))))

        def run() -> Value:
            drive(keep)
            return produced

        began, before = cx.clock, cx.heap.snapshot()
        if scope.file.is_model or _must_finish(cx, function):
            run()
        elif within_allowance(cx, function.name, function.site, False, run) is None:
            given = Arguments([value for value in scope.slots.values() if isinstance(value, Value)])
            return cx.series(opaque_call(cx, function, given, over_budget(cx, function.name)))
        # It has run ahead of its consumer, so what that changes in between says nothing about these nodes.
        made = [tensor.node for tensor in reachable(cx, [produced]) if type(tensor) is Tensor]
        for node in ancestry(
            (n for n in made if n.at.time > began), lambda _, source, live: source.at.time > began
        ):
            node.saved = ()
        merge_records(cx, produced, before)
        return listed(cx, produced.items)

    generator = new_iterator(cx, start)
    generator.drive = drive
    return generator


def _is_main_call(cx: Context) -> bool:
    """Whether the script's last statement makes the call, which leaves no later code to save steps for."""
    if cx.activation.frame.call is not None or cx.site.file is not cx.program.policy.entry:
        return False
    last = cx.site.file.tree.body[-1]
    while type(last) is ast.If:
        last = last.body[-1]
    return isinstance(last, ast.Expr | ast.Raise) and cx.site.node in ast.walk(last)


def _must_finish(cx: Context, function: Function) -> bool:
    """Whether the call gets no allowance of its own. If it trains, its callers lose theirs."""
    if cx.program.policy.is_program and (trains(function.scope.file, function.node) or _is_main_call(cx)):
        cx.budget.keep_running_calls()
        return True
    return is_entry(cx, function)


def _follow_installed(cx: Context, function: Function, receiver: Value | None, arguments: Arguments) -> Value:
    def follow() -> Value:
        return _run_body(cx, function, bind(cx, function, arguments), receiver, None)

    return run_or_repeat(cx, function, arguments, follow)


def call_function(cx: Context, function: Function, arguments: Arguments) -> Value:
    cx.spend()
    if (assumed := result_without_following(cx, function, arguments)) is not None:
        return assumed
    if function.owner is not None and FUNCTION in function.owner.ancestors and not is_entry(cx, function):
        note_direct_call(cx, function)
    receiver = arguments.get(0) if function.owner is not None else None
    file = function.scope.file
    if is_generator(file, function.node):
        return _generator(cx, function, bind(cx, function, arguments), receiver)

    def follow() -> Value:
        return _run_body(cx, function, bind(cx, function, arguments), receiver, None)

    if file.is_installed:
        return call_installed(cx, function, arguments, partial(_follow_installed, cx, function, receiver))
    if file.is_model:
        return follow()
    run = partial(run_or_repeat, cx, function, arguments, follow)
    # A constructor is abandoned together with its object, since half an object is worse than none.
    if _must_finish(cx, function) or function.name.endswith(".__init__"):
        return run()
    is_forward = function.name.endswith(".forward") and is_module(receiver)
    result = within_allowance(cx, function.name, function.site, is_forward, run)
    result = result or result_over_budget(cx, function, arguments)
    return annotated(cx, result, getattr(function.node, "returns", None), function.scope)


def eval_yield(cx: Context, node: ast.Yield | ast.YieldFrom) -> Value:
    value = NONE if node.value is None else cx.eval(node.value)
    on_yield = cx.activation.on_yield
    if on_yield is not None and type(node) is ast.Yield:
        on_yield(value)
    elif on_yield is not None:
        items = items_of(cx, value)
        for item in items.values:
            on_yield(item if items.exact else PossiblyUnbound(item))
    return unknown(cx, "it is sent into a generator")
