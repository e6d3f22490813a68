"""A parsed script or notebook."""

from __future__ import annotations

import ast
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

from gradsight.source.content import Content
from gradsight.source.decoding import split_lines
from gradsight.source.lexing import has_code, indent_of
from gradsight.source.magics import is_python_cell, mask_magics
from gradsight.source.parsing import ParseError, parse_tolerantly
from gradsight.source.spans import Span

F = TypeVar("F", bound=Callable[..., Any])
Located = ast.expr | ast.stmt | ast.arg | ast.keyword | ast.alias


class SyntaxProblem(NamedTuple):
    span: Span
    message: str


@dataclass(eq=False)
class SourceFile:
    """One program. A notebook's code cells are joined in document order."""

    path: str
    lines: list[str]  # as written, without their line ends, numbered as `tree` numbers them
    tree: ast.Module  # always present: a statement that does not parse has a stand-in
    content: Content = ""
    cell_starts: dict[int, int] = field(default_factory=dict)  # cell number: how many `lines` precede it
    syntax_errors: tuple[SyntaxProblem, ...] = ()
    derived: dict[object, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self._cells = list(self.cell_starts)
        self._starts = list(self.cell_starts.values())

    def span(self, node: Located) -> Span:
        line, end_line = node.lineno, node.end_lineno or node.lineno
        column = self._column(line, node.col_offset)
        end_column = self._column(end_line, node.end_col_offset or 0)
        cell, own_line = self.cell_and_line(line)
        return Span(self.path, cell, own_line, column, own_line + end_line - line, end_column)

    def text(self, node: Located) -> str:
        """The node's source as written, with "\\n" between lines."""
        return self.text_at(self.span(node))

    def text_at(self, span: Span) -> str:
        lines = self.lines[
            self.tree_line(span.cell, span.line) - 1 : self.tree_line(span.cell, span.end_line)
        ]
        if not lines:
            return ""
        lines[-1] = lines[-1][: span.end_column - 1]
        lines[0] = lines[0][span.column - 1 :]
        return "\n".join(lines)

    def tree_line(self, cell: int, line: int) -> int:
        """The number that `tree` gives to a span's line."""
        return self.cell_starts.get(cell, 0) + line

    def cell_and_line(self, tree_line: int) -> tuple[int, int]:
        if not self._starts:
            return 0, tree_line
        index = bisect_right(self._starts, tree_line - 1) - 1
        return self._cells[index], tree_line - self._starts[index]

    def _column(self, line: int, byte_offset: int) -> int:
        text = self.lines[line - 1]
        if text.isascii():
            return 1 + min(byte_offset, len(text))  # a stand-in may be longer than its line
        return 1 + len(text.encode()[:byte_offset].decode(errors="ignore"))


def first_line_of(node: Located) -> int:
    """In the tree's numbering, decorators included."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def cached_on_file(compute: F) -> F:
    """For a function whose first argument is a file. An `lru_cache` would keep each edit's tree alive."""

    @wraps(compute)
    def cached(file: SourceFile, *others: object) -> object:
        key = (compute, *others) if others else compute
        if key not in file.derived:
            file.derived[key] = compute(file, *others)
        return file.derived[key]

    return cast(F, cached)


def code_cells(content: Content) -> dict[int, list[str]]:
    """The lines of each cell of Python, by the cell's number; a script is cell 0."""
    if isinstance(content, str):
        return {0: split_lines(content)}
    cells = {number: split_lines(cell) for number, cell in enumerate(content, 1) if cell is not None}
    return {number: lines for number, lines in cells.items() if is_python_cell(lines)}


def parse_source(path: str, content: Content) -> SourceFile:
    """Raises only `SourceTooLarge`."""
    all_lines: list[str] = []
    body: list[ast.stmt] = []
    starts = {}
    problems = []
    for cell, lines in code_cells(content).items():
        if cell:
            starts[cell] = len(all_lines)
            statements, errors = _parse_cell(lines, len(all_lines))
        else:
            tree, errors = parse_tolerantly(lines)
            statements = tree.body
        body += statements
        all_lines += lines
        for error in errors:
            edge = len(lines[error.line - 1]) + 1
            span = Span(
                path, cell, error.line, min(error.column, edge), error.line, min(error.end_column, edge)
            )
            problems.append(SyntaxProblem(span, error.message))
    return SourceFile(path, all_lines or [""], ast.Module(body, []), content, starts, tuple(problems))


def _parse_cell(lines: list[str], offset: int) -> tuple[list[ast.stmt], list[ParseError]]:
    """Each cell is parsed alone, so that an open bracket spoils no other."""
    masked = mask_magics(lines)
    if indent_of(next(filter(has_code, masked), "")):  # IPython allows a cell to be indented as a whole
        tree, errors = parse_tolerantly(["if 1:", *masked])
        ast.increment_lineno(tree, offset - 1)
        block = tree.body[0] if tree.body else None
        body = [*block.body, *tree.body[1:]] if isinstance(block, ast.If) else []
        return body, [error._replace(line=max(1, error.line - 1)) for error in errors]
    tree, errors = parse_tolerantly(masked)
    return ast.increment_lineno(tree, offset).body, errors
