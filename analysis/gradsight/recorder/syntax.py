"""What the source says about a running instruction: its expression, its loops and its statement."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import sys
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from gradsight.source.spans import Span

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.Lambda, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


class Site(NamedTuple):
    span: Span
    node: Any  # None if the source cannot be read
    statement: Any
    loops: tuple[Span, ...]  # the headers of those around it in its function, outermost first
    target: str | None  # the variable or attribute that the value is assigned to


def _shown_path(path: str) -> str:
    """IPython's cells have made-up file names, and its tracebacks call them `In[3]`."""
    shell = (
        sys.modules["IPython"].get_ipython() if hasattr(sys.modules.get("IPython"), "get_ipython") else None
    )
    name_cell = getattr(getattr(shell, "compile", None), "format_code_name", None)
    cell = name_cell and name_cell(path)
    return os.path.abspath(cell[1] if cell else path)


class ParsedFile:
    def __init__(self, path: str) -> None:
        self.path = path and _shown_path(path)
        self._lines = linecache.getlines(path)
        self.text = "".join(self._lines)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.tree = ast.parse(self.text)
        except (SyntaxError, ValueError):
            self.tree = ast.parse("")
        self._parents: dict[Any, Any] = {}
        self._ending: dict[tuple[int, int], list[Any]] = {}  # outermost first
        self._statements: dict[int, Any] = {}  # the innermost one on each line
        for node in ast.walk(self.tree):
            self._parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, (ast.expr, ast.stmt)):
                self._ending.setdefault((node.end_lineno or 0, node.end_col_offset or 0), []).append(node)
            if isinstance(node, ast.stmt):
                self._statements.update(dict.fromkeys(range(node.lineno, (node.end_lineno or 0) + 1), node))

    def _column(self, line: int, offset: int) -> int:
        return len(self._lines[line - 1].encode()[:offset].decode(errors="ignore")) + 1

    def span_at(self, line: int, offset: int, end_line: int, end_offset: int) -> Span:
        return Span(
            self.path, 0, line, self._column(line, offset), end_line, self._column(end_line, end_offset)
        )

    def span(self, node: Any) -> Span:
        return self.span_at(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)

    def _rest_of_line(self, line: int, offset: int) -> Span:
        text = self._lines[line - 1].rstrip() if 0 < line <= len(self._lines) else ""
        return Span(self.path, 0, line, offset + 1, line, max(len(text), offset + 1) + 1)

    def header(self, node: Any) -> Span:
        return self._rest_of_line(node.lineno, node.col_offset)

    def parent(self, node: Any) -> Any:
        return self._parents.get(node)

    def ancestors(self, node: Any) -> Iterator[Any]:
        while (node := self._parents.get(node)) is not None:
            yield node

    def _node_at(self, line: int, position: tuple[Any, ...]) -> Any:
        """Python moves the start of a call that spans lines, so the end decides."""
        start, end, column, end_column = position
        candidates = self._ending.get((end, end_column), [])
        exact = [node for node in candidates if (node.lineno, node.col_offset) == (start, column)]
        chained = [node for node in candidates if isinstance(node, (ast.Call, ast.Attribute))]
        if exact or chained:
            return (exact or chained)[-1]
        statement = self._statements.get(line)  # Python 3.9 and 3.10 know only the line
        return getattr(statement, "value", None) or statement

    def site(self, line: int, position: tuple[Any, ...]) -> Site:
        node = self._node_at(line, position)
        if node is None:
            return Site(self._rest_of_line(line, 0), None, None, (), None)
        around = [node, *self.ancestors(node)]
        statement = next(part for part in around if isinstance(part, ast.stmt))
        scope = next((index for index, part in enumerate(around) if isinstance(part, _SCOPES)), None)
        loops = tuple(self.header(part) for part in reversed(around[:scope]) if isinstance(part, _LOOPS))
        if isinstance(node, (ast.For, ast.AsyncFor)):
            node = node.iter
        span = self.header(node) if isinstance(node, ast.stmt) and hasattr(node, "body") else self.span(node)
        return Site(span, node, statement, loops, _target(statement, node))

    def definition(self, name: str, first_line: int) -> Any:
        """`first_line` is a code object's, which is that of the first decorator."""
        for node in self._parents:
            if isinstance(node, _FUNCTIONS) and node.name == name:
                if first_line in (node.lineno, *(decorator.lineno for decorator in node.decorator_list)):
                    return node
        return None

    def class_named(self, qualified: str) -> Any:
        classes = (node for node in self._parents if isinstance(node, ast.ClassDef))
        return next((node for node in classes if node.name == qualified.rpartition(".")[2]), None)


def _target(statement: Any, node: Any) -> str | None:
    if isinstance(statement, ast.AugAssign) and node is statement:
        targets: list[Any] = [statement.target]
    elif getattr(statement, "value", None) is node:
        targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    else:
        return None
    return getattr(targets[0], "id", None) or getattr(targets[0], "attr", None)


def called_name(node: Any) -> str:
    """`no_grad` for `torch.no_grad()` and for `torch.no_grad`."""
    callee = node.func if isinstance(node, ast.Call) else node
    return str(getattr(callee, "attr", None) or getattr(callee, "id", ""))


def is_running_total(site: Site) -> bool:
    """Whether the statement has the form `total += x` or `total = total + x`."""
    statement, node = site.statement, site.node
    if isinstance(statement, ast.AugAssign):
        return node is statement and isinstance(statement.op, ast.Add)
    if not (isinstance(statement, ast.Assign) and node is statement.value and isinstance(node, ast.BinOp)):
        return False
    return ast.unparse(statement.targets[0]) in (ast.unparse(node.left), ast.unparse(node.right))


def may_be_reset(file: ParsedFile, statement: Any) -> bool:
    """Whether the innermost loop around a running total also assigns it anew, perhaps only rarely."""
    total = ast.unparse(statement.target if isinstance(statement, ast.AugAssign) else statement.targets[0])
    loop = next((part for part in file.ancestors(statement) if isinstance(part, _LOOPS)), statement)
    others = (part for part in ast.walk(loop) if isinstance(part, ast.Assign) and part is not statement)
    targets = (
        one for other in others for target in other.targets for one in getattr(target, "elts", [target])
    )
    return total in map(ast.unparse, targets)


def is_displayed(file: ParsedFile, node: Any) -> bool:
    """Whether the value goes straight into `print` or an f-string."""
    parent = file.parent(node)
    return isinstance(parent, ast.FormattedValue) or (
        isinstance(parent, ast.Call) and called_name(parent) == "print"
    )


class Function:
    """One code object of the user's."""

    def __init__(self, code: CodeType, file: ParsedFile) -> None:
        self.code, self.file = code, file
        self.is_comprehension = code.co_name in _COMPREHENSIONS
        self.definition = file.definition(code.co_name, code.co_firstlineno)
        owner = file.parent(self.definition)
        self.is_method = isinstance(owner, ast.ClassDef) and code.co_argcount > 0
        self.name = "" if code.co_name.startswith("<") else code.co_name
        if isinstance(owner, ast.ClassDef):
            self.name = f"{owner.name}.{self.name}"
        self.header = self.definition and file.header(self.definition)
        self.decorators = tuple(map(file.span, self.definition.decorator_list)) if self.definition else ()
        self._sites: dict[int, Site] = {}

    @functools.cached_property
    def _positions(self) -> list[tuple[Any, ...]]:
        return list(self.code.co_positions()) if hasattr(self.code, "co_positions") else []

    def site(self, offset: int, line: int | None) -> Site:
        site = self._sites.get(offset)
        if site is None:
            position = self._positions[offset // 2] if self._positions else (None,) * 4
            site = self._sites[offset] = self.file.site(line or self.code.co_firstlineno, position)
        return site

    @property
    def reached(self) -> Iterator[Span]:
        return (site.span for site in self._sites.values())
