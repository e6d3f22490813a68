"""Writes the objects that a call has made as JSON, and makes them again in another run.

The text is a table in which a record names its fields by their rows. Reading it only allocates the
interpreter's own records, so unlike a pickle it cannot run code.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum, EnumMeta
from functools import cache
from itertools import chain, repeat
from typing import Any, Final

from gradsight.domain.heap import Cell
from gradsight.domain.values import Class, Const, External, Function, Value, external
from gradsight.interp.summaries.duplication import NotReusable
from gradsight.semantics.registry import stand_in
from gradsight.trace.gradients import GradState

# The clock of a run that is to be written starts here, so its times can be told from all other numbers.
FIRST_TIME: Final = 0x5EED << 44
_TIMES: Final = range(FIRST_TIME, FIRST_TIME + (1 << 32))
_PACKAGES: Final = ("gradsight.domain.", "gradsight.semantics.", "gradsight.trace.")
_BUILDERS: Final[dict[str, Callable[[list[Any]], object]]] = {
    "tuple": tuple,
    "frozenset": frozenset,
    "range": lambda parts: range(*parts),
    "dict": lambda parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "external": lambda parts: external(*parts),
    "stand-in": lambda parts: stand_in(*parts[1:], is_open=parts[0]),
}

Definition = Class | Function


@cache
def _known() -> dict[str, Any]:
    """The kinds of records, and the constants, which keep their identity."""
    known: dict[str, Any] = {"...": ...}
    for home in sorted(name for name in sys.modules if name.startswith(_PACKAGES)):
        for name, held in vars(sys.modules[home]).items():
            if isinstance(held, EnumMeta):
                members: Mapping[str, object] = held.__members__
                known.update({f"{home}.{name}.{key}": member for key, member in members.items()})
            elif isinstance(held, tuple | Value | GradState) or (
                isinstance(held, type) and held.__module__ == home
            ):
                known[f"{home}.{name}"] = held
    return known


@cache
def _names() -> dict[int, str]:
    return {id(held): name for name, held in _known().items()}


@cache
def _fields(kind: Any) -> tuple[str, ...]:
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind))
    if not all("__slots__" in vars(base) for base in kind.__mro__[:-1]):
        raise NotReusable
    return tuple(name for base in kind.__mro__[:-1] for name in base.__slots__ if name != "epoch")


class _Writer:
    def __init__(self, given: Sequence[object], name_of: Callable[[Definition], tuple[str, str]]) -> None:
        self.rows: list[object] = []
        self.cells: list[Cell] = []  # their fields come last, since they form cycles
        self._name_of, self._start = name_of, len(given)
        self._numbers = {id(one): (number, one) for number, one in enumerate(given)}  # keeps each alive
        self._equals: dict[object, int] = {}

    def _add(self, row: object, key: object = None) -> int:
        number = self._start + len(self.rows)
        if key is not None and (earlier := self._equals.setdefault(key, number)) != number:
            return earlier
        self.rows.append(row)
        return number

    def number(self, held: Any) -> int:
        if held is None or type(held) in (bool, int, float, str):
            is_time = type(held) is int and held in _TIMES
            return self._add(["time", held - FIRST_TIME] if is_time else held, repr(held))
        if id(held) not in self._numbers:
            row = self._row(held)
            is_shared = isinstance(held, tuple | frozenset | Const | range)
            self._numbers[id(held)] = self._add(row, tuple(row) if is_shared else None), held
        return self._numbers[id(held)][0]

    def fields_of(self, record: Any) -> list[int]:
        return [self.number(getattr(record, name)) for name in _fields(record.__class__)]

    def _row(self, held: Any) -> list[Any]:
        kind, names, number = type(held), _names(), self.number
        if id(held) in names:
            return ["known", names[id(held)]]
        if kind in (tuple, frozenset):
            return [kind.__name__, *map(number, held)]
        if kind is dict:
            return ["dict", *map(number, chain.from_iterable(held.items()))]
        if kind is range:
            return ["range", *map(number, (held.start, held.stop, held.step))]
        if kind is External:
            return ["external", number(held.name)]
        if kind is Class and held.site is None:
            ancestors = [getattr(base, "name", "") for base in held.mro[1:]]
            if not ancestors or stand_in(*ancestors, is_open=held.open) is not held:
                raise NotReusable
            return ["stand-in", *map(number, (held.open, *ancestors))]
        if kind is Class or kind is Function:
            return ["definition", *self._name_of(held)]
        if id(kind) not in names or isinstance(held, Enum):
            raise NotReusable
        if isinstance(held, Cell):
            self.cells.append(held)
            return ["cell", names[id(kind)]]
        return [names[id(kind)], *(map(number, held) if isinstance(held, tuple) else self.fields_of(held))]


def encode(root: object, given: Sequence[object], name_of: Callable[[Definition], tuple[str, str]]) -> str:
    """`given` are the objects that a reader will bring. Raises `NotReusable` for a closure or the like."""
    writer = _Writer(given, name_of)
    number = writer.number(root)
    cells = [[writer.number(cell), *writer.fields_of(cell)] for cell in writer.cells]
    return json.dumps([number, writer.rows, cells], separators=(",", ":"))


def _fill(record: Any, values: list[Any]) -> None:
    any(map(object.__setattr__, repeat(record), _fields(record.__class__), values))


class Encoded:
    def __init__(self, text: str) -> None:
        self._root, self._rows, self._cells = json.loads(text)

    def definitions(self) -> list[tuple[str, str]]:
        """The module and the name of each installed class and function that it refers to."""
        return [(row[1], row[2]) for row in self._rows if type(row) is list and row[0] == "definition"]

    def decode(
        self, given: Sequence[object], definitions: Mapping[tuple[str, str], Value], time: int, epoch: int
    ) -> Any:
        """As if its run had begun at this time."""
        table, known = list(given), _known()
        find = table.__getitem__
        for row in self._rows:
            if type(row) is not list:
                made = row
            elif (kind := row[0]) == "time":
                made = time + row[1]
            elif kind == "known":
                made = known[row[1]]
            elif kind == "definition":
                made = definitions[row[1], row[2]]
            elif kind == "cell":
                made = object.__new__(known[row[1]])
                made.epoch = epoch
            elif kind in _BUILDERS:
                made = _BUILDERS[kind](list(map(find, row[1:])))
            elif issubclass(known[kind], tuple):
                made = tuple.__new__(known[kind], map(find, row[1:]))
            else:
                _fill(made := object.__new__(known[kind]), list(map(find, row[1:])))
            table.append(made)
        for row in self._cells:
            cell, *values = map(find, row)
            _fill(cell, values)
        return table[self._root]
