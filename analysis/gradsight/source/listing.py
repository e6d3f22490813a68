"""Lists folders. A large one, such as a data set, is read again only when it has changed."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from typing import Final, Generic, TypeVar

T = TypeVar("T")

LARGE_FOLDER: Final = 1000  # entries
_SETTLING_SECONDS: Final = 2  # the coarsest clock of a file system: a change within it may keep the stamp


class FolderReader(Generic[T]):
    """`summarise` may use only the names and kinds of the entries, as nothing else changes the stamp."""

    def __init__(self, summarise: Callable[[Sequence[os.DirEntry[str]]], T]) -> None:
        self._summarise = summarise
        self._large: dict[str, tuple[tuple[int, ...], T]] = {}

    def __call__(self, folder: str) -> T:
        """Raises `OSError`."""
        if (kept := self._large.get(folder)) and kept[0] == _stamp(os.stat(folder)):
            return kept[1]
        started = time.time()
        with os.scandir(folder) as listing:
            entries = list(listing)
        summary = self._summarise(entries)
        if len(entries) >= LARGE_FOLDER:
            status = os.stat(folder)
            if max(status.st_mtime, status.st_ctime) < started - _SETTLING_SECONDS:
                self._large[folder] = _stamp(status), summary
        return summary


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns
