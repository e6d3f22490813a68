"""Finds statements and comments in code that may be broken, where `tokenize` would give up."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_MARK = re.compile(r"""'''|\"\"\"|['"#()\[\]{}]""")
_STRING_REST = {quote: re.compile(rf"(?:[^\\]|\\.)*?{quote}") for quote in ("'", '"', "'''", '"""')}


@dataclass(slots=True)
class Lexer:
    """Tracks open strings, brackets and continuations, one line at a time."""

    depth: int = 0
    quote: str = ""
    joined: bool = False

    @property
    def between_statements(self) -> bool:
        return not (self.depth or self.quote or self.joined)

    def feed(self, line: str) -> int:
        """Where the line's comment starts, or its length if it has none."""
        position = 0
        while True:
            if self.quote:
                rest = _STRING_REST[self.quote].match(line, position)
                if rest is None:
                    break
                self.quote, position = "", rest.end()
            mark = _MARK.search(line, position)
            if mark is None:
                break
            position = mark.end()
            if mark[0] == "#":
                self.joined = False
                return mark.start()
            if mark[0] in "([{":
                self.depth += 1
            elif mark[0] in ")]}":
                self.depth = max(0, self.depth - 1)
            else:
                self.quote = mark[0]
        self.joined = line.endswith("\\")
        if len(self.quote) == 1 and not self.joined:
            self.quote = ""
        return len(line)


class LogicalLine(NamedTuple):
    """A simple statement or a block's header. Rows count from 0."""

    first: int
    last: int
    indent: str
    code_end: int  # in the last row, before any comment


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t\f"))].rpartition("\f")[2]


def has_code(line: str) -> bool:
    return line.lstrip(" \t\f")[:1] not in ("", "#")


def logical_lines(lines: Sequence[str]) -> Iterator[LogicalLine]:
    """The statements, up to the first that leaves a bracket or a string open."""
    lexer = Lexer()
    first = None
    for row, line in enumerate(lines):
        if first is None:
            if not has_code(line):
                continue
            first = row
        code_end = lexer.feed(line)
        if lexer.between_statements:
            yield LogicalLine(first, row, indent_of(lines[first]), code_end)
            first = None
    if first is not None:
        last = end_of_block(lines, first, first)
        yield LogicalLine(first, last, indent_of(lines[first]), len(lines[last]))


def end_of_block(lines: Sequence[str], first: int, last: int) -> int:
    """The last row of the indented block under the statement in rows `first` to `last`."""
    width = len(indent_of(lines[first]))
    lexer = Lexer()
    for row in range(last + 1, len(lines)):
        line = lines[row]
        if lexer.quote or has_code(line):
            if not lexer.quote and len(indent_of(line)) <= width and line.lstrip()[:1] not in ")]}":
                break
            lexer.feed(line)
            last = row
    return last
