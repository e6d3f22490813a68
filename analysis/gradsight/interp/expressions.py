"""Literals, and the expressions that only evaluate their parts and hand them on."""

from __future__ import annotations

import ast
from typing import Final

from gradsight.domain.unknowns import with_source
from gradsight.domain.values import NO_ITEMS, NONE, Const, Dict, Items, Kind, Slice, Tuple, Unknown, Value
from gradsight.interp import attributes, containers, operators
from gradsight.interp.context import Context, site_of
from gradsight.interp.truth import negation
from gradsight.semantics.host import Arguments, boolean, counter, new_list, scalar, unknown
from gradsight.semantics.python import dicts
from gradsight.semantics.python.folding import LONGEST_TEXT, MOST_BITS
from gradsight.semantics.python.lists import new_set
from gradsight.semantics.python.paths import text_of
from gradsight.semantics.selection import derived
from gradsight.semantics.sequences import bounded, items_of
from gradsight.trace.tri import all_of

BINARY_NAMES: Final[dict[type[ast.AST], str]] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Is: "is",
    ast.IsNot: "is",
}
_UNARY_NAMES: Final[dict[type[ast.AST], str]] = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}


def _elements(cx: Context, nodes: list[ast.expr]) -> Items:
    if ast.Starred not in map(type, nodes):
        return bounded(cx, Items(tuple([cx.eval(node) for node in nodes]), True, len(nodes)))
    items = NO_ITEMS
    for node in nodes:
        items = items.plus(
            items_of(cx, cx.eval(node.value)) if type(node) is ast.Starred else Items.of([cx.eval(node)])
        )
    return bounded(cx, items)


def eval_constant(cx: Context, node: ast.Constant) -> Value:
    if type(node.value) is int and node.value.bit_length() > MOST_BITS:
        return counter(cx, 1)
    if type(node.value) in (str, bytes) and len(node.value) > LONGEST_TEXT:  # type: ignore[arg-type]
        return scalar(cx, Kind.STR if type(node.value) is str else Kind.PLAIN)
    return Const(node.value)


def eval_tuple(cx: Context, node: ast.Tuple) -> Value:
    return Tuple(_elements(cx, node.elts))


def eval_list(cx: Context, node: ast.List) -> Value:
    return new_list(cx, _elements(cx, node.elts))


def eval_set(cx: Context, node: ast.Set) -> Value:
    return new_set(cx, Arguments([Tuple(_elements(cx, node.elts))]))


def eval_dict(cx: Context, node: ast.Dict) -> Value:
    table = Dict(cx.heap.epoch)
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            dicts.merge_into(cx, table, cx.eval(value))
        else:
            dicts.assign(cx, table, cx.eval(key), cx.eval(value))
    return table


def eval_formatted(cx: Context, node: ast.JoinedStr) -> Value:
    parts: list[str | None] = []
    values = [
        text_of(cx.eval(part.value if type(part) is ast.FormattedValue else part)) for part in node.values
    ]
    for part, value in zip(node.values, values, strict=True):
        plain = type(part) is not ast.FormattedValue or (part.conversion == -1 and part.format_spec is None)
        parts.append(str(value.value) if plain and isinstance(value, Const) else None)
    text = "".join(part or "" for part in parts)
    return scalar(cx, Kind.STR) if None in parts or len(text) > LONGEST_TEXT else derived(Const(text), values)


def eval_slice(cx: Context, node: ast.Slice) -> Value:
    return Slice(*(NONE if part is None else cx.eval(part) for part in (node.lower, node.upper, node.step)))


def eval_attribute(cx: Context, node: ast.Attribute) -> Value:
    owner = cx.eval(node.value)
    site = cx.site = site_of(cx, node)
    value = attributes.load(cx, owner, node.attr)
    return with_source(value, site, owner) if type(value) is Unknown else value


def eval_subscript(cx: Context, node: ast.Subscript) -> Value:
    owner, index = cx.eval(node.value), cx.eval(node.slice)
    site = cx.site = site_of(cx, node)
    item = containers.subscript(cx, owner, index)
    return with_source(item, site, owner) if type(item) is Unknown else item


def eval_binary(cx: Context, node: ast.BinOp) -> Value:
    left, right = cx.eval(node.left), cx.eval(node.right)
    cx.site = site_of(cx, node)
    return operators.operate(cx, BINARY_NAMES[type(node.op)], left, right)


def eval_unary(cx: Context, node: ast.UnaryOp) -> Value:
    operand = cx.eval(node.operand)
    cx.site = site_of(cx, node)
    if type(node.op) is ast.Not:
        return negation(cx, operand)
    return operators.unary(cx, _UNARY_NAMES[type(node.op)], operand)


def eval_comparison(cx: Context, node: ast.Compare) -> Value:
    left, results = cx.eval(node.left), []
    for operator, operand in zip(node.ops, node.comparators, strict=True):
        right = cx.eval(operand)
        cx.site = site_of(cx, node)
        if isinstance(operator, ast.In | ast.NotIn):
            result = containers.contains(cx, right, left)
        else:
            result = operators.operate(cx, BINARY_NAMES[type(operator)], left, right)
        results.append(negation(cx, result) if isinstance(operator, ast.NotIn | ast.IsNot) else result)
        left = right
    return results[0] if len(results) == 1 else boolean(cx, all_of(map(cx.truth, results)))


def eval_named(cx: Context, node: ast.NamedExpr) -> Value:
    value = cx.eval(node.value)
    cx.assign(node.target, value)
    return value


def eval_unmodelled(cx: Context, node: ast.expr) -> Value:
    return unknown(cx, "this kind of expression is not followed")
