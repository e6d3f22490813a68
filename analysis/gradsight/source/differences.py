"""Turns two versions of the sources into the edits that lead from one to the other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import takewhile

from gradsight.source.content import Content
from gradsight.source.decoding import LINE_END
from gradsight.source.spans import Edit, Span
from gradsight.source.store import SourceStore


def _cells(content: Content) -> dict[int, str]:
    return {0: content} if isinstance(content, str) else {n: text or "" for n, text in enumerate(content, 1)}


def _alike(old: str, new: str) -> int:
    """How many characters they start with alike."""
    return len(list(takewhile(bool, map(str.__eq__, old, new))))


def _within_a_line(path: str, cell: int, number: int, old: str, new: str) -> Edit:
    """It leaves out what the lines start and end with alike, so that the places there can be followed."""
    start = _alike(old, new)
    kept = _alike(old[start:][::-1], new[start:][::-1])
    return Edit(
        Span(path, cell, number, start + 1, number, len(old) - kept + 1), new[start : len(new) - kept]
    )


def _of_lines(path: str, cell: int, old: list[str], start: int, end: int, new: list[str]) -> Edit:
    """Puts whole lines in place of `old[start:end]`."""
    if end < len(old):
        return Edit(Span(path, cell, start + 1, 1, end + 1, 1), "".join(f"{line}\n" for line in new))
    line, column = (start, len(old[start - 1]) + 1) if start else (1, 1)
    text = "\n".join([""] * bool(start) + new)
    return Edit(Span(path, cell, line, column, len(old), len(old[-1]) + 1), text)


def _offset(old: list[str], new: list[str]) -> int:
    """Where among more new lines the old ones have most likely gone."""

    def likeness(offset: int) -> float:
        return sum(SequenceMatcher(None, *pair).ratio() for pair in zip(old, new[offset:], strict=False))

    return max(range(len(new) - len(old) + 1), key=likeness)


def _in_text(path: str, cell: int, before: str, after: str) -> Iterator[Edit]:
    old, new = LINE_END.split(before), LINE_END.split(after)
    for kind, start, end, first, last in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        lines = new[first:last]
        if kind == "replace" and end - start <= len(lines):
            offset = _offset(old[start:end], lines)
            above, below = lines[:offset], lines[offset + end - start :]
            yield from [_of_lines(path, cell, old, start, start, above)] * bool(above)
            for number, line in zip(range(start, end), lines[offset:], strict=False):
                yield _within_a_line(path, cell, number + 1, old[number], line)
            yield from [_of_lines(path, cell, old, end, end, below)] * bool(below)
        elif kind != "equal":
            yield _of_lines(path, cell, old, start, end, lines)


def edits_between(before: SourceStore, after: SourceStore, paths: Iterable[str]) -> tuple[Edit, ...]:
    return tuple(
        edit
        for path in sorted(paths)
        for cell, text in _cells(before.content(path)).items()
        for edit in _in_text(path, cell, text, _cells(after.content(path))[cell])
    )
