"""The search for one entry file's fixes: what it has looked up already, and how much more it may look at.

Many proposers read the whole scope around their finding, which is quadratic in a file full of findings.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Final, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
MOST_VISITS: Final = 400_000  # of syntax nodes; a count, so that results are the same on every machine


class SearchExhausted(Exception):
    """The search has looked at as much syntax as it may."""


@dataclass(slots=True)
class _Search:
    visits: int = 0
    known: dict[Hashable, Any] = field(default_factory=dict)


_current: ContextVar[_Search | None] = ContextVar("search", default=None)


@contextmanager
def limited_search() -> Iterator[None]:
    token = _current.set(_Search())
    try:
        yield
    finally:
        _current.reset(token)


def count_visits(count: int) -> None:
    if (search := _current.get()) is not None:
        search.visits += count
        if search.visits > MOST_VISITS:
            raise SearchExhausted


def cached_in_search(compute: F) -> F:
    """For a function of hashable, positional arguments. Its callers must not change the result."""

    @wraps(compute)
    def cached(*arguments: Hashable) -> object:
        if (search := _current.get()) is None:
            return compute(*arguments)
        key = compute, *arguments
        if (result := search.known.get(key)) is None:
            result = search.known[key] = compute(*arguments)
        return result

    return cast(F, cached)
