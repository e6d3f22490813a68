"""Scripts that editors run cell by cell in IPython, such as those with `# %%` lines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from gradsight.source.code import Code
from gradsight.source.languages import shows_python
from gradsight.source.lexing import Lexer, logical_lines

if TYPE_CHECKING:
    from gradsight.source.ipython import Cell

_MARKER = re.compile(
    r"""\#(?:
        [ \t]*%%                                      # VS Code, Spyder, PyCharm, jupytext
      | [ \t]*(?:In\[[\d ]*\]|<(?:code|markdown)cell>)  # as nbconvert and old IPython export
      | \ \+(?:[ \t]*\r?$|\ (?:\w+=|\{"|\[\w+\]))|\ -[ \t]*\r?$  # jupytext's light format
      | \ (?:COMMAND\ -{10}|Databricks\ notebook\ source|CELL\ \*{10})  # Databricks, Fabric
    )""",
    re.VERBOSE | re.MULTILINE,
)
_COMMENTED = "# MAGIC "  # Databricks puts it before each line of a cell that starts with a magic


def is_marker(line: str) -> bool:
    return _MARKER.match(line.lstrip()) is not None


def marker_rows(text: str, lines: Sequence[str]) -> list[int]:
    """The rows of the cell markers; empty for a plain script."""
    if not _MARKER.search(text):
        return []
    rows = []
    lexer = Lexer()
    for row, line in enumerate(lines):
        if not lexer.quote and is_marker(line):
            rows.append(row)
        lexer.feed(line)
    # A lone dash may end a cell, but does not show that the script has cells.
    return rows if any(lines[row].strip() != "# -" for row in rows) else []


def script_cells(lines: Sequence[str], markers: list[int]) -> Iterator[Cell]:
    """The script's cells, one for each marker, which together cover all its lines."""
    from gradsight.source.ipython import Shell  # slow to import, and few scripts need it

    shell = Shell()
    indents, opens_block = [""], False
    for start, end in pairwise(sorted({0, *markers, *(row + 1 for row in markers), len(lines)})):
        # A marker may stand inside a block, which the next cell then continues.
        continues = opens_block or Code.of(lines[start:end]).margin() in indents[1:]
        cell = shell.read(lines[start:end], dedent=not continues)
        for statement in logical_lines(cell.code.lines):
            indents = [
                *(indent for indent in indents if len(indent) < len(statement.indent)),
                statement.indent,
            ]
            opens_block = cell.code.lines[statement.last][: statement.code_end].rstrip().endswith(":")
        yield cell


def commented_cells(lines: Sequence[str], markers: list[int]) -> Iterator[tuple[int, str]]:
    """The row and name of each magic under which Databricks has made comments of Python code."""
    for start, end in pairwise([*markers, len(lines)]):
        rows = [row for row in range(start, end) if lines[row].startswith(_COMMENTED)]
        cell = [lines[row].removeprefix(_COMMENTED) for row in rows]
        if shows_python(cell) and cell[0].startswith("%") and not cell[0].startswith("%md"):
            yield rows[0], cell[0].split()[0]
