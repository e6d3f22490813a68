"""Parses half-typed code: replaces each offending statement and tries again. All else keeps its place."""

from __future__ import annotations

import ast
import contextlib
import re
import sys
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from gradsight.source.lexing import LogicalLine, end_of_block, has_code, indent_of, logical_lines
from gradsight.source.limits import check_depth, too_deep
from gradsight.source.newer_syntax import newer_syntax_note
from gradsight.source.stand_ins import header_stand_in, statement_stand_in

_FILENAME = "<gradsight>"
_MAX_REPAIRS = 100
_REPAIR_CHARACTERS = 4_000_000  # each repair parses the whole file again
_TYPE_PARAMETERS = re.compile(r"\s*(?:async +)?(?:def|class) +\w+(\[[^()]*\])\s*[(:]")
_HANDLER = re.compile(r"\s*(?:except|finally)\b")

# Odd escapes and literals in the user's code are other tools' business.
warnings.filterwarnings("ignore", module=_FILENAME)


class ParseError(NamedTuple):
    line: int
    column: int  # may lie beyond the line's end
    end_column: int
    message: str
    is_certain: bool = True  # as in `Problem`


def parse_tolerantly(lines: Sequence[str]) -> tuple[ast.Module, list[ParseError]]:
    """Raises only `SourceTooLarge`."""
    return parse_and_mend(list(lines))


