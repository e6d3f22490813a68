"""The helpers that a model in `framework_models/` imports from `gradsight.modelling`.

Those that need the interpreter's call stack are in `interp/framework_models.py`.
"""

from __future__ import annotations

import ast
from collections.abc import Container
from functools import partial
from itertools import pairwise
from typing import Final

from gradsight.domain.points import Site
from gradsight.domain.values import (
    FALSE,
    NONE,
    Bound,
    Class,
    Const,
    Definition,
    Function,
    Instance,
    Kind,
    PossiblyUnbound,
    Tuple,
    Unknown,
    Value,
    Wrapper,
    external,
    options_of,
    present,
)
from gradsight.semantics.escapes import opaque_result
from gradsight.semantics.host import (
    Arguments,
    Host,
    add_marks,
    as_int,
    as_str,
    boolean,
    counter,
    flag,
    invoke,
    perhaps,
    scalar,
    unknown,
)
from gradsight.semantics.plain_calls import report_result
from gradsight.semantics.registry import CLASSES, MODELLED_IN_PYTHON, function, required
from gradsight.semantics.sequences import items_of
from gradsight.semantics.unknown_calls import note_unfollowed_call
from gradsight.trace.tri import Tri, agreed

HELPERS: Final = "gradsight.modelling"


def _text(arguments: Arguments, index: int) -> str:
    return as_str(arguments.get(index)) or ""


@function(f"{HELPERS}.library_class")
def _library_class(cx: Host, arguments: Arguments) -> Value:
    """Every class of a model has this decorator, which makes it a library's class rather than the user's."""
    names = tuple(external(_text(arguments, index)) for index in range(len(arguments.positional)))
    is_open = bool(flag(cx, arguments, None, "is_open", False))

    def declare(cx: Host, decorated: Arguments) -> Value:
        cls = required(decorated, 0)
        assert type(cls) is Class
        cls.mro = (cls, *names, *cls.mro[1:])
        cls.ancestors |= {name.name for name in names}
        cls.site, cls.methods, cls.open = None, (), cls.open or is_open
        return cls

    return Wrapper(declare, ())


function(f"{HELPERS}.unknown")(lambda cx, arguments: unknown(cx, _text(arguments, 0)))
function(f"{HELPERS}.unknown_batch")(lambda cx, arguments: unknown(cx, _text(arguments, 0), Kind.BATCH))
function(f"{HELPERS}.unknown_plain")(lambda cx, _: unknown(cx, kind=Kind.PLAIN))
function(f"{HELPERS}.unknown_bool")(lambda cx, _: scalar(cx, Kind.BOOL))
function(f"{HELPERS}.unknown_str")(lambda cx, _: scalar(cx, Kind.STR))
function(f"{HELPERS}.unknown_int")(lambda cx, arguments: counter(cx, as_int(arguments.get(0, "least"))))
function(f"{HELPERS}.report")(lambda cx, arguments: report_result(cx, "a logger", arguments.values()))


@function(f"{HELPERS}.not_followed")
def _not_followed(cx: Host, arguments: Arguments) -> Value:
    values = arguments.after(1).values()
    note_unfollowed_call(cx, values)
    return opaque_result(cx, _text(arguments, 0), values)


@function(f"{HELPERS}.is_known")
def _is_known(cx: Host, arguments: Arguments) -> Value:
    return boolean(cx, not any(type(option) is Unknown for option in options_of(required(arguments, 0))))


function(f"{HELPERS}.is_certain")(lambda cx, arguments: boolean(cx, bool(cx.truth(required(arguments, 0)))))


@function(f"{HELPERS}.for_each_option")
def _for_each_option(cx: Host, arguments: Arguments) -> Value:
    """Calls the function with each value that the first argument may have, on a path of its own."""
    action = required(arguments, 1)
    return cx.alternatives([partial(invoke, cx, action, one) for one in options_of(required(arguments, 0))])


