"""Statements by line, and the values in them whose state can be asked for."""

from __future__ import annotations

import ast
import functools

Place = tuple[str, int]  # a file, and the first line of a statement


@functools.lru_cache(maxsize=64)
def statements(source: str) -> dict[int, ast.stmt]:
    """The innermost statement on each line."""
    nodes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt))
    return {line: node for node in nodes for line in range(first_line(node), node.end_lineno + 1)}


def first_line(statement: ast.stmt) -> int:
    return min(part.lineno for part in (statement, *getattr(statement, "decorator_list", ())))


def statement_start(source: str, line: int) -> int:
    statement = statements(source).get(line)
    return statement.lineno if statement else line


def subjects_of(statement: ast.stmt) -> list[ast.expr]:
    """The names and attributes that an assignment sets, or the value of a bare expression."""
    match statement:
        case ast.Assign(targets=targets):
            return [subject for target in targets for subject in _unpacked(target)]
        case ast.AugAssign(target=target) | ast.AnnAssign(target=target, value=ast.expr()):
            return _unpacked(target)
        case ast.Expr(value=value):
            return [value]
    return []


def _unpacked(target: ast.expr) -> list[ast.expr]:
    match target:
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            return [subject for part in parts for subject in _unpacked(part)]
        case ast.Name(id="_") | ast.Attribute(attr="data" | "grad"):
            return []
        case ast.Name() | ast.Attribute():
            return [target]
    return []
