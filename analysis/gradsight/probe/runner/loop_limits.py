"""Cuts long loops short, and ends the run once it has shown enough."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from typing import Any, Callable

import torch.utils.data

from .grad_tracker import GradTracker
from .placeholders import Placeholder

_GRACE = 2.0  # CPU seconds for which a program may go on after its evidence is in
_STEPS = 4  # two for each of two optimizers
_SLICE_PASSES = 256  # a loop may wait for a condition that synthesized data never meets


class LoopLimiter:
    def __init__(
        self,
        tracker: GradTracker,
        passes: int,
        seconds: float,
        sliced: bool,
        all_seen: Callable[[], bool],
        stop: Callable[[], None],
    ) -> None:
        self._tracker, self._passes, self._seconds, self._sliced = tracker, passes, seconds, sliced
        self._all_seen, self._stop = all_seen, stop
        self._seen_at: tuple[float, int, int] | None = None
        self.capped = False

    def loop(self, iterable: Any = itertools.repeat(None)) -> Iterator[Any]:  # noqa: B008
        """Wraps the iterable of a `for` loop. A `while` loop passes no argument."""
        if isinstance(iterable, Placeholder):
            iterable = iterable.batches_()
        most = self._passes if isinstance(iterable, torch.utils.data.DataLoader) else None
        if self._sliced and isinstance(iterable, (itertools.repeat, itertools.count)):
            most = _SLICE_PASSES
        return self._limited(iter(iterable), most)

    def _limited(self, items: Iterator[Any], most: int | None) -> Iterator[Any]:
        training = 0
        for done, item in enumerate(items):
            is_long = training >= self._passes or (most is not None and done >= most)
            if is_long and not (training and self._tracker.awaits_steps()):
                self.capped = True
                return
            backwards = self._tracker.backwards
            yield item
            training += self._tracker.backwards > backwards
            if self._has_shown_enough():
                self._stop()

    def _has_shown_enough(self) -> bool:
        if self._seen_at is None:
            if self._all_seen():
                self._seen_at = (time.process_time(), self._tracker.backwards, self._tracker.updates)
            return False
        since, backwards, updates = self._seen_at
        spent = time.process_time() - since
        stepped = not self._tracker.has_optimizer or self._tracker.updates >= updates + _STEPS
        trained = self._tracker.backwards >= backwards + _STEPS and stepped
        return spent > (_GRACE if trained else max(_GRACE, self._seconds / 4))
