"""How large a value is to code that walks it as a tree. With shared parts, a few lines make that huge."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Final

from gradsight.domain.joins import Machine
from gradsight.domain.values import Dict, List, PossiblyUnbound, Tuple, Union, Value

_LARGEST_TREE: Final = 8192
_DEEPEST_TREE: Final = 32
_PARTS_PER_STEP: Final = 128
_NESTING: Final = frozenset({List, Tuple, Dict, Union, PossiblyUnbound})


def _parts(value: Value) -> Iterable[Value]:
    if type(value) is List or type(value) is Tuple:
        return value.items.values
    if type(value) is Dict:
        return value.slots.values()
    return value.options if type(value) is Union else (value.value,) if type(value) is PossiblyUnbound else ()


def is_too_large(machine: Machine, values: Collection[Value]) -> bool:
    """Whether the containers nest too deeply, or have too many parts with a shared one counted each time."""
    if _NESTING.isdisjoint(map(type, values)):
        return False
    pending = [(value, 1) for value in values if type(value) in _NESTING]
    size = depth = 0
    while pending and size <= _LARGEST_TREE and depth <= _DEEPEST_TREE:
        container, depth = pending.pop()
        parts = list(_parts(container))
        size += len(parts)
        pending += [(part, depth + 1) for part in parts if type(part) in _NESTING]
    if size >= _PARTS_PER_STEP:
        machine.charge(size // _PARTS_PER_STEP)
    return size > _LARGEST_TREE or depth > _DEEPEST_TREE
