"""Finds the statement after which a line cannot run again, so that a hover need not wait for the rest."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final

from gradsight.source.file import SourceFile, first_line_of

_DEFERRED: Final = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.GeneratorExp)
_REPEATING: Final = (ast.ListComp, ast.SetComp, ast.DictComp)


class _Routes:
    """All that leads to a line, where that is only plain functions of the top level, called by name."""

    def __init__(self, file: SourceFile, line: int) -> None:
        self.file, self.line = file, line
        self.functions: dict[str, ast.FunctionDef] = {}
        self.calls: list[ast.Name] = []

    def trace(self) -> bool:
        """False if the line may also be reached in a way that the syntax does not show."""
        pending = [(statement, "") for statement in self.file.tree.body if self.leads_there(statement)]
        while pending:
            statement, callee = pending.pop()
            nodes = list(ast.walk(statement))
            uses = [node for node in nodes if type(node) is ast.Name and node.id == callee]
            if callee and not uses:
                continue
            self.calls += uses
            if not {node.func for node in nodes if type(node) is ast.Call}.issuperset(uses):
                return False
            inside = nodes[1:] if _is_plain_function(statement, nodes) else nodes
            if any(isinstance(node, _DEFERRED) and self.leads_there(node) for node in inside):
                return False
            if type(statement) is ast.FunctionDef and any(_is_in_header(use, statement) for use in uses):
                return False
            if type(statement) is ast.FunctionDef and self.functions.get(statement.name) is not statement:
                if statement.name in self.functions:
                    return False
                self.functions[statement.name] = statement
                pending += [(other, statement.name) for other in self._mentioning(statement.name)]
        return True

    def _mentioning(self, name: str) -> Iterator[ast.stmt]:
        """The text is far quicker to search than the tree. Beyond ASCII, a name has several spellings."""
        start = 0
        for statement in self.file.tree.body:
            end = statement.end_lineno or statement.lineno
            lines = self.file.lines[min(start, statement.lineno - 1) : end]
            if any(name in line or not line.isascii() for line in lines):
                yield statement
            start = end

    def holds_line(self, node: ast.stmt | ast.expr) -> bool:
        return _spans(node, self.line)

    def calls_in(self, node: ast.stmt | ast.expr) -> list[ast.Name]:
        return [call for call in self.calls if _spans(node, call.lineno)]

    def leads_there(self, node: ast.stmt | ast.expr) -> bool:
        return self.holds_line(node) or bool(self.calls_in(node))


def _spans(node: ast.stmt | ast.expr, line: int) -> bool:
    return first_line_of(node) <= line <= (node.end_lineno or node.lineno)


def _is_in_header(use: ast.Name, function: ast.FunctionDef) -> bool:
    """Defaults and annotations run with the definition, not with a call."""
    first = function.body[0]
    return (use.lineno, use.col_offset) < (first.lineno, first.col_offset)


def _is_plain_function(statement: ast.stmt, nodes: list[ast.AST]) -> bool:
    """Its body runs when it is called by name, and at no other time."""
    if type(statement) is not ast.FunctionDef or statement.decorator_list:
        return False
    return not any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)


def _run_once_by(statement: ast.stmt, routes: _Routes) -> list[ast.stmt]:
    """The block in which the statement does its last work towards the line, if that runs only once."""
    if type(statement) is ast.If:
        return statement.orelse if any(map(routes.leads_there, statement.orelse)) else statement.body
    calls = routes.calls_in(statement)
    if not isinstance(statement, ast.Expr | ast.Assign) or len(calls) != 1 or routes.holds_line(statement):
        return []
    is_repeated = any(isinstance(node, _REPEATING) for node in ast.walk(statement))
    has_other_callers = sum(call.id == calls[0].id for call in routes.calls) > 1
    return [] if is_repeated or has_other_callers else routes.functions[calls[0].id].body


def exit_point_of(file: SourceFile, line: int) -> ast.stmt | None:
    """For a program that no other file imports. `line` is numbered as in the tree."""
    routes = _Routes(file, line)
    if not routes.trace():
        return None
    exit_point, block = None, [each for each in file.tree.body if type(each) is not ast.FunctionDef]
    while last := next(filter(routes.leads_there, reversed(block)), None):
        exit_point, block = last, _run_once_by(last, routes)
    return exit_point
