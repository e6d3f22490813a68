"""Parses the text of a config file into plain data of bounded size."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterable
from enum import Enum
from functools import lru_cache
from typing import Any, Final

MOST_CHARACTERS: Final = 200_000
MOST_VALUES: Final = 5000
DEEPEST_VALUE: Final = 24
OPAQUE: Final = object()  # stands for a value that is not plain data, such as that of a custom YAML tag


class Format(Enum):
    JSON = "JSON"
    TOML = "TOML"
    YAML = "YAML"
    OMEGACONF = "OmegaConf's YAML"  # `1e-3` is a number there, and a date is text

    @property
    def suffixes(self) -> tuple[str, ...]:
        return {Format.JSON: (".json",), Format.TOML: (".toml",)}.get(self, (".yaml", ".yml"))


class UnreadableConfig(Exception):
    """Its message says why, as a clause: "it is not valid JSON"."""


class InvalidConfig(UnreadableConfig):
    """The fault is in the text, and not in gradsight's limits."""


def check_size(root: Any, parts: Callable[[Any], Iterable[Any]]) -> None:
    """Counts a shared part each time that it is used, so that YAML's aliases cannot multiply the work."""
    pending, count = [(root, 0)], 0
    while pending:
        value, depth = pending.pop()
        check_depth(depth)
        inner = [(part, depth + 1) for part in parts(value)]
        count += len(inner)
        if count > MOST_VALUES:
            raise UnreadableConfig(f"it has more than {MOST_VALUES} values")
        pending += inner


def check_depth(depth: int) -> None:
    if depth > DEEPEST_VALUE:
        raise UnreadableConfig(f"it nests deeper than {DEEPEST_VALUE} levels")


def _parts(value: object) -> Iterable[object]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()


def _parsed(text: str, syntax: Format) -> object:
    """The parsers are slow to import, and most programs read no config."""
    if syntax is Format.JSON:
        return json.loads(text)
    if syntax is Format.TOML:
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            import tomli as tomllib
        return tomllib.loads(text)
    from gradsight.resolve.yaml_loading import load_yaml

    return load_yaml(text, like_omegaconf=syntax is Format.OMEGACONF)


@lru_cache(maxsize=128)
def parse_config(text: str, syntax: Format) -> object:
    """The result is shared between callers, who must not change it."""
    if len(text) > MOST_CHARACTERS:
        raise UnreadableConfig(f"it is longer than {MOST_CHARACTERS} characters")
    try:
        data = _parsed(text, syntax)
    except (ValueError, RecursionError) as error:
        place = re.search(r"\bline \d+", str(error))
        raise InvalidConfig(f"it is not valid {syntax.value}{f' ({place[0]})' if place else ''}") from error
    check_size(data, _parts)
    return data
