"""Turns a marimo notebook into the script that marimo runs.

marimo never calls a cell's function. It takes the body, ignores the arguments and the `return`, and runs
all bodies in one namespace in the order of their data flow. So each header becomes an `if`, and the cells
change places, while every statement keeps its columns.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from gradsight.source.code import Code
from gradsight.source.dataflow import is_private, schedule
from gradsight.source.names import Use, bound_names, global_uses, rename, words_in
from gradsight.source.parsing import ParseError
from gradsight.source.stand_ins import UNPARSED

# Importing a notebook runs no cell. The probe gives a file the second name when it calls a definition in it.
_WHEN_RUN = 'if __name__ in ("__main__", "__probed__"):'
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Notebook(NamedTuple):
    code: Code  # in the file's order
    order: list[range]  # of its rows
    errors: list[ParseError]
    disabled: list[int]  # the first row of each cell that does not run


class _Cell(NamedTuple):
    node: Any
    marker: ast.expr  # `app.cell`, `app.function(hide_code=True)`, `app.setup`
    kind: str
    body: list[ast.stmt]

    @property
    def is_disabled(self) -> bool:
        options = self.marker.keywords if isinstance(self.marker, ast.Call) else []
        return any(
            option.arg == "disabled" and getattr(option.value, "value", 0) is True for option in options
        )


def read_marimo(lines: Sequence[str], tree: ast.Module) -> Notebook | None:
    """None unless the file makes a `marimo.App` and gives it a cell."""
    app, own_names = _app_names(tree)
    cells = [cell for statement in tree.body if (cell := _as_cell(statement, app))]
    if not cells:
        return None
    code = Code.of(lines)
    uses = [global_uses(cell.body) for cell in cells]
    order, parents, conflicts = schedule(uses)
    errors = [_error(code, use.node, message) for use, message in conflicts]
    _keep_private(code, [uses[number] for number in order])
    disabled: set[int] = set()
    for number in order:
        cell = cells[number]
        if cell.kind == "cell" and (cell.is_disabled or not disabled.isdisjoint(parents[number])):
            disabled.add(number)
        errors += _unwrap(code, cell, "if False:" if number in disabled else _WHEN_RUN)
    nodes = {cell.node for cell in cells}
    others = [statement for statement in tree.body if statement not in nodes]
    errors += _mask_app(code, others, own_names)

    starts = sorted({_first_row(statement) for statement in tree.body} | {len(lines)})
    rows = {start: range(start, end) for start, end in pairwise(starts)}
    first = _first_row(cells[0].node)
    in_order = [rows.pop(_first_row(cells[number].node)) for number in order]
    after = [own for start, own in rows.items() if start > first]
    off = sorted(_first_row(cells[number].node) for number in disabled)
    return Notebook(code, [own for own in (range(first), *in_order, *after) if own], errors, off)


def _first_row(statement: ast.stmt) -> int:
    return min(part.lineno for part in (statement, *getattr(statement, "decorator_list", ()))) - 1


def _app_names(tree: ast.Module) -> tuple[str | None, set[str]]:
    """The name of the app, and all the names through which the top level reaches marimo."""
    constructors, names = set(), set()
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            modules = {alias.asname or alias.name for alias in statement.names if alias.name == "marimo"}
            constructors |= {f"{module}.App" for module in modules}
            names |= modules
        elif isinstance(statement, ast.ImportFrom) and statement.module == "marimo":
            constructors |= {alias.asname or alias.name for alias in statement.names if alias.name == "App"}
            names |= constructors
        elif isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(statement.value, ast.Call):
            match statement.value.func:
                case ast.Name(id=name):
                    called = name
                case ast.Attribute(value=ast.Name(id=module), attr=name):
                    called = f"{module}.{name}"
                case _:
                    continue
            if called in constructors and len(bound := bound_names([statement])) == 1:
                return min(bound), names | bound
    return None, names


def _member(node: ast.expr, app: str | None) -> str:
    """The attribute of the app that the node names: `cell` for `app.cell` and `app.cell(...)`."""
    match node.func if isinstance(node, ast.Call) else node:
        case ast.Attribute(value=ast.Name(id=owner), attr=name) if owner == app:
            return name
    return ""


def _as_cell(statement: ast.stmt, app: str | None) -> _Cell | None:
    if isinstance(statement, ast.With) and _member(statement.items[0].context_expr, app) == "setup":
        return _Cell(statement, statement.items[0].context_expr, "setup", statement.body)
    for decorator in getattr(statement, "decorator_list", ()):
        kind = _member(decorator, app)
        if kind == "cell" and isinstance(statement, _FUNCTIONS):
            body = statement.body[:-1] if isinstance(statement.body[-1], ast.Return) else statement.body
            return _Cell(statement, decorator, kind, body)
        if kind in ("function", "class_definition"):
            return _Cell(statement, decorator, kind, [statement])
    return None


def _keep_private(code: Code, cells: list[list[Use]]) -> None:
    """Renames a cell's private `_name` where a function reads it and a later cell sets its own `_name`."""
    taken = words_in(code.lines)
    later: set[str] = set()
    for uses in reversed(cells):
        private = {use.name for use in uses if use.binds and is_private(use.name)}
        for name in sorted(private & later & {use.name for use in uses if use.deferred}):
            rename(code, [use for use in uses if use.name == name], taken)
        later |= private


