"""When Python's cycle collector runs.

An analysis leaves its heap as cyclic garbage, and to find that takes a fifth as long as to make it. So a
process collects only to bound its memory. Most end before they need to, and the pool replaces its workers.
"""

from __future__ import annotations

import gc
import sys
from typing import Final

_OBJECTS_PER_COLLECTION: Final = 3_000_000  # about 300 MB
_OBJECTS_PER_WORKER: Final = 4_000_000
_OBJECTS_OF_A_LONG_JOB: Final = 1_000_000
_COLLECTIONS_PER_GENERATION: Final = 2  # the job that a collection interrupts becomes old garbage
_LEAST_BLOCKS_TO_COLLECT: Final = 1_000_000  # about 80 MB
_MOST_OBJECTS_UNCOLLECTED: Final = 200_000


def collect_rarely(is_replaceable: bool = False) -> None:
    """A pool's worker is replaced between jobs, so it collects only in a very long one."""
    objects = _OBJECTS_PER_WORKER + _OBJECTS_OF_A_LONG_JOB if is_replaceable else _OBJECTS_PER_COLLECTION
    objects = max(objects, gc.get_threshold()[0])
    gc.set_threshold(objects, _COLLECTIONS_PER_GENERATION, _COLLECTIONS_PER_GENERATION)


def is_full() -> bool:
    """Whether a new worker would cost less than this one's garbage."""
    return gc.get_count()[0] > _OBJECTS_PER_WORKER


def collect_young() -> None:
    gc.collect(1 if gc.get_count()[1] > 20 else 0)


class IdleCollector:
    """Keeps a long-lived process small. Call it when no one waits for an answer."""

    def __init__(self) -> None:
        self._most_blocks = _LEAST_BLOCKS_TO_COLLECT

    def catch_up(self) -> None:
        """For a process that is never idle, as when each edit follows the last answer at once."""
        if gc.get_count()[0] > _MOST_OBJECTS_UNCOLLECTED:
            self.collect()

    def collect(self) -> None:
        collect_young()
        # The older generations hold the syntax trees, so they are searched only when they have grown.
        if sys.getallocatedblocks() > self._most_blocks:
            gc.collect()
            self._most_blocks = max(_LEAST_BLOCKS_TO_COLLECT, sys.getallocatedblocks() * 3 // 2)
