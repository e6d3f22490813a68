"""How large a value is to code that walks it as a tree. With shared parts, a few lines make that huge."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from gradsight.model.joins import Machine
from gradsight.model.values import Dict, Either, List, Maybe, Tuple, Value

LARGEST_TREE: Final = 8192
_PARTS_PER_STEP: Final = 128
_NESTING: Final = frozenset({List, Tuple, Dict, Either, Maybe})


def _parts(value: Value) -> Iterable[Value]:
    if type(value) is List or type(value) is Tuple:
        return value.items.values
    if type(value) is Dict:
        return value.slots.values()
    return value.options if type(value) is Either else (value.value,) if type(value) is Maybe else ()


def is_too_large(machine: Machine, values: Iterable[Value]) -> bool:
    """Whether the containers have too many parts, with a shared one counted each time. Cycles do."""
    pending = [value for value in values if type(value) in _NESTING]
    size = 0
    while pending and size <= LARGEST_TREE:
        parts = list(_parts(pending.pop()))
        size += len(parts)
        pending += [part for part in parts if type(part) in _NESTING]
    if size >= _PARTS_PER_STEP:
        machine.charge(size // _PARTS_PER_STEP)
    return size > LARGEST_TREE
