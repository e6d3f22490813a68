"""Follows places through edits that leave the code as it is: comments, blank lines and other layout."""

from __future__ import annotations

import io
import tokenize
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import NamedTuple

from gradsight.source.content import Content
from gradsight.source.decoding import split_lines
from gradsight.source.spans import Span

Relocation = Callable[[Span], Span]
_Point = tuple[int, int]

_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.ENDMARKER)
_STRUCTURE = (tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT)


class _Cell(NamedTuple):
    number: int  # as in spans
    code: list[str | int]  # the text of each token, or its type if it only gives structure
    starts: list[_Point]  # of the tokens that have a text


def _cell(number: int, text: str) -> _Cell:
    text = "\n".join(split_lines(text))
    try:
        with warnings.catch_warnings(record=True):
            tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    except (tokenize.TokenError, SyntaxError):
        return _Cell(number, [text], [(1, 1)])
    tokens = [token for token in tokens if token.type not in _LAYOUT]
    starts = [(token.start[0], token.start[1] + 1) for token in tokens if token.type not in _STRUCTURE]
    code = [token.type if token.type in _STRUCTURE else token.string for token in tokens]
    return _Cell(number, code if starts else [], starts)


def _cells(content: Content) -> list[_Cell]:
    """Those that hold code. A script is one cell."""
    texts = [(0, content)] if isinstance(content, str) else enumerate(content, 1)
    return [cell for number, text in texts if text and (cell := _cell(number, text)).code]


def _moved(point: _Point, old: _Cell, new: _Cell, is_end: bool) -> _Point:
    """A point keeps its distance from the token that it lies in, or that it ends."""
    index = (bisect_left if is_end else bisect_right)(old.starts, point) - 1
    if not is_end and index + 1 < len(old.starts) and old.starts[index + 1][0] == point[0]:
        if index < 0 or old.starts[index][0] < point[0]:
            index += 1  # in the indentation, before the line's first token
    (line, column), (new_line, new_column) = old.starts[max(index, 0)], new.starts[max(index, 0)]
    shift = new_column - column if point[0] == line else 0
    return max(1, point[0] + new_line - line), max(1, point[1] + shift)


def relocation(old: Content, new: Content) -> Relocation | None:
    """Takes a place in the old text to the same code in the new. `None` if the code itself differs."""
    if old == new:
        return lambda span: span
    before, after = _cells(old), _cells(new)
    if [cell.code for cell in before] != [cell.code for cell in after]:
        return None
    pairs = {one.number: (one, other) for one, other in zip(before, after, strict=True)}

    def relocated(span: Span) -> Span:
        if span.cell not in pairs:
            return span
        one, other = pairs[span.cell]
        start = _moved((span.line, span.column), one, other, False)
        end = _moved((span.end_line, span.end_column), one, other, True)
        return Span(span.path, other.number, *start, *max(start, end))

    return relocated