@function(f"{HELPERS}.call_on_each")
def _call_on_each(cx: Host, arguments: Arguments) -> Value:
    """Calls a method of each object. Rules would take a `for` over callbacks for a loop of the program."""

    def call(receiver: Value) -> None:
        cx.call(cx.load(receiver, _text(arguments, 1)), arguments.after(2))

    for item in items_of(cx, required(arguments, 0)).values:
        perhaps(cx, None if type(item) is PossiblyUnbound else True, partial(call, present(item)))
    return NONE


@function(f"{HELPERS}.runs_as_modelled")
def _runs_as_modelled(cx: Host, arguments: Arguments) -> Value:
    """Whether it is an instance of that class, with no unmodelled class of a library before that one."""
    value, name = required(arguments, 0), _text(arguments, 1)
    if type(value) is not Instance or not value.is_a(name):
        return FALSE
    before = value.cls.mro[: value.cls.mro.index(external(name))]
    # A model's class is followed by the library's name for it.
    named = {base for cls, base in pairwise(before) if type(cls) is Class and cls.site is None}
    return boolean(
        cx, all(type(base) is Class or base in named or _is_declared(base.name) for base in before)
    )


def _is_declared(name: str) -> bool:
    return name in CLASSES or name in MODELLED_IN_PYTHON or name in ("abc.ABC", "typing.Generic")


@function(f"{HELPERS}.is_older")
def _is_older(cx: Host, arguments: Arguments) -> Value:
    version = as_int(arguments.get(1)) or 0, as_int(arguments.get(2)) or 0
    return boolean(cx, cx.installed.is_older(_text(arguments, 0), version))


function(f"{HELPERS}.is_installed")(
    lambda cx, arguments: boolean(cx, cx.installed.is_installed(_text(arguments, 0)))
)


@function(f"{HELPERS}.mark")
def _mark(cx: Host, arguments: Arguments) -> Value:
    for option in options_of(required(arguments, 0)):
        if type(option) is Instance:
            add_marks(cx, option, _text(arguments, 1))
    return NONE


def user_function(value: Value) -> Function | None:
    """The user's `def` behind a method and its decorators."""
    while True:
        if type(value) is Bound:
            value = value.function
        elif type(value) is Wrapper and value.wrapped:
            value = value.wrapped[0]
        elif type(value) is Unknown and type(value.inside) is Function:
            value = value.inside
        else:
            return value if type(value) is Function and not value.scope.file.is_model else None


def _overrides(owner: Value, name: str) -> Tri:
    if type(owner) is not Instance:
        return None
    if name in owner.slots:
        return True
    definer = next((base for base in owner.cls.mro if type(base) is Class and name in base.slots), None)
    if definer is not None and definer.site is not None:
        return True
    return None if owner.cls.open and owner.cls.site is not None and _has_unseen_base(owner.cls) else False


def _has_unseen_base(cls: Class) -> bool:
    """Whether it is open for another reason than a model's `is_open`."""
    return not any(type(base) is Class and base.site is None and base.open for base in cls.mro)


@function(f"{HELPERS}.overrides")
def _any_overrides(cx: Host, arguments: Arguments) -> Value:
    name = _text(arguments, 1)
    return boolean(cx, agreed(_overrides(owner, name) for owner in options_of(required(arguments, 0))))


@function(f"{HELPERS}.parameter_names")
def _parameter_names(cx: Host, arguments: Arguments) -> Value:
    """Of a user's function, as a caller sees them; None if it is not known, or takes `*args`."""
    callee = required(arguments, 0)
    found = user_function(callee)
    if found is None or found.node.args.vararg is not None:
        return NONE
    named = [*found.node.args.posonlyargs, *found.node.args.args][type(callee) is Bound :]
    return Tuple.of(*(Const(parameter.arg) for parameter in named))


def return_of(hook: Function, executed: Container[ast.AST]) -> Site:
    """The only `return` with a value that has run, or else the function's header."""
    found: list[ast.Return] = []
    pending = list(ast.iter_child_nodes(hook.node))
    for node in pending:
        if type(node) is ast.Return and node.value is not None and node in executed:
            found.append(node)
        elif not isinstance(node, Definition | ast.expr):
            pending += ast.iter_child_nodes(node)
    return hook.site.at(found[0]) if len(found) == 1 else hook.site
