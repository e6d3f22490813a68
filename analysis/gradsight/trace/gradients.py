"""The life of a `.grad`: empty, accumulating, applied, cleared. Every producer of a trace drives this."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from gradsight.trace.tri import Tri, both, either


class Timed(Protocol):
    @property
    def time(self) -> int: ...


P = TypeVar("P", bound=Timed)  # a program point, in the producer's own form

_FLAGS = ("present", "fresh", "applied", "doubled", "scaled", "tracked", "read", "discarded")


def _later(left: P | None, right: P | None) -> P | None:
    return left if right is None or (left is not None and left.time >= right.time) else right


@dataclass(frozen=True)
class GradState(Generic[P]):
    present: Tri = False
    fresh: Tri = False  # it holds a gradient that no step has applied
    applied: Tri = False  # it holds one that a step has applied
    doubled: Tri = False  # a backward has added to an applied one
    scaled: Tri = False  # by a GradScaler
    tracked: Tri = False  # it was made with `create_graph`
    read: Tri = False  # since the last backward
    discarded: Tri = False  # the last clearing threw a fresh gradient away
    # The last backward, step and clearing on any path.
    filled: P | None = None
    stepped: P | None = None
    cleared: P | None = None
    time: int = 0  # of the last change

    @staticmethod
    def unknown() -> GradState[P]:
        return GradState(None, None, None, None, None, None, None, None)

    def changed(self, **fields: object) -> GradState[P]:
        """As `dataclasses.replace`, which takes five times as long, for each parameter of a model."""
        state = object.__new__(GradState)
        vars(state).update(vars(self), **fields)
        return state

    @property
    def flags(self) -> tuple[Tri, ...]:
        life = self.present, self.fresh, self.applied, self.doubled
        return (*life, self.scaled, self.tracked, self.read, self.discarded)

    @property
    def life(self) -> object:
        """Equal for states that differ only in their time, for as long as their points are kept."""
        return self.flags, id(self.filled), id(self.stepped), id(self.cleared)

    def after_backward(self, at: P, scaled: Tri, creates_graph: Tri) -> GradState[P]:
        doubled = either(self.doubled, self.applied)
        tracked = both(either(creates_graph, both(self.present, self.tracked)), None)
        return GradState(
            True, True, self.applied, doubled, scaled, tracked, False, False, at, self.stepped, self.cleared
        )

    def after_step(self, at: P) -> GradState[P]:
        return self.changed(fresh=False, applied=either(self.applied, self.fresh), stepped=at, scaled=False)

    def after_clear(self, at: P | None, to_none: Tri) -> GradState[P]:
        """`to_none` is False where zeros stay behind."""
        present = False if to_none else self.present if to_none is False else both(self.present, None)
        discarded = both(either(self.fresh, self.discarded), None if self.read is not False else True)
        return GradState(present, discarded=discarded, filled=self.filled, stepped=self.stepped, cleared=at)

    def after_unscale(self) -> GradState[P]:
        return self.changed(scaled=False)

    def after_read(self) -> GradState[P]:
        return self.changed(read=True)

    def after_write(self) -> GradState[P]:
        """It was changed in place, which may have decayed or unscaled it."""
        return self.changed(applied=both(self.applied, None), scaled=None)

    def after_assignment(self, at: P, present: Tri) -> GradState[P]:
        return GradState(present, None, None, None, None, None, None, None, cleared=at)

    def after_unseen_backward(self) -> GradState[P]:
        """Code that is not followed may have run one."""
        if self.present is not False and self.fresh is not False:
            return self
        return self.changed(present=either(self.present, None), fresh=either(self.fresh, None))

    def join(self, other: GradState[P]) -> GradState[P]:
        """What holds on both paths."""
        own, others = vars(self), vars(other)
        return self.changed(
            filled=_later(self.filled, other.filled),
            stepped=_later(self.stepped, other.stepped),
            cleared=_later(self.cleared, other.cleared),
            time=min(self.time, other.time),
            **{flag: None for flag in _FLAGS if own[flag] is not others[flag]},
        )
