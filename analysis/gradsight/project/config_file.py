"""Reads `gradsight.toml`, or `[tool.gradsight]` in `pyproject.toml`, and says where it is wrong."""

from __future__ import annotations

import math
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from gradsight.probe.options import DEVICES, ProbeOptions
from gradsight.project.errors import UsageError, suggestion
from gradsight.project.file_rules import expand_rules, known_rules
from gradsight.project.patterns import Patterns, is_valid, users_patterns
from gradsight.project.settings import Settings
from gradsight.results.findings import Severity
from gradsight.source.content import read_bytes
from gradsight.source.decoding import decode, split_lines
from gradsight.source.errors import UnreadableSource

CONFIG_NAMES = ("gradsight.toml", "pyproject.toml")

_PYPROJECT_TABLE = re.compile(r"""tool["']?\s*\.\s*["']?gradsight|^\s*gradsight\s*[.=]""", re.MULTILINE)
_LOOK_ALIKE = re.compile("[\xa0\u2000-\u200b\u2018\u2019\u201c\u201d\u202f\u3000]")  # of spaces and quotes


@dataclass(frozen=True, slots=True)
class _Value:
    """A value of the file, which knows how to complain about itself."""

    raw: object
    keys: tuple[str, ...]
    path: str
    text: str

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)

    def fail(self, message: str, word: str | None = None) -> NoReturn:
        raise UsageError(f"{self.path}:{self._line(word)}: {message}")

    def expected(self, kind: str) -> NoReturn:
        name = ".".join(self.keys[2:] if self.keys[:2] == ("tool", "gradsight") else self.keys)
        self.fail(f"`{name or 'tool.gradsight'}` must be {kind}")

    def _line(self, word: str | None) -> int:
        """tomllib keeps no positions, so look for each key in turn."""
        lines = split_lines(self.text)
        patterns = [rf"""(?:^|[\s\[{{.,])["']?{re.escape(key)}["']?\s*[=.\]]""" for key in self.keys]
        if word is not None:
            patterns.append(rf"""["']{re.escape(word)}["']""")
        row = 0
        for pattern in patterns:
            rows = (n for n in range(row, len(lines)) if re.search(pattern, lines[n].partition("#")[0]))
            row = next(rows, row)
        return row + 1

    def table(self) -> dict[str, _Value]:
        if not isinstance(self.raw, dict):
            self.expected("a table")
        return {key: _Value(raw, (*self.keys, key), self.path, self.text) for key, raw in self.raw.items()}

    def string(self) -> str:
        if not isinstance(self.raw, str) or "\0" in self.raw:
            self.expected("a string")
        return self.raw

    def strings(self) -> tuple[str, ...]:
        if not isinstance(self.raw, list) or not all(isinstance(s, str) and "\0" not in s for s in self.raw):
            self.expected("a list of strings")
        return tuple(self.raw)

    def flag(self) -> bool:
        if not isinstance(self.raw, bool):
            self.expected("true or false")
        return self.raw

    def positive(self) -> float:
        if isinstance(self.raw, bool) or not isinstance(self.raw, int | float) or not 0 < self.raw < 1e12:
            self.expected("a number above 0" + ", without quotes" * isinstance(self.raw, str))
        return float(self.raw)

    def one_of(self, word: str, choices: tuple[str, ...]) -> str:
        if word not in choices:
            listed = ", ".join(f"`{choice}`" for choice in choices)
            self.fail(f"`{word}` is not one of {listed}{suggestion(word, choices)}", word)
        return word

    def place(self, relative: str) -> str:
        return os.path.normpath(os.path.join(self.folder, os.path.expanduser(relative)))

    def rules(self, names: tuple[str, ...]) -> frozenset[str]:
        for name in names:
            try:
                expand_rules([name])
            except UsageError as error:
                self.fail(str(error), name)
        return expand_rules(names)

    def patterns(self, lines: tuple[str, ...]) -> Patterns:
        for line in lines:
            if not is_valid(line):
                self.fail(f"`{line}` is not a valid pattern", line)
        return users_patterns(self.folder, lines)

    def fields(self, readers: Mapping[str, Callable[[_Value], object]]) -> dict[str, Any]:
        table = self.table()
        for key, value in table.items():
            if key not in readers:
                value.fail(f"unknown key `{key}`{suggestion(key, readers) or _listing(readers)}")
        return {key.replace("-", "_"): readers[key](value) for key, value in table.items()}


def _listing(readers: Mapping[str, object]) -> str:
    return f"; the keys here are {', '.join(readers)}"


def _severities(value: _Value) -> tuple[tuple[str, Severity], ...]:
    levels = tuple(level.value for level in Severity)
    chosen: dict[str, Severity] = {}
    # A rule's own entry wins over its family's.
    for name, level in sorted(value.table().items(), key=lambda item: item[0] in known_rules()):
        chosen |= dict.fromkeys(level.rules((name,)), Severity(level.one_of(level.string(), levels)))
    return tuple(sorted(chosen.items()))


def _per_file_ignores(value: _Value) -> tuple[tuple[Patterns, frozenset[str]], ...]:
    return tuple(
        (names.patterns((key,)), names.rules(names.strings())) for key, names in value.table().items()
    )


def _source_roots(value: _Value) -> tuple[str, ...]:
    for name in value.strings():
        if not os.path.isdir(value.place(name)):
            value.fail(f"the source root `{name}` is not a folder", name)
    return tuple(map(value.place, value.strings()))


def _python(value: _Value) -> str:
    """A bare name that is not beside the file is a command."""
    name = value.string()
    return (
        name
        if os.path.basename(name) == name and not os.path.exists(value.place(name))
        else value.place(name)
    )


def _devices(value: _Value) -> tuple[str, ...]:
    return tuple(value.one_of(name, ("cpu", "cuda")) for name in value.strings()) or value.expected(
        "a list of at least one device"
    )


_PROBE_KEYS: dict[str, Callable[[_Value], object]] = {
    "script": lambda value: value.place(value.string()),
    "args": _Value.strings,
    "cwd": lambda value: value.place(value.string()),
    "env": lambda value: tuple((name, text.string()) for name, text in value.table().items()),
    "device": lambda value: value.one_of(value.string(), DEVICES),
    "timeout": _Value.positive,
    "memory": lambda value: math.ceil(value.positive()),
}
_KEYS: dict[str, Callable[[_Value], object]] = {
    "select": lambda value: value.rules(value.strings()),
    "ignore": lambda value: value.rules(value.strings()),
    "severity": _severities,
    "per-file-ignores": _per_file_ignores,
    "exclude": lambda value: (value.patterns(value.strings()),),
    "force-exclude": _Value.flag,
    "source-roots": _source_roots,
    "python": _python,
    "devices": _devices,
    "baseline": lambda value: value.place(value.string()),
    "probe": lambda value: ProbeOptions(**value.fields(_PROBE_KEYS)),
}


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
    top = _Value(_parse_toml(path, text), (), path, text)
    tool = top.table().get("tool")
    table = tool.table().get("gradsight") if tool else None
    if table is None and shared:
        return None
    if table is not None and not shared and len(top.table()) > 1:
        table.fail("keys stand both inside and outside `[tool.gradsight]`; this file needs no such header")
    return Settings(config=path, **(table or top).fields(_KEYS))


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
