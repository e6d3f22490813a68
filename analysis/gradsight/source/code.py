"""The Python that is parsed and run in place of a cell's text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gradsight.source.lexing import has_code, indent_of


@dataclass(slots=True)
class Code:
    """Has one line for each written line, so a position maps back by adding that line's shift."""

    lines: list[str]
    # The bytes taken from the start of each line: a prompt, a margin, a `%time`. No line is ever inserted
    # beside a statement that starts in mid-line, so a shift of 1 protects a magic that must stand first.
    shifts: list[int]

    @classmethod
    def of(cls, lines: Sequence[str]) -> Code:
        return cls(list(lines), [0] * len(lines))

    def extend(self, other: Code) -> None:
        self.lines += other.lines
        self.shifts += other.shifts

    def cut(self, row: int, start: int, end: int) -> None:
        """Removes a prefix such as a prompt from the row. Only indentation may precede `start`."""
        line = self.lines[row]
        self.lines[row] = line[:start] + line[end:]
        self.shifts[row] += len(line[start:end].encode())

    def overwrite(self, row: int, start: int, end: int, text: str = "") -> None:
        """Replaces the text between two byte offsets, and pads it so that the rest keeps its columns."""
        line = self.lines[row].encode()
        self.lines[row] = (line[:start] + text.encode().ljust(end - start) + line[end:]).decode()

    def clear(self, first: int, end: int) -> None:
        self.lines[first:end] = [""] * (end - first)

    def margin(self) -> str:
        """The indentation of the first line of code."""
        return indent_of(next(filter(has_code, self.lines), ""))

    def dedent(self) -> None:
        if margin := self.margin():
            for row, line in enumerate(self.lines):
                if line.startswith(margin):
                    self.cut(row, 0, len(margin))