def _unwrap(code: Code, cell: _Cell, header: str) -> Iterator[ParseError]:
    node = cell.node
    if cell.kind not in ("cell", "setup"):
        code.clear(cell.marker.lineno - 1, cell.marker.end_lineno or 0)
        return
    for statement in _returns(node.body):
        if statement is not node.body[-1]:
            yield _error(code, statement, "marimo allows `return` only at the end of a cell; use `mo.stop`")
        _replace(code, statement, "pass")
    first, body = _first_row(node), node.body[0]
    row = _first_row(body)
    if code.lines[row].encode()[: body.col_offset].strip() and row == body.lineno - 1:  # beside the header
        code.overwrite(row, 0, body.col_offset, "" if first < row else "if True:")
    if first < row:
        code.clear(first, row)
        code.lines[first] = header if cell.kind == "cell" else "if True:"


def _returns(body: list[ast.stmt]) -> Iterator[ast.Return]:
    pending: list[ast.AST] = list(body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Return):
            yield node
        elif not isinstance(node, (*_FUNCTIONS, ast.expr)):
            pending += ast.iter_child_nodes(node)


def _mask_app(code: Code, statements: list[ast.stmt], names: set[str]) -> Iterator[ParseError]:
    """Takes out what makes and runs the app, so that the script needs no marimo."""
    pending = list(statements)
    while pending:
        statement = pending.pop()
        if isinstance(statement, ast.If):
            pending += [*statement.body, *statement.orelse]
        elif not hasattr(statement, "body") and any(use.name in names for use in global_uses([statement])):
            call = getattr(statement, "value", None)
            if any(_member(call, name) == "_unparsable_cell" for name in names if call):
                yield _error(code, statement, "marimo could not parse this cell")
            if isinstance(statement, ast.Import) and len(statement.names) > 1:
                continue
            _replace(code, statement, "pass")
            results = sorted(bound_names([statement]) - names)
            if results and code.lines[statement.lineno - 1].strip() == "pass":
                line = code.lines[statement.lineno - 1].rstrip().removesuffix("pass")
                code.lines[statement.lineno - 1] = line + " = ".join([*results, f"{UNPARSED}()"])


def _replace(code: Code, node: ast.stmt, text: str) -> None:
    first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
    if first == last:
        code.overwrite(first, node.col_offset, node.end_col_offset or 0, text)
    else:
        code.overwrite(first, node.col_offset, len(code.lines[first].encode()), text)
        code.clear(first + 1, last + 1)


def _error(code: Code, node: Any, message: str) -> ParseError:
    line = code.lines[node.lineno - 1].encode()
    end = node.end_col_offset if node.end_lineno == node.lineno else len(line)
    column, end_column = (1 + len(line[:offset].decode(errors="ignore")) for offset in (node.col_offset, end))
    return ParseError(node.lineno, column, end_column, message)
