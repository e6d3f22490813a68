"""Reads a notebook's cells, and replaces their source while every other byte stays."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence

from gradsight.source.errors import UnreadableSource

Cells = tuple[str | None, ...]  # one for each cell; None where it is not Python code

_SPACE = re.compile(r"[ \t\r\n]*")
_SOURCE_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_DECODER = json.JSONDecoder()


def read_cells(text: str) -> Cells:
    if not text.strip():  # as editors create a new notebook
        return ()
    try:
        notebook = json.loads(text)
    except json.JSONDecodeError as error:
        cause = "it has merge conflict markers" if "\n<<<<<<< " in text else "it is not valid JSON"
        raise UnreadableSource(f"{cause} (line {error.lineno}: {error.msg})") from error
    except (RecursionError, ValueError) as error:
        raise UnreadableSource("its JSON nests too deeply or holds too long a number") from error
    cells = _field(notebook, "cells")
    if not isinstance(cells, list):
        if _field(notebook, "worksheets") is not None:
            raise UnreadableSource("it is in notebook format 3; open and save it in Jupyter to upgrade it")
        raise UnreadableSource("it is not a notebook: it has no list of `cells`")
    language = _field(notebook, "metadata", "kernelspec", "language") or _field(
        notebook, "metadata", "language_info", "name"
    )
    return tuple(_code(cell, number, language) for number, cell in enumerate(cells, 1))


def _field(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _code(cell: object, number: int, notebook_language: object) -> str | None:
    kind = _field(cell, "cell_type")
    if not isinstance(kind, str):
        raise UnreadableSource(f"cell {number} has no `cell_type`")
    language = _field(cell, "metadata", "vscode", "languageId") or notebook_language or "python"
    if kind != "code" or "python" not in str(language).lower():
        return None
    source = _field(cell, "source")
    if isinstance(source, list) and all(isinstance(line, str) for line in source):
        return "".join(source)
    if not isinstance(source, str):
        raise UnreadableSource(f"the `source` of cell {number} is not text")
    return source


def replace_cells(text: str, cells: Sequence[str | None]) -> str:
    """The notebook `text`, with `cells` as the source of its code cells."""
    old_cells = read_cells(text)
    if old_cells == tuple(cells):
        return text
    pieces = []
    done = 0
    ascii_only = text.isascii() and "\\u" in text
    places = _items(text, _member(text, _skip_space(text, 0), "cells")[0])
    for old, new, (_, cell_start, _) in zip(old_cells, cells, places, strict=True):
        if new is not None and new != old:
            start, end = _member(text, cell_start, "source")
            pieces += [text[done:start], _spell_like(text[start:end], new, ascii_only)]
            done = end
    return "".join([*pieces, text[done:]])


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _items(text: str, start: int) -> Iterator[tuple[str | None, int, int]]:
    """The key, start and end of each value in the valid JSON array or object at `start`."""
    position = _skip_space(text, start + 1)
    while text[position] not in "]}":
        key = None
        if text[start] == "{":
            key, position = _DECODER.raw_decode(text, position)
            position = _skip_space(text, _skip_space(text, position) + 1)
        end = _DECODER.raw_decode(text, position)[1]
        yield key, position, end
        position = _skip_space(text, end)
        if text[position] == ",":
            position = _skip_space(text, position + 1)


def _member(text: str, start: int, name: str) -> tuple[int, int]:
    return [(first, end) for key, first, end in _items(text, start) if key == name][-1]


def _spell_like(old: str, source: str, ascii_only: bool) -> str:
    """`source` as JSON in the layout of `old`, whose unchanged lines keep their spelling."""
    if not old.startswith("["):
        return json.dumps(source, ensure_ascii=ascii_only)
    places = [(start, end) for _, start, end in _items(old, 0)]
    spellings = {json.loads(old[start:end]): old[start:end] for start, end in places}
    opening, closing = (old[: places[0][0]], old[places[-1][1] :]) if places else ("[", "]")
    separator = old[places[0][1] : places[1][0]] if len(places) > 1 else "," + opening[1:]
    lines = [
        spellings.get(line) or json.dumps(line, ensure_ascii=ascii_only)
        for line in _SOURCE_LINE.findall(source)
    ]
    return opening + separator.join(lines) + closing
