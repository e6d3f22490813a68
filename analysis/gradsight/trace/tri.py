"""Three-valued truth. `None` is "unknown", and unknown never fires a rule."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Optional, TypeVar

Tri = Optional[bool]  # `bool | None` needs Python 3.10
T = TypeVar("T")


def negate(value: Tri) -> Tri:
    return None if value is None else not value


def both(left: Tri, right: Tri) -> Tri:
    if left is False or right is False:
        return False
    return True if left and right else None


def either(left: Tri, right: Tri) -> Tri:
    if left or right:
        return True
    return False if left is False and right is False else None


def any_of(values: Iterable[Tri]) -> Tri:
    result: Tri = False
    for value in values:
        if value:
            return True
        if value is None:
            result = None
    return result


def all_of(values: Iterable[Tri]) -> Tri:
    return negate(any_of(negate(value) for value in values))


def agreed(values: Iterable[T]) -> T | None:
    """The answer that all give, else unknown."""
    seen = set(values)
    return seen.pop() if len(seen) == 1 else None
