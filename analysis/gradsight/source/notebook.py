"""Reads a notebook's cells, and replaces their source while every other byte stays."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from gradsight.source.decoding import LINE_END, split_lines
from gradsight.source.errors import UnreadableSource
from gradsight.source.languages import is_other_language, is_python, shows_python

Cells = tuple[str | None, ...]  # one for each cell; see `cell_code`

_SPACE = re.compile(r"[ \t\r\n]*")
_SOURCE_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_DECODER = json.JSONDecoder()
_SWITCHES_TO_PYTHON = re.compile(r"\s*(?:%python|%%?pyspark|%%local)[ \t]*(?:[\r\n]|$)")
_PROSE = ("markdown", "raw", "heading")
_TAG = "\0unread "  # no Python starts with it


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
    language = _language(notebook)
    return tuple(_code(cell, number, language) for number, cell in enumerate(_cells(notebook), 1))


def cell_code(source: str, language: str) -> str | None:
    """What is kept of a code cell: its text, or None if it has no Python in it.

    Text that may hold Python, and cannot be read as such, is tagged with the reason: see `split_tag`.
    """
    if not (is_python(language) or _SWITCHES_TO_PYTHON.match(source)):
        from gradsight.source.ipython import is_plain_python  # slow to import, and seldom needed

        lines = split_lines(source)
        if is_other_language(language) and not shows_python(lines):
            return None
        if is_other_language(language) or not is_plain_python(lines, language):
            return _tagged(source, f"its language is {language}")
    return source


def _tagged(source: str, reason: str) -> str:
    return f"{_TAG}{' '.join(reason.split())}\n{source}"


def split_tag(cell: str) -> tuple[str, str]:
    """Splits a cell into the reason why it is not checked (empty if it is) and its text."""
    if not cell.startswith(_TAG):
        return "", cell
    reason, _, source = cell.removeprefix(_TAG).partition("\n")
    return reason, source


def _field(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _text(value: object, *keys: str) -> str:
    found = _field(value, *keys)
    return found.strip() if isinstance(found, str) else ""


def _cells(notebook: object) -> list[object]:
    sheets = _field(notebook, "worksheets") if _field(notebook, "cells") is None else None
    if sheets is not None and not (isinstance(sheets, list) and sheets):
        raise UnreadableSource("it is in notebook format 3, and has no worksheet")
    cells: list[object] = []
    for holder in sheets if isinstance(sheets, list) else [notebook]:
        own = _field(holder, "cells")
        if not isinstance(own, list):
            raise UnreadableSource("it is not a notebook: it has no list of `cells`")
        cells += own
    return cells


def _language(notebook: object) -> str:
    metadata = _field(notebook, "metadata")
    named = (
        _text(metadata, "kernelspec", "language"),
        _text(metadata, "language_info", "name"),
        _text(metadata, "application/vnd.databricks.v1+notebook", "language"),
        _text(metadata, "language"),
    )
    kernel = _text(metadata, "kernelspec", "name")  # users choose it freely, so few names say anything
    telling = kernel.lower().startswith("sage") or kernel == "ir" or kernel.startswith("julia-")
    return next(filter(None, named), kernel if telling else "")


def _source_key(cell: object) -> str:
    return "input" if _field(cell, "source") is None and _field(cell, "input") is not None else "source"


def _code(cell: object, number: int, notebook_language: str) -> str | None:
    kind = _field(cell, "cell_type")
    if not isinstance(kind, str):
        raise UnreadableSource(f"cell {number} has no `cell_type`")
    if kind in _PROSE:
        return None
    source = _field(cell, _source_key(cell))
    if isinstance(source, list) and all(isinstance(line, str) for line in source):
        # The oldest files keep their lines without line ends.
        is_bare = _source_key(cell) == "input" and not any(line.endswith("\n") for line in source)
        source = ("\n" if is_bare else "").join(source)
    if kind != "code":  # the format leaves room for new types
        if isinstance(source, str) and shows_python(split_lines(source)):
            raise UnreadableSource(f"cell {number} holds Python, and its `cell_type` is {kind!r}, not 'code'")
        return None
    if not isinstance(source, str):
        raise UnreadableSource(f"the `source` of cell {number} is not text")
    language = _text(cell, "metadata", "vscode", "languageId") or _text(
        cell, "metadata", "microsoft", "language"
    )
    return cell_code(source, language or notebook_language)


def replace_cells(text: str, cells: Sequence[str | None]) -> str:
    """The notebook `text`, with `cells` as the source of its code cells."""
    old_cells = read_cells(text)
    if old_cells == tuple(cells):
        return text
    pieces = []
    done = 0
    ascii_only = text.isascii() and "\\u" in text
    for old, new, cell_start in zip(old_cells, cells, _cell_starts(text), strict=True):
        if new is not None and new != old:
            start, end = _member(text, cell_start, _source_key(_DECODER.raw_decode(text, cell_start)[0]))
            pieces += [text[done:start], _spell_like(text[start:end], new, ascii_only)]
            done = end
    return "".join([*pieces, text[done:]])


def lines_in_file(text: str) -> list[list[int]]:
    """For each line of each cell, the line of the notebook's JSON on which it starts."""
    breaks = [match.end() for match in LINE_END.finditer(text)]
    cells = []
    for cell_start in _cell_starts(text):
        cell = _DECODER.raw_decode(text, cell_start)[0]
        rows: list[int] = []
        if _field(cell, "cell_type") == "code":
            start = _member(text, cell_start, _source_key(cell))[0]
            is_line_start = True
            for place in [first for _, first, _ in _items(text, start)] if text[start] == "[" else [start]:
                for line in _SOURCE_LINE.findall(LINE_END.sub("\n", _DECODER.raw_decode(text, place)[0])):
                    rows += [bisect_right(breaks, place) + 1] * is_line_start
                    is_line_start = line.endswith("\n")
        cells.append(rows)
    return cells


def _cell_starts(text: str) -> list[int]:
    holders = [_skip_space(text, 0)]
    if _field(json.loads(text), "cells") is None:
        holders = [start for _, start, _ in _items(text, _member(text, holders[0], "worksheets")[0])]
    return [start for holder in holders for _, start, _ in _items(text, _member(text, holder, "cells")[0])]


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
