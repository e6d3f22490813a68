"""Builds the trace's frozen records, and completes those whose fields are only known later."""

from __future__ import annotations

import weakref
from typing import Any, Callable, Generic, TypeVar

T = TypeVar("T")


def make(kind: type[T], fields: dict[str, Any]) -> T:
    """Several times quicker than a frozen dataclass's constructor, which matters for each operator."""
    record = object.__new__(kind)
    record.__dict__.update(fields)
    return record


def amend(record: object, **fields: Any) -> None:
    record.__dict__.update(fields)


class WeakTable(Generic[T]):
    """A value for each live object, by identity. `WeakKeyDictionary` would compare tensors with `==`."""

    def __init__(self) -> None:
        self.values: dict[int, T] = {}
        self._references: dict[int, weakref.KeyedRef[int, Any]] = {}
        self._on_death: Callable[[Any], None] = self._remove

    def _remove(self, reference: Any) -> None:
        self.values.pop(reference.key, None)
        self._references.pop(reference.key, None)

    def get(self, key: object) -> T | None:
        return self.values.get(id(key))

    def put(self, key: object, value: T) -> T:
        self._references[id(key)] = weakref.KeyedRef(key, self._on_death, id(key))
        self.values[id(key)] = value
        return value

    def pop(self, key: object) -> T | None:
        self._references.pop(id(key), None)
        return self.values.pop(id(key), None)

    def key_of(self, identity: int) -> Any:
        reference = self._references.get(identity)
        return None if reference is None else reference()

    def items(self) -> list[tuple[Any, T]]:
        pairs = ((reference(), self.values.get(key)) for key, reference in self._references.copy().items())
        return [(key, value) for key, value in pairs if key is not None and value is not None]

    def clear(self) -> None:
        self._references.clear()
        self.values.clear()
