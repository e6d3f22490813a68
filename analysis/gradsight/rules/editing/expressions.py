"""Edits within a line."""

from __future__ import annotations

import ast

from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.source.spans import Edit, Span

Edits = list[Edit] | None

_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.List, ast.ListComp, ast.Dict)


def start_of(span: Span) -> Span:
    return span._replace(end_line=span.line, end_column=span.column)


def end_of(span: Span) -> Span:
    return span._replace(line=span.end_line, column=span.end_column)


def between(first: Span, second: Span) -> Span:
    """From the start of one to the start of the other."""
    return first._replace(end_line=second.line, end_column=second.column)


def joined(*parts: Edits) -> Edits:
    edits: list[Edit] = []
    for part in parts:
        if part is None:
            return None
        edits += part
    return edits


def replace(syntax: SyntaxNode, text: str) -> list[Edit]:
    return [Edit(syntax.span, text)]


def wrap(syntax: SyntaxNode, before: str, after: str) -> list[Edit]:
    edits = [Edit(start_of(syntax.span), before), Edit(end_of(syntax.span), after)]
    return [edit for edit in edits if edit.text]


def wrap_in_call(syntax: SyntaxNode, function: str) -> list[Edit]:
    if syntax.is_a(ast.Tuple) and not syntax.text.startswith("("):
        return wrap(syntax, f"{function}((", "))")
    call = syntax.parent if syntax.parent and syntax.parent.is_a(ast.Call) else None
    if syntax.is_a(ast.GeneratorExp) and call and end_of(call.span) == end_of(syntax.span):
        return wrap(syntax, f"({function}", ")")  # it shares the call's parentheses
    return wrap(syntax, f"{function}(", ")")


def as_operand(syntax: SyntaxNode) -> str:
    """Its text, fit to stand before a dot or beside an operator."""
    return syntax.text if syntax.is_a((*_ATOMS, ast.Constant)) else f"({syntax.text})"


def append(syntax: SyntaxNode, suffix: str) -> list[Edit]:
    """`x` to `x.detach()`."""
    if syntax.is_a(_ATOMS):
        return wrap(syntax, "", suffix)
    if syntax.parent and syntax.parent.is_a(ast.Attribute) and (dot := _dot(syntax.parent)):
        return [Edit(start_of(dot), suffix)]  # it has its parentheses already
    span, outer = syntax.span, syntax.parent
    around = span._replace(column=span.column - 1, end_column=span.end_column + 1)
    if outer and outer.is_a((ast.BinOp, ast.Assign)) and outer.span.covers(around):
        if syntax.source.text_at(around) == f"({syntax.text})":
            return [Edit(end_of(around), suffix)]
    return wrap(syntax, "(", ")" + suffix)


def name_span(syntax: SyntaxNode) -> Span:
    """Of the last word of a name, an attribute or what a call calls."""
    span = (syntax.part("func") if syntax.is_a(ast.Call) else syntax).span
    return span._replace(line=span.end_line, column=span.end_column - len(syntax.name))


def rename(syntax: SyntaxNode, name: str) -> list[Edit]:
    return [Edit(name_span(syntax), name)]


def _dot(syntax: SyntaxNode) -> Span | None:
    word = name_span(syntax)
    dot = word._replace(column=word.column - 1, end_column=word.column)
    return dot if dot.column >= 1 and syntax.source.text_at(dot) == "." else None


def drop_suffix(syntax: SyntaxNode) -> Edits:
    """`x.detach()` or `x.data` to `x`."""
    dot = _dot(syntax)
    return None if dot is None else [Edit(between(dot, end_of(syntax.span)), "")]


def unwrap(call: SyntaxNode, suffix: str = "") -> Edits:
    """`f(x, ...)` to `x`, in parentheses where it needs them."""
    if not call.node.args:
        return None
    inner = call.parts("args")[0]
    before, after = between(call.span, inner.span), between(end_of(inner.span), end_of(call.span))
    if inner.is_a((ast.Starred, ast.GeneratorExp)) or "#" in "".join(
        map(call.source.text_at, (before, after))
    ):
        return None
    stands_alone = call.parent is not None and call.parent.is_a((ast.stmt, ast.Call, ast.keyword))
    bare = inner.is_a(_ATOMS) or (stands_alone and not suffix)
    if bare and inner.span.line == inner.span.end_line:
        return [Edit(before, ""), Edit(after, suffix)]
    return [Edit(before, "("), Edit(after, ")" + suffix)]


def _arguments(call: SyntaxNode) -> list[SyntaxNode]:
    return sorted([*call.parts("args"), *call.parts("keywords")], key=lambda syntax: syntax.span)


def set_keyword(call: SyntaxNode, name: str, value: str) -> Edits:
    if keyword := call.keyword(name):
        return replace(keyword.part("value"), value)
    arguments, end = _arguments(call), end_of(call.span)
    closing = end._replace(column=end.column - 1, end_column=end.column - 1)
    if not arguments:
        return [Edit(closing, f"{name}={value}")]
    last = end_of(arguments[-1].span)
    if last == end:
        return None  # a generator that shares the call's parentheses
    tail = call.source.text_at(between(last, closing)).partition("#")[0]
    if ")" in tail:  # the last argument stands in parentheses
        return [Edit(closing, f"{'' if ',' in tail else ','} {name}={value}")]
    return [Edit(last, f", {name}={value}")]


def drop_keyword(call: SyntaxNode, name: str) -> Edits:
    keyword, arguments = call.keyword(name), _arguments(call)
    if keyword is None or len(arguments) < 2 or arguments[0] == keyword:
        return None
    gap = between(end_of(arguments[arguments.index(keyword) - 1].span), keyword.span)
    text = call.source.text_at(gap)
    if "#" in text or "\n" in text.partition(",")[0]:
        return None
    comma = gap._replace(column=gap.column + text.index(","))
    return [Edit(between(comma, end_of(keyword.span)), "")]
