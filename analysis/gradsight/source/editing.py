"""Applies edits to text and to files, keeping all that they do not touch."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence

from gradsight.source.atomic import write_file
from gradsight.source.content import Content, decode_content, is_notebook, read_bytes
from gradsight.source.decoding import LINE_END, decode
from gradsight.source.errors import EditRefused, UnreadableSource
from gradsight.source.notebook import replace_cells
from gradsight.source.spans import Edit
from gradsight.source.store import SourceStore


def edited_files(sources: SourceStore, edits: Iterable[Edit]) -> dict[str, Content]:
    """The new content of each file that the edits touch. Nothing is written."""
    by_path: dict[str, list[Edit]] = {}
    for edit in edits:
        by_path.setdefault(edit.span.path, []).append(edit)
    return {path: apply_edits(sources.content(path), own) for path, own in by_path.items()}


def apply_edits(content: Content, edits: Sequence[Edit]) -> Content:
    """Insertions at one place keep their order. Raises `EditRefused` if edits overlap or miss the code."""
    if isinstance(content, str):
        return _edit_text(content, edits)
    cells = list(content)
    for number in {edit.span.cell for edit in edits}:
        cell = cells[number - 1] if 1 <= number <= len(cells) else None
        if cell is None:
            raise EditRefused(f"cell {number} holds no code")
        cells[number - 1] = _edit_text(cell, [edit for edit in edits if edit.span.cell == number])
    return tuple(cells)


def inserted_text(sources: SourceStore, edit: Edit) -> str:
    """The edit's text with its script's own line ends."""
    content = sources.content(edit.span.path)
    assert isinstance(content, str)
    return _with_line_ends(edit, list(LINE_END.finditer(content)))


def _with_line_ends(edit: Edit, breaks: Sequence[re.Match[str]]) -> str:
    return edit.text.replace("\n", breaks[min(edit.span.line, len(breaks)) - 1][0] if breaks else "\n")


def _edit_text(text: str, edits: Sequence[Edit]) -> str:
    breaks = list(LINE_END.finditer(text))
    starts = [0, *(match.end() for match in breaks)]
    ends = [*(match.start() for match in breaks), len(text)]

    def offset(line: int, column: int) -> int:
        if not (1 <= line <= len(starts) and 0 <= column - 1 <= ends[line - 1] - starts[line - 1]):
            raise EditRefused(f"line {line} has no column {column}")
        return starts[line - 1] + column - 1

    pieces = []
    done = 0
    for edit in sorted(dict.fromkeys(edits), key=lambda edit: edit.span):
        span = edit.span
        start, end = offset(span.line, span.column), offset(span.end_line, span.end_column)
        if not done <= start <= end:
            raise EditRefused(f"two edits overlap at line {span.line}")
        pieces += [text[done:start], _with_line_ends(edit, breaks)]
        done = end
    return "".join([*pieces, text[done:]])


def save_files(sources: SourceStore, contents: Mapping[str, Content]) -> None:
    """Writes all the files, each in its own encoding, or none.

    Raises `EditRefused` if one cannot be written, or its code on disk is no longer what `sources` saw.
    """
    versions = {path: old_and_new_bytes(path, sources, content) for path, content in contents.items()}
    with contextlib.ExitStack() as undo:
        for path, (old, new) in versions.items():
            _write(path, new, "cannot be written")
            undo.callback(_write, path, old, "has its part of the fix, which cannot be undone")
        undo.pop_all()


def _write(path: str, data: bytes, failure: str) -> None:
    try:
        write_file(path, data)
    except OSError as error:
        raise EditRefused(f"{path} {failure}: {error.strerror}") from error


def old_and_new_bytes(path: str, sources: SourceStore, content: Content) -> tuple[bytes, bytes]:
    """The file as it is on disk, and as it would be with `content`. Raises `EditRefused`."""
    try:
        data = read_bytes(path)
        unchanged = decode_content(path, data) == sources.content(path)
    except UnreadableSource as error:
        raise EditRefused(f"{path} can no longer be read: {error}") from error
    if not unchanged:
        raise EditRefused(f"{path} has changed since it was read")
    text, encoding = decode(data, coding_line=not is_notebook(path))
    try:
        if text.encode(encoding) != data:
            raise EditRefused(f"{path} cannot be written back exactly in {encoding}")
        return data, (content if isinstance(content, str) else replace_cells(text, content)).encode(encoding)
    except UnicodeError as error:
        raise EditRefused(f"the new text of {path} cannot be written in {encoding}") from error
