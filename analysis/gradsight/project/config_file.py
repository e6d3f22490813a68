"""Reads `gradsight.toml`, or `[tool.gradsight]` in `pyproject.toml`, and says where it is wrong."""

from __future__ import annotations

import os
import re
import sys
import unicodedata
from collections.abc import Iterable
from typing import Any

from gradsight.project.errors import UsageError
from gradsight.project.settings import Settings
from gradsight.source.content import read_bytes
from gradsight.source.decoding import decode, split_lines
from gradsight.source.errors import UnreadableSource

CONFIG_NAMES = ("gradsight.toml", "pyproject.toml")

_PYPROJECT_TABLE = re.compile(r"""tool["']?\s*\.\s*["']?gradsight|^\s*gradsight\s*[.=]""", re.MULTILINE)
_LOOK_ALIKE = re.compile("[\xa0\u2000-\u200b\u2018\u2019\u201c\u201d\u202f\u3000]")  # of spaces and quotes


def read_config(path: str) -> Settings | None:
    """None for a `pyproject.toml` that says nothing about gradsight. Raises `UsageError`."""
    shared = os.path.basename(path) == "pyproject.toml"
    data = b""
    try:
        data = read_bytes(path)
        text = decode(data, coding_line=False)[0]
    except UnreadableSource as error:
        if shared and b"gradsight" not in data.replace(b"\0", b""):
            return None
        raise UsageError(f"{path}: the configuration cannot be read: {error}") from error
    if shared and not _PYPROJECT_TABLE.search(text):
        return None
    document = _parse_toml(path, text)
    tool = document.get("tool")
    header = ("tool", "gradsight") if isinstance(tool, dict) and "gradsight" in tool else ()
    if shared and not header:
        return None
    from gradsight.project.config_schema import ConfigError, settings_from  # cattrs is slow to import

    try:
        if header and not shared and len(document) > 1:
            message = "keys stand both inside and outside `[tool.gradsight]`; this file needs no such header"
            raise ConfigError(message, ())
        return settings_from(document["tool"]["gradsight"] if header else document, path)
    except ConfigError as error:
        raise UsageError(f"{path}:{_line_of(text, (*header, *error.keys), error.word)}: {error}") from None


def _line_of(text: str, keys: Iterable[str | int], word: str | None) -> int:
    """tomllib keeps no positions, so each key is searched for in turn, and then the word."""
    lines = split_lines(text)
    names = (re.escape(key) for key in keys if isinstance(key, str))
    patterns = [rf"""(?:^|[\s\[{{.,])["']?{name}["']?\s*[=.\]]""" for name in names]
    if word is not None:
        patterns.append(rf"""["']{re.escape(word)}["']""")
    row = 0
    for pattern in patterns:
        rows = (n for n in range(row, len(lines)) if re.search(pattern, lines[n].partition("#")[0]))
        row = next(rows, row)
    return row + 1


def _parse_toml(path: str, text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        if line is None:
            raise UsageError(f"{path}: not valid TOML: {error}") from error
        pasted = _LOOK_ALIKE.search(text.split("\n")[int(line[1]) - 1])
        cause = f"; the line has a {unicodedata.name(pasted[0]).lower()}" if pasted else ""
        raise UsageError(f"{path}:{line[1]}: not valid TOML: {error}{cause}") from error
