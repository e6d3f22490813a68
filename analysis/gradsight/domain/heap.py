"""Mutable abstract state, with cheap forks.

Every write is appended to a trail, so a snapshot is just a position in it: the value that a slot had
then is the old value of the first later write to it. Going back to a snapshot is itself a series of
writes, which keeps every other snapshot valid.

Facts that hold once any path has established them, such as "this object has escaped", are annotations:
plain fields, with a trail of their own. A fork leaves them alone, so they are always the join over all
paths so far. Only `roll_back` undoes them, when a call is abandoned or an entry point is over.
"""

from __future__ import annotations

from typing import Any, Final, NamedTuple

ABSENT: Final[Any] = type("Absent", (), {"__repr__": lambda self: "ABSENT"})()


class Cell:
    """An object with identity whose slots change only through the heap."""

    __slots__ = ("epoch", "slots")

    def __init__(self, epoch: int) -> None:
        self.epoch = epoch
        self.slots: dict[Any, Any] = {}


DEAD: Final = 1 << 60  # the epoch of a cell that nothing will read again
Changes = dict[tuple[Cell, Any], Any]


class Snapshot(NamedTuple):
    position: int
    epoch: int


class Checkpoint(NamedTuple):
    snapshot: Snapshot
    annotations: int  # the length of their trail


class Heap:
    __slots__ = ("annotations", "epoch", "trail")

    def __init__(self) -> None:
        self.epoch = 0
        self.trail: list[tuple[Cell, Any, Any]] = []
        self.annotations: list[tuple[Cell, str, Any]] = []

    def write(self, cell: Cell, key: Any, value: Any) -> None:
        slots = cell.slots
        if cell.epoch < self.epoch:  # no snapshot knows a younger cell
            self.trail.append((cell, key, slots.get(key, ABSENT)))
        if value is ABSENT:
            slots.pop(key, None)
        else:
            slots[key] = value

    def annotate(self, cell: Cell, field: str, value: object) -> None:
        """Sets a field for all paths. A cell that was only just made can be assigned to directly."""
        if (old := getattr(cell, field)) != value:
            self.annotations.append((cell, field, old))
            setattr(cell, field, value)

    def snapshot(self) -> Snapshot:
        self.epoch += 1
        return tuple.__new__(Snapshot, (len(self.trail), self.epoch))

    def changes(self, since: Snapshot) -> Changes:
        """The slots that differ now, with the values that they had. Younger cells are left out."""
        position, epoch = since
        if position == len(self.trail):
            return {}
        latest_first = reversed(self.trail[position:])
        earlier = {(cell, key): old for cell, key, old in latest_first if cell.epoch < epoch}
        return {at: old for at, old in reversed(earlier.items()) if at[0].slots.get(at[1], ABSENT) is not old}

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot.position < len(self.trail):
            for (cell, key), old in self.changes(snapshot).items():
                self.write(cell, key, old)

    def compact(self, snapshot: Snapshot) -> None:
        """Gives up every later snapshot, so that earlier ones need not read all that was tried since."""
        if len(self.trail) > snapshot.position + 16:
            self.trail[snapshot.position :] = [(*at, old) for at, old in self.changes(snapshot).items()]

    def rewind(self, snapshot: Snapshot) -> None:
        """Restores, and gives up every later snapshot to free their part of the trail."""
        self.restore(snapshot)
        del self.trail[snapshot.position :]

    def checkpoint(self) -> Checkpoint:
        return tuple.__new__(Checkpoint, (self.snapshot(), len(self.annotations)))

    def roll_back(self, checkpoint: Checkpoint) -> None:
        """Rewinds the slots and the annotations, as if nothing had run since."""
        self.rewind(checkpoint.snapshot)
        while len(self.annotations) > checkpoint.annotations:
            setattr(*self.annotations.pop())
