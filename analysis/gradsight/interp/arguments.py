"""Evaluates the arguments of a call, and binds them to parameters."""

from __future__ import annotations

import ast

from gradsight.domain.joins import Joiner
from gradsight.domain.values import (
    REST,
    Const,
    Dict,
    Function,
    Items,
    Kind,
    PossiblyUnbound,
    Scope,
    Tuple,
    Unknown,
    Value,
)
from gradsight.interp.context import Context
from gradsight.semantics.host import Arguments, unknown
from gradsight.semantics.python.dicts import as_dict
from gradsight.semantics.sequences import bounded, items_of, some_item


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


def _add_unknown_keywords(cx: Context, arguments: Arguments, source: Value) -> None:
    is_data = type(source) is Unknown and source.kind is Kind.BATCH
    arguments.more_are_data = is_data and (arguments.more_are_data or not arguments.more_keywords)
    arguments.more_keywords = True
    cx.lose_track(source)


def _add_keywords(cx: Context, arguments: Arguments, mapping: Value) -> None:
    if type(mapping) is not Dict:
        _add_unknown_keywords(cx, arguments, mapping)
        return
    for key, value in as_dict(cx, mapping).slots.items():
        if type(key) is not str:
            _add_unknown_keywords(cx, arguments, value)
        elif type(value) is PossiblyUnbound:
            arguments.keywords[key] = Joiner(cx).values(
                value.value, unknown(cx, f"`{key}` may not be passed")
            )
        else:
            arguments.keywords[key] = value


def evaluate_arguments(cx: Context, node: ast.Call) -> Arguments:
    arguments = Arguments()
    for operand in node.args:
        if type(operand) is ast.Starred:
            _add_positional(cx, arguments, bounded(cx, items_of(cx, cx.eval(operand.value))))
        elif arguments.more_positional is None:
            arguments.positional.append(cx.eval(operand))
        else:
            _add_positional(cx, arguments, Items.of([cx.eval(operand)]))
    for keyword in node.keywords:
        if keyword.arg is None:
            _add_keywords(cx, arguments, cx.eval(keyword.value))
        else:
            arguments.keywords[keyword.arg] = cx.eval(keyword.value)
    return arguments


def bind(cx: Context, function: Function, arguments: Arguments) -> Scope:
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
                is_data = arguments.more_are_data and (found is None or isinstance(found, Const))
                found = unknown(
                    cx, f"the argument `{name}` is not known", Kind.BATCH if is_data else Kind.ANY
                )
        slots[name] = found
    if signature.vararg is not None:
        slots[signature.vararg.arg] = Tuple(arguments.after(len(named)).items())
    if signature.kwarg is not None:
        extra = Dict(cx.heap.epoch)
        extra.slots.update({name: value for name, value in keywords.items() if name not in slots})
        if arguments.more_keywords:
            kind = Kind.BATCH if arguments.more_are_data else Kind.ANY
            extra.slots[REST] = unknown(cx, "it is a keyword argument that is not known", kind)
        slots[signature.kwarg.arg] = extra
    return scope
