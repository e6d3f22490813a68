"""Named tuples to JSON and back. Reading builds only the classes that the type hints lead to."""

from __future__ import annotations

import json
from enum import Enum
from functools import cache
from typing import Any, TypeVar, get_args, get_type_hints

T = TypeVar("T")


def to_json(value: object) -> str:
    return json.dumps(_plain(value), separators=(",", ":"))


def from_json(text: str | bytes, kind: type[T]) -> T:
    """Raises `ValueError` for anything that `to_json` did not make from a `kind`."""
    root: type = kind
    try:
        value = _built(json.loads(text), _classes(root))
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"not a stored {kind.__name__}") from error
    if not isinstance(value, kind):
        raise ValueError(f"not a stored {kind.__name__}")
    return value


def _tag(kind: type) -> str:
    return f"{kind.__module__.rpartition('.')[2]}.{kind.__qualname__}"


def _plain(value: object) -> object:
    if isinstance(value, Enum):
        return {_tag(type(value)): [value.value]}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        items = [_plain(item) for item in value]
        return items if type(value) is tuple else {_tag(type(value)): items}
    if isinstance(value, frozenset):
        return {"set": sorted(map(_plain, value), key=repr)}
    raise TypeError(f"a {type(value).__name__} is not plain, immutable data")


def _built(plain: Any, classes: dict[str, type]) -> object:
    if isinstance(plain, list):
        return tuple([item if type(item) is str else _built(item, classes) for item in plain])
    if not isinstance(plain, dict):
        return plain
    ((tag, items),) = plain.items()
    values = [_built(item, classes) for item in items]
    return frozenset(values) if tag == "set" else classes[tag](*values)


@cache
def _classes(root: type) -> dict[str, type]:
    found: dict[str, type] = {}
    pending: list[Any] = [root]
    while pending:
        hint = pending.pop()
        if arguments := get_args(hint):
            pending += arguments
        elif isinstance(hint, type) and _tag(hint) not in found:
            if issubclass(hint, tuple):
                found[_tag(hint)] = hint
                pending += get_type_hints(hint).values()
            elif issubclass(hint, Enum):
                found[_tag(hint)] = hint
    return found
