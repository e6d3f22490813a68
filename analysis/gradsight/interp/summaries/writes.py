"""What a call stored in older objects, so that a repetition can store the like."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace
from typing import Any, NamedTuple

from gradsight.domain.heap import ABSENT, Cell, Checkpoint
from gradsight.domain.points import Mode, TimeRange
from gradsight.domain.tensors import UNKNOWN_GRAD
from gradsight.domain.values import TRUTH, Const, Instance, Tuple, Union, Value, present
from gradsight.interp.summaries.duplication import Duplicator, NotReusable
from gradsight.interp.summaries.operands import is_interchangeable, state_of
from gradsight.interp.summaries.reads import have_same_options
from gradsight.semantics.host import Host
from gradsight.trace.gradients import GradState


class Write(NamedTuple):
    cell: Cell
    key: object
    before: object  # the state of what the slot held; None if that cannot matter
    value: Any


def _state(cx: Host, held: Any) -> object:
    return state_of(cx, held) if isinstance(held, Value) else held


def _is_flat(held: Any) -> bool:
    """Whether its state shows all that a call could have read from it."""
    if type(held) is Tuple:
        return all(_is_flat(present(item)) for item in held.items.values)
    if type(held) is Union:
        return all(map(_is_flat, held.options))
    return held is ABSENT or isinstance(held, Const | int) or is_interchangeable(held)


def writes_since(cx: Host, start: Checkpoint, operands: Set[object]) -> list[Write]:
    """Raises `NotReusable` for a change that cannot be made again."""
    for cell, name, _ in cx.heap.annotations[start.annotations :]:
        if cell.epoch < start.snapshot.epoch and name != "marks":
            raise NotReusable
    writes = []
    for (cell, key), old in cx.heap.changes(start.snapshot).items():
        new = cell.slots.get(key, ABSENT)
        if have_same_options(old, new):
            cx.heap.write(cell, key, old)  # a test narrowed it in each arm, and the join gave it back
        elif key is TRUTH and (old is ABSENT or old is None):
            continue  # to leave out what a test has taught only loses knowledge
        elif type(new) in (Mode, int) and new == old:
            continue
        elif cell in operands:
            raise NotReusable
        elif (type(new) is TimeRange and cell is cx.world) or (
            type(new) is GradState and new.flags == UNKNOWN_GRAD.flags
        ):
            writes.append(Write(cell, key, None, new))  # by code that is not followed
        elif type(cell) is Instance and _is_flat(old) and _is_flat(new) and new is not ABSENT:
            writes.append(Write(cell, key, _state(cx, old), new))
        else:
            raise NotReusable
    return writes


def can_repeat(cx: Host, write: Write) -> bool:
    held = write.cell.slots.get(write.key, ABSENT)
    return write.before is None or (_is_flat(held) and _state(cx, held) == write.before)


def repeated(duplicator: Duplicator, write: Write) -> Write:
    value, held = write.value, write.cell.slots.get(write.key)
    if type(value) is GradState:
        return write._replace(
            value=replace(UNKNOWN_GRAD, cleared=duplicator.now.at, time=duplicator.now.at.time)
        )
    copy = duplicator.of(value)
    if type(value) is TimeRange and value.earliest <= duplicator.then.at.time:
        copy = copy._replace(earliest=held.earliest if held else 0)  # the call may not have done it
    return write._replace(value=copy)