def parse_and_mend(mended: list[str]) -> tuple[ast.Module, list[ParseError]]:
    """The same, and leaves in the list the lines that the tree was parsed from."""
    lines = tuple(mended)
    errors: list[ParseError] = []
    repairs = max(3, min(_MAX_REPAIRS, _REPAIR_CHARACTERS // (1 + sum(map(len, lines)))))
    while True:
        try:
            tree = _parse("\n".join(mended))
        except SyntaxError as error:
            row = min(max(error.lineno or 1, 1), len(lines)) - 1
            if not _follows_repair(mended, lines, row) and all(known.line != row + 1 for known in errors):
                errors.append(_describe(error, row, mended))
            repairs -= 1
            before = list(mended)
            if repairs >= 0:
                _repair(mended, lines, row, error)
            if mended == before:
                _drop_rest(mended, row if repairs > -5 else 0)
        else:
            check_depth(tree, mended)
            return tree, sorted(errors, key=lambda error: error.line)


def try_parse(text: str) -> list[ast.stmt] | None:
    """Raises only `SourceTooLarge`."""
    try:
        return _parse(text).body
    except SyntaxError:
        return None


def _parse(text: str) -> ast.Module:
    try:
        if sys.version_info < (3, 11) and len(text) > 40_000:
            # There `ast.parse` overflows the C stack on a long chain, while `symtable` raises.
            import symtable

            with contextlib.suppress(SyntaxError):
                symtable.symtable(text, _FILENAME, "exec")
        return ast.parse(text, _FILENAME)
    except (RecursionError, MemoryError) as error:
        raise too_deep() from error
    except ValueError as error:
        raise SyntaxError(str(error)) from error


def _follows_repair(mended: Sequence[str], original: Sequence[str], row: int) -> bool:
    """An error on or just after a repaired line is most likely the same mistake."""
    above = next((number for number in reversed(range(row)) if has_code(original[number])), row)
    return mended[row] != original[row] or mended[above] != original[above]


def _describe(error: SyntaxError, row: int, lines: Sequence[str]) -> ParseError:
    column = max(error.offset or 1, 1)
    end = (error.end_offset or 0) if error.end_lineno == error.lineno else 0
    note = newer_syntax_note(lines, row)
    is_certain = not note and (isinstance(error, IndentationError) or error.msg.endswith("was never closed"))
    return ParseError(row + 1, column, max(end, column + 1), error.msg + note, is_certain)


def _repair(mended: list[str], original: Sequence[str], row: int, error: SyntaxError) -> None:
    statements = []
    for statement in logical_lines(mended):
        if statement.first > row:
            break
        statements.append(statement)
    if not statements:
        mended[row] = ""
    elif error.msg.startswith("expected an indented block"):
        _give_body(mended, statements)
    elif not _close_try(mended, statements, error):
        statement = statements[-1]
        if mended[statement.first] != original[statement.first]:
            _replace(mended, statement.first, end_of_block(mended, statement.first, statement.last), "")
        elif isinstance(error, IndentationError):
            _realign(mended, statements)
        else:
            _stand_in(mended, statement)


def _ends_with_colon(lines: Sequence[str], statement: LogicalLine) -> bool:
    return lines[statement.last][: statement.code_end].rstrip().endswith(":")


def _has_body(lines: Sequence[str], statement: LogicalLine) -> bool:
    following = next(filter(has_code, lines[statement.last + 1 :]), "")
    return len(indent_of(following)) > len(statement.indent)


def _give_body(mended: list[str], statements: list[LogicalLine]) -> None:
    for header in statements[-2:]:
        if _ends_with_colon(mended, header) and not _has_body(mended, header):
            mended[header.last] = mended[header.last][: header.code_end] + " pass"


def _close_try(mended: list[str], statements: list[LogicalLine], error: SyntaxError) -> bool:
    """Turns a `try` that has no handler yet into a plain block."""
    if not error.msg.startswith("expected 'except'"):
        return False
    for statement in reversed(statements):
        line = mended[statement.first]
        if re.match(r"\s*try\s*:", line):
            end = end_of_block(mended, statement.first, statement.last)
            following = next(filter(has_code, mended[end + 1 :]), "")
            if not (_HANDLER.match(following) and indent_of(following) == statement.indent):
                inline = _code(mended, statement.first, statement.last).partition(":")[2].strip()
                body = statement_stand_in(inline) if has_code(inline) else ""
                _replace(mended, statement.first, statement.last, f"{statement.indent}if 1: {body}")
                return True
    return False


def _realign(mended: list[str], statements: list[LogicalLine]) -> None:
    statement = statements[-1]
    indent = ""
    if len(statements) > 1:
        indent = statements[-2].indent + (" " if _ends_with_colon(mended, statements[-2]) else "")
    last = end_of_block(mended, statement.first, statement.last)
    _replace(mended, statement.first, last, indent + statement_stand_in(_code(mended, statement.first, last)))


def _stand_in(mended: list[str], statement: LogicalLine) -> None:
    first, last = statement.first, statement.last
    if sys.version_info < (3, 12) and (generic := _TYPE_PARAMETERS.match(mended[first])):
        blanks = " " * len(generic[1].encode())
        mended[first] = mended[first][: generic.start(1)] + blanks + mended[first][generic.end(1) :]
        return
    header = header_stand_in(_code(mended, first, last))
    if header is not None and _has_body(mended, statement):
        _replace(mended, first, last, statement.indent + header)
        return
    last = end_of_block(mended, first, last)
    text = statement_stand_in(_code(mended, first, last))
    if header is not None:
        text = f"{header} {text}"
    # Decorators would be left with nothing to decorate.
    while first and mended[first - 1].startswith(statement.indent + "@"):
        first -= 1
    _replace(mended, first, last, statement.indent + text)


def _code(lines: Sequence[str], first: int, last: int) -> str:
    return "\n".join(lines[first : last + 1]).strip()


def _replace(mended: list[str], first: int, last: int, text: str) -> None:
    mended[first : last + 1] = [text] + [""] * (last - first)


def _drop_rest(mended: list[str], row: int) -> None:
    """Blanks the file from the top-level statement that holds `row` to its end."""
    starts = [line.first for line in logical_lines(mended) if not line.indent and line.first <= row]
    _replace(mended, starts[-1] if starts and row else 0, len(mended) - 1, "")
