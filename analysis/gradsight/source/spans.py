"""Places in source text, as users see them."""

from __future__ import annotations

from typing import NamedTuple


class Span(NamedTuple):
    """Lines and columns start at 1, columns count characters, and the end column is exclusive."""

    path: str  # absolute
    cell: int  # from 1 in a notebook, where lines count within the cell; else 0
    line: int
    column: int
    end_line: int
    end_column: int

    def contains(self, line: int, column: int) -> bool:
        return (self.line, self.column) <= (line, column) < (self.end_line, self.end_column)

    def covers(self, other: Span) -> bool:
        """Whether the other span starts within this one."""
        return (self.path, self.cell) == (other.path, other.cell) and self.contains(other.line, other.column)


class Edit(NamedTuple):
    """Replaces a span, which may be empty. `text` uses "\\n"; the file's own line ends are restored."""

    span: Span
    text: str


class Problem(NamedTuple):
    """A place that does not parse, or that is not checked."""

    span: Span
    message: str
    is_certain: bool = True  # False where a newer Python might accept the code
