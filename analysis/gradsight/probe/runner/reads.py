"""Records the user's files that a run reads, so that a later change to one outdates the verdict."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from typing import Any

from .paths import is_installed, is_kernel_file, is_within
from .protocol import SUPPLIED

_stat = os.stat  # the run replaces it with one that looks at the scratch folder


def stamp(path: str) -> str:
    """Changes whenever the file does. Data sets are too large to hash."""
    try:
        status = _stat(path)
    except (OSError, ValueError):
        return ""
    is_file = stat.S_ISREG(status.st_mode)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if is_file else ""


class ReadLog:
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._paused = False
        self.stamps: dict[str, str] = {}

    def install(self) -> None:
        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event == "open" and not isinstance(args[0], int) and not args[2] & os.O_WRONLY:
                self.add(os.path.abspath(os.fsdecode(args[0])))

        sys.addaudithook(audit)

    def add(self, path: str) -> None:
        """Records a read. A missing file counts too, since the run would differ once it exists."""
        if self._paused or path in self.stamps or is_installed(path) or is_kernel_file(path):
            return
        if not is_within(path, self._scratch):
            self.stamps[path] = stamp(path)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Keeps the probe's own reads out of the log."""
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def add_supplied(self, path: str) -> None:
        self.stamps.setdefault(path, SUPPLIED)
