"""A parsed script or notebook."""

from __future__ import annotations

import ast
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Final, TypeVar, cast

from gradsight.source.assembly import Part, assemble
from gradsight.source.cell_markers import is_marker
from gradsight.source.code import Code
from gradsight.source.content import Content
from gradsight.source.decoding import split_lines
from gradsight.source.notebook import split_tag
from gradsight.source.outline import divide
from gradsight.source.prompts import prompt_of
from gradsight.source.reads import TEXT, Read, current_reads, note, recorded
from gradsight.source.spans import Problem, Span

F = TypeVar("F", bound=Callable[..., Any])
Located = ast.expr | ast.stmt | ast.arg | ast.keyword | ast.alias

TRAITS: Final[dict[str, Callable[..., object]]] = {}  # by the name under which a read of one is recorded


@dataclass(eq=False)
class SourceFile:
    """One program. A notebook's cells are joined in the order in which they run."""

    path: str
    _content: Content
    _lines: list[str]
    tree: ast.Module  # always present: a statement that does not parse has a stand-in
    syntax_errors: tuple[Problem, ...]
    code: Code | None  # what `tree` was parsed from; None in a plain script
    parts: tuple[Part, ...]  # in the tree's order; none if that is the file's
    unchecked: tuple[Problem, ...]  # Python code that `tree` leaves out
    is_marimo: bool
    _mended: list[str] | None  # of a plain script: the lines that `tree` was parsed from
    # The number of the tree and of each definition outside a function. Empty until `divide` is called.
    definitions: dict[ast.AST, int] = field(default_factory=dict, repr=False)
    derived: dict[object, Any] = field(default_factory=dict, repr=False)
    is_model: bool = False  # it stands for a library, so no user is shown it
    is_installed: bool = False  # it is that library's own source, rather than gradsight's model of it

    def __post_init__(self) -> None:
        self._starts = [part.start for part in self.parts]
        self._as_written = sorted((part.cell, part.offset, part.start) for part in self.parts)

    @property
    def content(self) -> Content:
        note(Read(self.path, TEXT))
        return self._content

    @property
    def lines(self) -> list[str]:
        """As written, without their line ends, numbered as `tree` numbers them."""
        note(Read(self.path, TEXT))
        return self._lines

    @property
    def line_count(self) -> int:
        """No read is recorded, so no result may depend on it."""
        return len(self._lines)

    @property
    def mended(self) -> list[str]:
        """A plain script's lines, with a stand-in for each statement that does not parse."""
        note(Read(self.path, TEXT))
        return self._mended or []

    def divide(self) -> None:
        """From now on, the reads of a plain script are recorded for each function."""
        if self._mended is not None:
            self.definitions = divide(self.path, self.tree, self._mended)

    @property
    def runnable(self) -> str:
        """Text that Python can run, in which each node stands where `tree` says."""
        return "\n".join(self.code.lines) if self.code else cast(str, self.content)

    def span(self, node: Located) -> Span:
        line, end_line = node.lineno, node.end_lineno or node.lineno
        column = self._column(line, node.col_offset)
        end_column = self._column(end_line, node.end_col_offset or 0)
        cell, own_line = self.cell_and_line(line)
        return Span(self.path, cell, own_line, column, own_line + end_line - line, end_column)

    def header(self, node: Located) -> Span:
        """From the node's start to the end of that line."""
        whole = self.span(node)
        width = len(self._lines[node.lineno - 1].rstrip()) + 1
        note(span := Span(whole.path, whole.cell, whole.line, whole.column, whole.line, width))
        return span

    def text(self, node: Located) -> str:
        """The node's source as written, with "\\n" between lines."""
        return self.text_at(self.span(node))

    def text_at(self, span: Span) -> str:
        note(span)
        first = self.tree_line(span.cell, span.line)
        lines = self._lines[first - 1 : first + span.end_line - span.line]
        if not lines:
            return ""
        lines[-1] = lines[-1][: span.end_column - 1]
        lines[0] = lines[0][span.column - 1 :]
        return "\n".join(lines)

    def starts_cell(self, tree_line: int) -> bool:
        """Whether a cell starts here. In a script, one starts on the first line and after each marker."""
        if self.cell_and_line(tree_line)[1] == 1:
            return True
        return self.code is not None and is_marker(self.lines[tree_line - 2])

    def prompt(self, tree_line: int) -> str:
        """The console's prompt that the line starts with, such as `>>> `; nearly always empty."""
        if self.code is None or not self.code.shifts[tree_line - 1]:
            return ""
        return prompt_of(self.lines[tree_line - 1])

    def tree_line(self, cell: int, line: int) -> int:
        """The number that `tree` gives to a span's line."""
        if not self.parts:
            return line
        _, offset, start = self._as_written[bisect_right(self._as_written, (cell, line)) - 1]
        return start + line - offset

    def cell_and_line(self, tree_line: int) -> tuple[int, int]:
        if not self.parts:
            return 0, tree_line
        part = self.parts[bisect_right(self._starts, tree_line - 1) - 1]
        return part.cell, tree_line - part.start + part.offset

    def _column(self, line: int, byte_offset: int) -> int:
        text = self._lines[line - 1]
        if self.code is not None:
            byte_offset += self.code.shifts[line - 1]
        if text.isascii():
            return 1 + min(byte_offset, len(text))  # a stand-in may be longer than its line
        return 1 + len(text.encode()[:byte_offset].decode(errors="ignore"))


def first_line_of(node: Located) -> int:
    """The node's first line in the tree, decorators included."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def cached_on_file(compute: F) -> F:
    """Caches a function's results on the file that is its first argument, so that they die with it.

    Each caller counts as having read what the function did. So a result must not read more by itself later.
    """

    @wraps(compute)
    def cached(file: SourceFile, *others: object) -> object:
        key = (compute, *others) if others else compute
        known = file.derived.get(key)
        if known is None:
            result, reads = recorded(compute, file, *others)
            known = file.derived[key] = result, tuple(reads)
        if known[1] and (current := current_reads.get()) is not None:
            current.update(known[1])
        return known[0]

    return cast(F, cached)


def trait(compute: F) -> F:
    """Like `cached_on_file`, for a function of a file, or of a file and a node, that gives plain data.

    A result that asked it about the file or a definition rests on its answer alone, not on what it read.
    """
    name = f"{compute.__module__.rpartition('.')[2]}.{compute.__name__}"

    @wraps(compute)
    def cached(file: SourceFile, *node: ast.AST) -> object:
        key = (compute, *node) if node else compute
        known = file.derived.get(key)
        if known is None:
            result, reads = recorded(compute, file, *node)
            number = file.definitions.get(node[0] if node else file.tree)
            answer = Read(file.path, name, number or 0)
            known = file.derived[key] = result, tuple(reads) if number is None else (answer,)
        if known[1] and (current := current_reads.get()) is not None:
            current.update(known[1])
        return known[0]

    TRAITS[name] = cached if compute.__code__.co_argcount > 1 else lambda file, _: cached(file)
    return cast(F, cached)


def code_cells(content: Content) -> dict[int, list[str]]:
    """The lines of each code cell, by the cell's number; a script is cell 0."""
    if isinstance(content, str):
        return {0: split_lines(content)}
    cells = enumerate(content, 1)
    return {number: split_lines(split_tag(cell)[1]) for number, cell in cells if cell is not None}


def parse_source(path: str, content: Content) -> SourceFile:
    """Raises only `SourceTooLarge`."""
    return SourceFile(path, content, *assemble(path, content))
