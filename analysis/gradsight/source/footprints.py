"""The part of a script that a result rests on, and whether an edit has left that part as it was.

A footprint is kept as text, since a run in which nothing has changed loads thousands and looks into none.
"""

from __future__ import annotations

import hashlib
import json
from bisect import bisect_right
from collections.abc import Collection
from itertools import chain
from typing import Any, NamedTuple

from gradsight.source.file import TRAITS, SourceFile, cached_on_file, first_line_of
from gradsight.source.outline import CodeLines, code_lines
from gradsight.source.reads import BODY, OUTLINE, TEXT, Body, Read
from gradsight.source.spans import Span


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class _Footprint(NamedTuple):
    outline: str  # its digest
    parts: dict[str, list[int]]  # the definitions whose body was read, and those asked for each trait
    digest: str  # of those bodies and answers
    lines: str  # a bit for each line, in hexadecimal: whether it holds code that was read


class _Unit(NamedTuple):
    """The outline or a body."""

    code: CodeLines
    digest: str
    first: int  # its first line
    bits: int  # one for each line from there, set if it is in `code`
    is_mended: bool  # it has a stand-in, so its text is not that of its tree


class _Units:
    """Of one file. Each is summed up when it is first needed."""

    def __init__(self, file: SourceFile) -> None:
        self.definitions: list[Any] = list(file.definitions)
        self._lines, self._written = file.mended, file.lines
        self._has_errors = bool(file.syntax_errors)
        self._units: dict[int, _Unit] = {}
        self._bodies = sorted(
            (first_line_of(node.body[0]), node.end_lineno + 1, number)
            for number, node in enumerate(self.definitions)
            if type(node.body) is Body
        )

    def __getitem__(self, number: int) -> _Unit:
        if number not in self._units:
            node = self.definitions[number]
            if number:
                edges = [first_line_of(node.body[0]), node.end_lineno + 1]
            else:
                edges = [1, *(edge for body in self._bodies for edge in body[:2]), len(self._lines) + 1]
            code = code_lines(node, chain.from_iterable(map(range, edges[::2], edges[1::2])), self._lines)
            bits, last = bytearray(b"0" * (edges[-1] - edges[0])), edges[-1] - 1
            for line in code.texts:
                bits[last - line] = ord("1")
            lines, written = self._lines, self._written
            is_mended = self._has_errors and any(lines[n - 1] != written[n - 1] for n in code.texts)
            self._units[number] = _Unit(code, _digest(code.text), edges[0], int(b"0" + bits, 2), is_mended)
        return self._units[number]

    def number_at(self, line: int) -> int:
        index = bisect_right(self._bodies, (line + 1,))
        return self._bodies[index - 1][2] if index and line < self._bodies[index - 1][1] else 0


@cached_on_file
def _units_of(file: SourceFile) -> _Units:
    return _Units(file)


def _footprint(file: SourceFile, parts: dict[str, list[int]]) -> _Footprint | None:
    units = _units_of(file)
    read, lines = [units[number] for number in (0, *parts.get(BODY, ()))], 0
    for unit in read:
        if unit.is_mended:
            return None
        lines |= unit.bits << unit.first
    traits = (name for name in parts if name != BODY)
    answers = [TRAITS[name](file, units.definitions[number]) for name in traits for number in parts[name]]
    digest = _digest(json.dumps([[unit.digest for unit in read], answers], default=sorted))
    return _Footprint(read[0].digest, parts, digest, f"{lines:x}")


def _lies_in_statement(span: Span, units: _Units, numbers: Collection[int]) -> bool:
    """Whether its text is part of one statement of these units, so that their digests cover it."""
    if (number := units.number_at(span.line)) not in numbers:
        return False
    texts, inner, _ = units[number].code
    is_whole = span.line in texts and inner.issuperset(range(span.line + 1, span.end_line + 1))
    return is_whole and span.end_column <= len(texts[span.end_line]) + 1


def footprint_of(file: SourceFile, reads: Collection[Read | Span]) -> str | None:
    """Of these reads of the file. None if they rest on all of its text."""
    if not file.definitions or Read(file.path, TEXT) in reads:
        return None
    parts: dict[str, list[int]] = {}
    for _, part, number in sorted(read for read in reads if type(read) is Read and read.part != OUTLINE):
        parts.setdefault(part, []).append(number)
    units, numbers = _units_of(file), {0, *parts.get(BODY, ())}
    if all(_lies_in_statement(read, units, numbers) for read in reads if type(read) is Span):
        return (footprint := _footprint(file, parts)) and json.dumps(footprint)
    return None


def _line_numbers(footprint: _Footprint) -> list[int]:
    return [line for line, bit in enumerate(reversed(f"{int(footprint.lines, 16):b}")) if bit == "1"]


def after_edit(footprint: str, file: SourceFile) -> tuple[str, dict[int, int]] | None:
    """The same part in the file as it is now, and where each of its lines went. None if it has changed."""
    old = _Footprint(*json.loads(footprint))
    are_declared = old.parts.keys() - {BODY} <= TRAITS.keys()
    if not (are_declared and file.definitions) or _units_of(file)[0].digest != old.outline:
        return None
    new = _footprint(file, old.parts)
    if new is None or new.digest != old.digest:
        return None
    before, after = _line_numbers(old), _line_numbers(new)
    return (json.dumps(new), dict(zip(before, after, strict=True))) if len(before) == len(after) else None
