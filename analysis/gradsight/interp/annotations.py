"""Annotations, which give a type to a value that the interpreter has lost."""

from __future__ import annotations

import ast

from gradsight.domain.values import TRUE, External, Kind, Scope, Unknown, Value
from gradsight.interp.context import Activation, Context
from gradsight.semantics.dispatch import may_follow, names_a_module
from gradsight.semantics.nn.declarations import declare_module
from gradsight.semantics.nn.registration import IS_MODULE


def annotated_class(cx: Context, annotation: ast.expr | None, scope: Scope) -> Value | None:
    """Only a plain name counts: with `Optional[...]` or a union, the value may be something else."""
    if not isinstance(annotation, ast.Name | ast.Attribute):
        return None
    outer, site = cx.activation, cx.site
    cx.activation = Activation(scope, outer.frame)
    try:
        return cx.eval(annotation)
    finally:
        cx.activation, cx.site = outer, site


def note_class(cx: Context, value: Value, cls: Value | None) -> None:
    if type(value) is not Unknown or value.kind is not Kind.ANY or value.tensor is not None or cls is None:
        return
    if names_a_module(cls):
        value.slots[IS_MODULE] = TRUE
    elif type(cls) is External and may_follow(cls.name):
        if (found := cx.installed.describe(cls.name)) is not None and found.kind == "class":
            declare_module(value, (found.name, *found.ancestors))


def annotated(cx: Context, value: Value, annotation: ast.expr | None, scope: Scope) -> Value:
    if type(value) is Unknown and value.kind is Kind.ANY:
        note_class(cx, value, annotated_class(cx, annotation, scope))
    return value
