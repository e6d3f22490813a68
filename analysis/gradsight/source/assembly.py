"""Makes one parsed program of a script, a script with cell markers, a marimo notebook or a Jupyter one."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gradsight.source.cell_markers import commented_cells, marker_rows, script_cells
from gradsight.source.code import Code
from gradsight.source.content import Content
from gradsight.source.decoding import split_lines
from gradsight.source.marimo import Notebook, read_marimo
from gradsight.source.notebook import Cells, split_tag
from gradsight.source.parsing import ParseError, parse_and_mend, parse_tolerantly, try_parse
from gradsight.source.spans import Problem, Span


class Part(NamedTuple):
    """Lines that follow one another both in the file and in its tree."""

    start: int  # how many lines precede it in the tree
    cell: int
    offset: int  # how many precede it in its cell, or in the script


class Assembled(NamedTuple):
    """The parts of a `SourceFile` that come from parsing; that class describes the fields."""

    lines: list[str]
    tree: ast.Module
    syntax_errors: tuple[Problem, ...]
    code: Code | None
    parts: tuple[Part, ...]
    unchecked: tuple[Problem, ...]
    is_marimo: bool = False
    mended: list[str] | None = None


def assemble(path: str, content: Content) -> Assembled:
    """Raises only `SourceTooLarge`."""
    if not isinstance(content, str):
        return _jupyter(path, content)
    lines = split_lines(content)
    markers = marker_rows(content, lines)
    code, magics = _marked_script(lines, markers) if markers else (None, [])
    mended = list(code.lines if code else lines)
    tree, errors = parse_and_mend(mended)
    if "marimo" in content and (notebook := read_marimo(lines, tree)):
        return _marimo(path, lines, notebook, errors)
    unchecked = tuple(_under_magic(path, 0, lines, row, magic) for row, magic in magics)
    problems = _placed(path, 0, lines, code, errors)
    return Assembled(lines, tree, problems, code, (), unchecked, mended=None if code else mended)


def _marked_script(lines: list[str], markers: list[int]) -> tuple[Code, list[tuple[int, str]]]:
    """The code of a `# %%` script, and the row and name of each cell magic that hides Python code."""
    magics = list(commented_cells(lines, markers))
    if try_parse("\n".join(lines)) is not None:  # valid Python has no other reading
        return Code.of(lines), magics
    code = Code.of([])
    for cell in script_cells(lines, markers):
        if cell.unread:
            magics.append((len(code.lines) + cell.unread[0], cell.unread[1]))
        code.extend(cell.code)
    return code, magics


def _marimo(path: str, lines: list[str], notebook: Notebook, errors: list[ParseError]) -> Assembled:
    parts: list[Part] = []
    moved: list[str] = []
    code = Code.of([])
    for rows in notebook.order:
        parts.append(Part(len(moved), 0, rows.start))
        moved += lines[rows.start : rows.stop]
        code.extend(Code.of(notebook.code.lines[rows.start : rows.stop]))
    reason = "marimo does not run it, since it is disabled or depends on a cell that is"
    return Assembled(
        moved,
        parse_tolerantly(code.lines)[0],
        _placed(path, 0, lines, None, sorted([*errors, *notebook.errors])),
        code,
        tuple(parts),
        tuple(_skipped(path, 0, lines, row, reason) for row in notebook.disabled),
        is_marimo=True,
    )


def _jupyter(path: str, cells: Cells) -> Assembled:
    """Each cell is parsed alone, so that an open bracket spoils no other."""
    from gradsight.source.ipython import Shell, dialect_stand_in  # slow to import, and no script needs it

    shell = Shell()
    all_lines: list[str] = []
    all_code = Code.of([])
    body: list[ast.stmt] = []
    parts, unchecked = [], []
    problems: list[Problem] = []
    for number, cell in enumerate(cells, 1):
        if cell is None:
            continue
        reason, text = split_tag(cell)
        lines = split_lines(text)
        if reason:
            code = dialect_stand_in(lines)
            unchecked.append(_skipped(path, number, lines, 0, reason))
        else:
            code, unread = shell.read(lines)
            if unread:
                unchecked.append(_under_magic(path, number, lines, *unread))
        tree, errors = parse_tolerantly(code.lines)
        body += ast.increment_lineno(tree, len(all_lines)).body
        problems += _placed(path, number, lines, code, errors)
        parts.append(Part(len(all_lines), number, 0))
        all_lines += lines
        all_code.extend(code)
    if not all_lines:
        all_lines, all_code = [""], Code.of([""])
    tree = ast.Module(body, [])
    return Assembled(all_lines, tree, tuple(problems), all_code, tuple(parts), tuple(unchecked))


def _placed(
    path: str, cell: int, lines: Sequence[str], code: Code | None, errors: Iterable[ParseError]
) -> tuple[Problem, ...]:
    problems = []
    for error in errors:
        edge = len(lines[error.line - 1]) + 1
        shift = code.shifts[error.line - 1] if code else 0
        column, end_column = min(error.column + shift, edge), min(error.end_column + shift, edge)
        span = Span(path, cell, error.line, column, error.line, end_column)
        problems.append(Problem(span, error.message, error.is_certain))
    return tuple(problems)


def _under_magic(path: str, cell: int, lines: Sequence[str], row: int, magic: str) -> Problem:
    return _skipped(path, cell, lines, row, f"its code is handed to `{magic}`")


def _skipped(path: str, cell: int, lines: Sequence[str], row: int, reason: str) -> Problem:
    span = Span(path, cell, row + 1, 1, row + 1, len(lines[row]) + 1)
    return Problem(span, f"this cell is not checked: {reason}")
