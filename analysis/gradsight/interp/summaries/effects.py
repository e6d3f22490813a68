"""What a call changed in older objects, so that a repetition can change their counterparts alike."""

from __future__ import annotations

from dataclasses import replace
from enum import Enum
from typing import Any, NamedTuple

from gradsight.domain.heap import ABSENT, Cell, Changes, Checkpoint
from gradsight.domain.points import Mode, TimeRange
from gradsight.domain.tensors import GRAD, NO_GRAD_YET, NODE, REBASED, UNKNOWN_GRAD, Grad, Tensor
from gradsight.domain.values import TRUTH, Instance, Union
from gradsight.interp.summaries.duplication import Duplicator, NotReusable
from gradsight.interp.summaries.states import ESCAPED, MARKS, Annotation, Slots
from gradsight.semantics.escapes import FORGOTTEN
from gradsight.semantics.host import Host, add_marks
from gradsight.semantics.tensors.state import set_node_weakly, update_grad
from gradsight.trace.gradients import GradState


class GradChange(Enum):
    FORGOTTEN = "forgotten"
    PERHAPS_FILLED = "perhaps filled"


class Write(NamedTuple):
    cell: Cell
    key: Any
    value: Any


def _is_undone(old: object, new: object) -> bool:
    """As when a test has narrowed a union in each arm, and the join has given it back."""
    if type(old) is Union and type(new) is Union:
        return set(old.options) == set(new.options)
    return type(new) in (Mode, int) and new == old


def changes_since(cx: Host, start: Checkpoint) -> Changes:
    """With the values before. An annotation has a key of its own."""
    changes = cx.heap.changes(start.snapshot)
    for (cell, key), old in list(changes.items()):
        if _is_undone(old, cell.slots.get(key)):
            cx.heap.write(cell, key, changes.pop((cell, key)))
    for cell, name, old in cx.heap.annotations[start.annotations :]:
        if cell.epoch < start.snapshot.epoch:
            changes.setdefault((cell, Annotation(name)), old)
    return changes


def by_cell(changes: Changes) -> dict[Cell, Slots]:
    earlier: dict[Cell, Slots] = {}
    for (cell, key), old in changes.items():
        earlier.setdefault(cell, {})[key] = old
    return earlier


def _gradient_change(old: Any, new: Grad) -> GradChange:
    """Those of code that is not followed, which do not depend on the gradient's history."""
    if new.flags == UNKNOWN_GRAD.flags:
        return GradChange.FORGOTTEN
    if new.flags == (NO_GRAD_YET if old is ABSENT else old).after_unseen_backward().flags:
        return GradChange.PERHAPS_FILLED
    raise NotReusable


def writes_of(cx: Host, changes: Changes, inputs: dict[Any, Any]) -> list[Write]:
    """Raises `NotReusable` for a change that cannot be made again."""
    renewed = (cell for cell, key in changes if key == NODE and type(cell) is Tensor and cell in inputs)
    relatives = {relative for tensor in renewed for relative in tensor.relatives()} - inputs.keys()
    writes = []
    for (cell, key), old in changes.items():
        new = cell.slots.get(key, ABSENT)
        if (
            key is FORGOTTEN
            or inputs.get(cell, cell) is not cell
            or (cell in relatives and key in (NODE, REBASED))
        ):
            continue
        if key is TRUTH and (old is ABSENT or old is None):
            continue  # to leave out what a test has taught only loses knowledge
        if type(new) is GradState:
            writes.append(Write(cell, key, _gradient_change(old, new)))
        elif cell not in inputs and not (cell is cx.world and type(new) is TimeRange):
            raise NotReusable
        elif type(key) is not Annotation:
            writes.append(Write(cell, key, new))
        elif key in (ESCAPED, MARKS):
            writes.append(
                Write(cell, key, cell.marks - old if key == MARKS and type(cell) is Instance else True)
            )
        else:
            raise NotReusable
    return writes


def can_repeat(write: Write, copies: dict[Any, Any]) -> bool:
    """Other changes to a tensor would have to reach the joins that it is part of."""
    cell = copies.get(write.cell)
    return type(cell) is not Tensor or write.key in (NODE, REBASED, GRAD, ESCAPED) or not cell.relatives()


def duplicated(duplicator: Duplicator, write: Write) -> Write:
    cell, key, value = duplicator.copies.get(write.cell, write.cell), write.key, write.value
    if type(key) is Annotation or value is ABSENT:
        return Write(cell, key, value)
    copy = duplicator.of(value)
    if (
        type(value) is TimeRange and value.earliest <= duplicator.then.at.time
    ):  # the call may not have done it
        held = cell.slots.get(key) if duplicator.is_live else None
        copy = copy._replace(earliest=held.earliest if held else 0)
    return Write(cell, duplicator.copies.get(key, key), copy)


def _make(cx: Host, write: Write) -> None:
    cell, key, value = write
    if type(cell) is Instance and key == MARKS:
        add_marks(cx, cell, *value)
    elif type(key) is Annotation:
        cx.heap.annotate(cell, key.field, value)
    elif value is GradChange.FORGOTTEN:
        cx.heap.write(cell, key, replace(UNKNOWN_GRAD, cleared=cx.now(), time=cx.clock))
    elif value is GradChange.PERHAPS_FILLED and type(cell) is Tensor:
        update_grad(cx, cell, Grad.after_unseen_backward)
    else:
        cx.heap.write(cell, key, value)


def make_all(cx: Host, writes: list[Write]) -> None:
    renewed = {cell: node for cell, key, node in writes if key == NODE and type(cell) is Tensor}
    for write in writes:
        _make(cx, write)
    for tensor, node in renewed.items():
        for relative in tensor.relatives():
            if relative not in renewed:
                set_node_weakly(cx, relative, node)
