"""What one pass over a model's parameters did to its own tensors, and the same for another pass."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from gradsight.domain.events import Event, GradRead, Operation, Step
from gradsight.domain.graph import Node
from gradsight.domain.heap import ABSENT, Cell, Checkpoint
from gradsight.domain.points import Mode, TimeRange
from gradsight.domain.tensors import GRAD, GRAD_VALUE, WRITTEN, Grad, Tensor
from gradsight.domain.values import (
    ITEMS,
    REST,
    Const,
    Dict,
    Items,
    Kind,
    List,
    PossiblyUnbound,
    Unknown,
    Value,
    options_of,
    present,
)
from gradsight.interp.context import Context
from gradsight.semantics.sequences import bounded
from gradsight.semantics.tensors.state import is_unlisted, provenance, update_grad
from gradsight.semantics.tensors.writing import note_set_by_hand
from gradsight.trace.paths import differentiated


def _is_summary(cx: Context, value: object) -> bool:
    """Whether it is a total or the like, through which no parameter or gradient can be changed later."""
    if not isinstance(value, Value):
        return False
    for option in options_of(present(value)):
        node = provenance(cx, option)
        if node is not None and node.requires_grad is not False:
            return False
        if type(option) is Tensor:
            if not option.meta.scalar or option.view or option.storage.grad_of or option.storage.data_of:
                return False
        elif type(option) is Unknown:
            if option.kind is Kind.BATCH or option.inside is not None:
                return False
        elif type(option) is not Const or type(option.value) in (int, float):  # a count would be short
            return False
    return True


@dataclass(slots=True)
class PassEffects:
    """A pass's own tensors are known by their places in its item."""

    grads: list[tuple[int, Grad]] = field(default_factory=list)
    stamps: list[tuple[int, TimeRange]] = field(default_factory=list)
    set_by_hand: list[int] = field(default_factory=list)
    events: list[tuple[int, GradRead | Step]] = field(default_factory=list)
    kept: list[tuple[List, int, bool]] = field(default_factory=list)  # in a list; whether on every path
    grown: list[tuple[Cell, Any]] = field(default_factory=list)  # the slots that it added to collections

    @staticmethod
    def since(
        cx: Context, start: Checkpoint, own: list[Tensor], events: list[Event], dead: Collection[str]
    ) -> PassEffects | None:
        """None if the pass did anything that cannot be repeated or left out."""
        effects = PassEffects()
        if any(name != "marks" for _, name, _ in cx.heap.annotations[start.annotations :]):
            return None
        if not all(effects._add_event(event, own) for event in events):
            return None
        for (cell, key), old in cx.heap.changes(start.snapshot).items():
            is_dead = cell is cx.activation.scope and key in dead
            if not (is_dead or effects._add_change(cx, cell, key, old, own)):
                return None
        holders = (tensor.holder for tensor in own)
        effects.set_by_hand = [place for place, one in enumerate(holders) if one and "loaded" in one.marks]
        return effects

    def _add_event(self, event: Event, own: list[Tensor]) -> bool:
        if type(event) is GradRead and event.tensor in own:
            self.events.append((own.index(event.tensor), event))
        elif type(event) is Step and event.optimizer is None and event.grads[0][0] in own:
            self.events.append((own.index(event.grads[0][0]), event))
        else:
            return type(event) is Operation and event.node.requires_grad is False
        return True

    def _add_change(self, cx: Context, cell: Cell, key: object, old: object, own: list[Tensor]) -> bool:
        new = cell.slots.get(key, ABSENT)
        if key == GRAD and type(cell) is Tensor:
            self.grads += [(place, new) for place, tensor in enumerate(own) if tensor is cell]
            return cell in own or bool(cell.options) or is_unlisted(cell)
        if key == WRITTEN:
            self.stamps += [(place, new) for place, tensor in enumerate(own) if tensor.storage is cell]
        if type(new) is Node and type(old) is Node:  # a buffer keeps its flags, but may carry a gradient on
            has_stepped = any(type(event) is Step for _, event in self.events)
            is_untracked = old.requires_grad is new.requires_grad is False
            return is_untracked and (
                has_stepped or not differentiated([new], new.at.loop.started if new.at.loop else 0)
            )
        if type(new) is Items and type(old) is Items:
            return self._add_items(cx, cell, old, new, own)
        if type(cell) is Dict and old is ABSENT:
            self.grown.append((cell, key))
        if type(new) is Mode:
            return new == old
        return type(new) is TimeRange or type(cell) is Unknown or key == GRAD_VALUE or _is_summary(cx, new)

    def _add_items(self, cx: Context, cell: Cell, old: Items, new: Items, own: list[Tensor]) -> bool:
        added = new.values[len(old.values) :]
        if new.values[: len(old.values)] != old.values:
            return False
        if (
            len(added) == 1
            and type(cell) is List
            and cell.kind == "list"
            and type(tensor := present(added[0])) is Tensor
            and tensor in own
        ):
            self.kept.append((cell, own.index(tensor), tensor is added[0]))
            return new.closed is old.closed
        self.grown.append((cell, ITEMS))
        return bool(added) and all(_is_summary(cx, item) for item in added)

    def repeat(self, cx: Context, own: list[Tensor]) -> None:
        for place, event in self.events:
            tensor, at = own[place], event.at._replace(time=cx.now().time)
            if type(event) is GradRead:
                cx.log.add(
                    GradRead(at, tensor, tensor.node, event.grad, event.retains, event.guarded, event.crash)
                )
            elif type(event) is Step:
                cx.log.add(replace(event, at=at, grads=((tensor, tensor.node, event.grads[0][2]),)))
        for place, grad in self.grads:
            if (tensor := own[place]).mirrors:
                update_grad(cx, tensor, lambda _, grad=grad: grad)  # type: ignore[misc]
            else:
                cx.heap.write(tensor, GRAD, grad)
            if GRAD_VALUE in tensor.slots:
                cx.heap.write(tensor, GRAD_VALUE, ABSENT)
        for place, stamp in self.stamps:
            cx.heap.write(own[place].storage, WRITTEN, stamp)
        for place in self.set_by_hand:
            note_set_by_hand(cx, own[place])
        for kept, place, is_certain in self.kept:
            added = Items.of([own[place] if is_certain else PossiblyUnbound(own[place])])
            cx.heap.write(kept, ITEMS, bounded(cx, kept.items.plus(added)))
        while self.grown:
            cell, key = self.grown.pop()
            if type(held := cell.slots.get(key)) is Items:
                cx.heap.write(cell, key, held._replace(closed=False))
            elif held is not None and REST not in cell.slots:
                cx.heap.write(cell, REST, present(held))
