"""Loads the models in `framework_models/`: Python that stands for a library and runs like the user's code.

A model's function has no frame and no places of its own. All that it does is placed at the user's call.
"""

from __future__ import annotations

import os
from functools import cache
from typing import Final, cast

import gradsight
from gradsight.domain.events import EventLog
from gradsight.domain.points import Frame
from gradsight.domain.values import (
    NONE,
    REST,
    Class,
    Definition,
    Dict,
    External,
    Function,
    Instance,
    Value,
    external,
    present,
)
from gradsight.interp.context import PLACE, Context
from gradsight.interp.scopes import as_if_at_import, load_name, module_scope
from gradsight.semantics.host import Arguments, Host, as_str, boolean, unknown
from gradsight.semantics.modelling import HELPERS, return_of, user_function
from gradsight.semantics.registry import MODELLED_FAMILIES, MODELLED_IN_PYTHON, function, required
from gradsight.source.file import SourceFile, parse_source

FOLDER: Final = os.path.join(os.path.dirname(gradsight.__file__), "framework_models")
PACKAGE: Final = "gradsight.framework_models"
_DRIVER: Final = "_drive_without_caller"


@cache
def _model_file(stem: str) -> SourceFile:
    path = os.path.join(FOLDER, *stem.split(".")) + ".py"
    with open(path, encoding="utf-8") as stream:
        file = parse_source(path, stream.read())
    file.is_model = True
    return file


def _member(cx: Context, stem: str, name: str) -> Value:
    file = _model_file(stem)
    if file.path not in cx.program.modules:
        module_scope(cx, file, stem).epoch = 0
        log, cx.log = cx.log, EventLog(file.path)  # its definitions are not events of the program
        try:
            as_if_at_import(cx, file, lambda: cx.run(file.tree.body))
        finally:
            cx.log = log
    found: list[Value] = []
    as_if_at_import(cx, file, lambda: found.append(load_name(cx, name)))
    return found[0]


def _of_family(cx: Context, name: str, stem: str, base_name: str) -> Value:
    base = _member(cx, stem, base_name)
    assert type(base) is Class
    if (name,) not in base.slots:  # as if it had always been there, so it needs no journal
        base.slots[name,] = Class(0, name.rpartition(".")[2], (external(name), *base.mro), base.open)
    member: Value = base.slots[name,]
    return member


def modelled(cx: Context, value: Value) -> Value:
    """The class or function of a model that stands for a library's name, or else the value itself."""
    if type(value) is not External:
        return value
    if value.name in ("os.environ", "os.getenv") and cx.activation.scope.file.is_installed:
        unset = Dict(cx.heap.epoch)  # a library's switches are taken to have their defaults
        return unset if value.name == "os.environ" else cx.load(unset, "get")
    module, _, name = value.name.rpartition(".")
    if (stem := MODELLED_IN_PYTHON.get(value.name)) is not None:
        return _member(cx, stem, name)
    if module.startswith(f"{PACKAGE}.") and cx.activation.scope.file.is_model:
        return _member(cx, module.removeprefix(f"{PACKAGE}."), name)
    package = module.partition(".")[0]
    for pattern, stem, base in MODELLED_FAMILIES.get(package, ()):
        if module.islower() and pattern.fullmatch(name):
            return _of_family(cx, f"{package}.{name}", stem, base)
    return value


def driver_of(cx: Context, instance: Instance) -> Value | None:
    """The model's method that uses an object as its framework would, where no program does."""
    bases = (base for base in instance.cls.mro if type(base) is Class and base.site is None)
    return cx.load(instance, _DRIVER) if any(_DRIVER in base.slots for base in bases) else None


@function(f"{HELPERS}.driven_by")
def _driven_by(host: Host, arguments: Arguments) -> Value:
    activation = cast(Context, host).activation
    if activation.function is not None and activation.scope.file.is_model and not activation.frame.framework:
        name, framework = activation.function.name, as_str(required(arguments, 0)) or ""
        activation.frame = Frame(name, host.site, activation.frame, None, None, host.clock, framework)
    return NONE


def _place(cx: Context, arguments: Arguments, at_return: bool) -> Value:
    hook = user_function(cx.load(required(arguments, 0), as_str(required(arguments, 1)) or ""))
    if type(hook) is Function:
        cx.activation.scope.slots[PLACE] = return_of(hook, cx.program.executed) if at_return else hook.site
    return NONE


function(f"{HELPERS}.place_at")(lambda cx, arguments: _place(cast(Context, cx), arguments, False))
function(f"{HELPERS}.place_at_return")(lambda cx, arguments: _place(cast(Context, cx), arguments, True))


@function(f"{HELPERS}.place_at_creation")
def _place_at_creation(host: Host, arguments: Arguments) -> Value:
    if type(made := required(arguments, 0)) is Instance:
        cast(Context, host).activation.scope.slots[PLACE] = made.at.site
    return NONE


@function(f"{HELPERS}.is_unreached")
def _is_unreached(host: Host, arguments: Arguments) -> Value:
    hook = user_function(host.load(required(arguments, 0), as_str(required(arguments, 1)) or ""))
    return boolean(host, type(hook) is Function and hook.node not in cast(Context, host).program.reached)


@function(f"{HELPERS}.arguments_of_caller")
def _arguments_of_caller(host: Host, arguments: Arguments) -> Value:
    """By name. One that a subclass's `__init__` also has is unknown, since that one's value would count."""
    activation, given = cast(Context, host).activation, Dict(host.heap.epoch)
    if activation.function is None:
        return given
    signature, variables = activation.function.node.args, activation.scope.slots
    for parameter in (*signature.posonlyargs, *signature.args, *signature.kwonlyargs)[1:]:
        given.slots[parameter.arg] = present(variables.get(parameter.arg) or unknown(host))
    if signature.kwarg is not None and type(more := variables.get(signature.kwarg.arg)) is Dict:
        given.slots.update({name: value for name, value in more.slots.items() if name is not REST})
    for outer in list(activation.frame.chain())[1:]:
        if outer.receiver is activation.frame.receiver and outer.definition is not None:
            shadowing = cast(Definition, outer.definition.node).args
            for parameter in (*shadowing.args, *shadowing.kwonlyargs):
                if parameter.arg in given.slots:
                    given.slots[parameter.arg] = unknown(host, "a subclass may give it another value")
    return given
