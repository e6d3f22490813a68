"""Merges the dicts of data that a generator yields, since each would cost its consumer a pass."""

from __future__ import annotations

from functools import reduce
from typing import Any

from gradsight.domain.heap import ABSENT, Snapshot
from gradsight.domain.joins import Joiner
from gradsight.domain.values import (
    ITEMS,
    REST,
    Dict,
    Items,
    List,
    PossiblyUnbound,
    Value,
    options_of,
    present,
)
from gradsight.interp.context import Context
from gradsight.interp.loop_data import hold_no_graph
from gradsight.semantics.escapes import reachable


def _entry(record: Dict, key: object) -> Any:
    rest = record.slots.get(REST)
    return record.slots.get(key, ABSENT if rest is None else PossiblyUnbound(rest))


def _merged(cx: Context, records: list[Dict]) -> Value:
    merged, joiner = Dict(cx.heap.epoch), Joiner(cx)
    for key in {key: None for record in records for key in record.slots}:
        merged.slots[key] = reduce(joiner.slots, dict.fromkeys(_entry(record, key) for record in records))
    return PossiblyUnbound(merged)


def _new_records(values: tuple[Value, ...], before: Snapshot) -> list[Dict]:
    """None at all, unless each value is one."""
    options = [option for value in values for option in options_of(present(value))]
    records = [one for one in options if type(one) is Dict and not (one.instance or one.factory)]
    are_new = all(record.epoch >= before.epoch for record in records)
    return records if are_new and len(records) == len(options) else []


def _kept_elsewhere(cx: Context, produced: List, before: Snapshot) -> list[Value]:
    stored = (cell.slots.get(key) for cell, key in cx.heap.changes(before) if cell is not produced)
    held = (value for one in stored for value in (one.values if type(one) is Items else [one]))
    return reachable(cx, [value for value in held if isinstance(value, Value)])


def merge_records(cx: Context, produced: List, before: Snapshot) -> None:
    """Two are left, so that a pass can meet the one before it without meeting its own record again."""
    values, closed, fixed = produced.items
    middle = (fixed + len(values)) // 2
    if closed or len(values) <= fixed + 2:
        return
    early, late = _new_records(values[fixed:middle], before), _new_records(values[middle:], before)
    if early and late and hold_no_graph(cx, early + late):
        if set(early + late).isdisjoint(_kept_elsewhere(cx, produced, before)):
            merged = *values[:fixed], _merged(cx, early), _merged(cx, late)
            cx.heap.write(produced, ITEMS, Items(merged, False, fixed))
