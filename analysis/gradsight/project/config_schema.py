"""The keys and types of the configuration, and the settings that they stand for."""

from __future__ import annotations

import math
import os
from typing import Any, Literal, TypedDict, get_args, get_origin

from gradsight.probe.options import ProbeOptions
from gradsight.project.errors import UsageError, suggestion
from gradsight.project.file_rules import expand_rules, known_rules
from gradsight.project.patterns import Patterns, is_valid, users_patterns
from gradsight.project.settings import Settings
from gradsight.project.validation import Keys, Mismatch, UnknownKey, validate
from gradsight.results.findings import Severity


class _ProbeTable(TypedDict, total=False):
    script: str
    args: list[str]
    cwd: str
    env: dict[str, str]
    device: Literal["auto", "cpu", "cuda"]
    timeout: float
    memory: float


_Table = TypedDict(
    "_Table",
    {
        "select": list[str],
        "ignore": list[str],
        "severity": dict[str, Literal["error", "warning", "hint"]],
        "per-file-ignores": dict[str, list[str]],
        "exclude": list[str],
        "force-exclude": bool,
        "source-roots": list[str],
        "python": str,
        "devices": list[Literal["cpu", "cuda"]],
        "baseline": str,
        "probe": _ProbeTable,
    },
    total=False,
)
_TYPE_NAMES = {
    str: "a string",
    Literal: "a string",
    bool: "true or false",
    float: "a number above 0",
    list: "a list of strings",
}


class ConfigError(Exception):
    """`keys` lead to the wrong value, and `word` is the wrong item in it."""

    def __init__(self, message: str, keys: Keys, word: str | None = None) -> None:
        super().__init__(message)
        self.keys, self.word = keys, word


def settings_from(data: object, path: str) -> Settings:
    """The settings in gradsight's table of the file at `path`. Raises `ConfigError`."""
    table, folder = _validated(data), os.path.dirname(path)
    return Settings(
        config=path,
        select=_rules(table["select"], "select") if "select" in table else None,
        ignore=_rules(table.get("ignore", []), "ignore"),
        severity=_severities(table),
        per_file_ignores=tuple(
            (_patterns([line], folder, "per-file-ignores", line), _rules(names, "per-file-ignores", line))
            for line, names in table.get("per-file-ignores", {}).items()
        ),
        exclude=(_patterns(table["exclude"], folder, "exclude"),) if "exclude" in table else (),
        force_exclude=table.get("force-exclude", False),
        source_roots=tuple(_source_root(name, folder) for name in table.get("source-roots", [])),
        python=_python(table["python"], folder) if "python" in table else None,
        devices=_devices(table),
        baseline=_resolved(table["baseline"], folder) if "baseline" in table else None,
        probe=_probe_options(table.get("probe", {}), folder),
    )


def _validated(data: object) -> _Table:
    try:
        table = validate(data, _Table, closed=True)
    except UnknownKey as error:
        key = str(error.keys[-1])
        advice = suggestion(key, error.known) or f"; the keys here are {', '.join(error.known)}"
        raise ConfigError(f"unknown key `{key}`{advice}", error.keys) from None
    except Mismatch as error:
        raise _wrong_type(error.expected, error.found, error.keys) from None
    _refuse_null_characters(table, ())
    return table


def _wrong_type(expected: Any, found: object, keys: Keys) -> ConfigError:
    kind = get_origin(expected) or expected
    if kind is Literal and isinstance(found, str):
        choices = get_args(expected)
        listed = ", ".join(f"`{choice}`" for choice in choices)
        return ConfigError(f"`{found}` is not one of {listed}{suggestion(found, choices)}", keys, found)
    if keys and isinstance(keys[-1], int):
        kind, keys = list, keys[:-1]
    quotes = ", without quotes" if kind is float and isinstance(found, str) else ""
    return _must_be(_TYPE_NAMES.get(kind, "a table") + quotes, keys)


def _must_be(wanted: str, keys: Keys) -> ConfigError:
    return ConfigError(f"`{'.'.join(map(str, keys)) or 'tool.gradsight'}` must be {wanted}", keys)


def _refuse_null_characters(value: object, keys: Keys) -> None:
    """TOML can spell a null character, which no path, argument or variable can hold."""
    if isinstance(value, dict):
        for key, item in value.items():
            _refuse_null_characters(item, (*keys, key))
    elif isinstance(value, str | list) and "\0" in "".join(value):
        raise _must_be("free of null characters", keys)


def _rules(names: list[str], *keys: str) -> frozenset[str]:
    for name in names:
        try:
            expand_rules([name])
        except UsageError as error:
            raise ConfigError(str(error), keys, name) from None
    return expand_rules(names) if names else frozenset()


def _severities(table: _Table) -> tuple[tuple[str, Severity], ...]:
    chosen: dict[str, Severity] = {}
    # A rule's own entry wins over its family's.
    for name, level in sorted(table.get("severity", {}).items(), key=lambda item: item[0] in known_rules()):
        chosen |= dict.fromkeys(_rules([name], "severity", name), Severity(level))
    return tuple(sorted(chosen.items()))


def _patterns(lines: list[str], folder: str, *keys: str) -> Patterns:
    for line in lines:
        if not is_valid(line):
            raise ConfigError(f"`{line}` is not a valid pattern", keys, line)
    return users_patterns(folder, lines)


def _resolved(path: str, folder: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


def _source_root(name: str, folder: str) -> str:
    if not os.path.isdir(root := _resolved(name, folder)):
        raise ConfigError(f"the source root `{name}` is not a folder", ("source-roots",), name)
    return root


def _python(name: str, folder: str) -> str:
    """A bare name that is not beside the file is a command."""
    path = _resolved(name, folder)
    return name if os.path.basename(name) == name and not os.path.exists(path) else path


def _devices(table: _Table) -> tuple[str, ...]:
    if not (devices := tuple(table.get("devices", Settings().devices))):
        raise _must_be("a list of at least one device", ("devices",))
    return devices


def _probe_options(table: _ProbeTable, folder: str) -> ProbeOptions:
    default = ProbeOptions()
    return ProbeOptions(
        script=_resolved(table["script"], folder) if "script" in table else None,
        args=tuple(table.get("args", [])),
        cwd=_resolved(table["cwd"], folder) if "cwd" in table else None,
        env=tuple(table.get("env", {}).items()),
        device=table.get("device", default.device),
        timeout=_positive(table.get("timeout", default.timeout), "timeout"),
        memory=math.ceil(_positive(table.get("memory", default.memory), "memory")),
    )


def _positive(number: float, key: str) -> float:
    if not 0 < number < 1e12:
        raise _must_be(_TYPE_NAMES[float], ("probe", key))
    return float(number)
