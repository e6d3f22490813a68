"""A file of the probe's own outside the scratch folder, on which a guard has to prove itself."""

from __future__ import annotations

import ctypes
import os
from typing import Callable

from . import libc


class Canary:
    """Every attempt is made from C and judged by its effect, whatever the call returns."""

    def __init__(self, folder: str) -> None:
        """Must be made before the guard is up. Raises `GuardUnavailable` if a failure would prove nothing."""
        self._folder = os.fsencode(folder)
        self._path = os.path.join(self._folder, b"canary")
        with open(self._path, "wb"):
            pass
        if not self._changes(self._write):
            raise libc.GuardUnavailable("its canary cannot be written even without a guard")

    def breach(self) -> str:
        """The first kind of change that gets through; empty if none does."""
        c, path = libc.library(), self._path
        attempts: dict[str, Callable[[], object]] = {
            "a write": self._write,
            "a truncation": lambda: c.truncate(path, ctypes.c_int64(0)),
            "a change of mode": lambda: self._opened(os.O_RDONLY, lambda file: c.fchmod(file, 0o400)),
            "a change of times": lambda: c.utime(path, (ctypes.c_long * 2)(0, 0)),
            "a new file": lambda: c.close(c.creat(path + b".new", 0o600)),
            "a deletion": lambda: c.unlink(path),
        }
        return next((name for name, attempt in attempts.items() if self._changes(attempt)), "")

    def _write(self) -> None:
        write = libc.library().write
        self._opened(os.O_WRONLY | os.O_APPEND, lambda file: write(file, b"x", ctypes.c_size_t(1)))

    def _opened(self, flags: int, use: Callable[[int], object]) -> None:
        descriptor = libc.library().open(self._path, flags)
        if descriptor >= 0:
            use(descriptor)
            os.close(descriptor)

    def _changes(self, attempt: Callable[[], object]) -> bool:
        before = self._state()
        attempt()
        return self._state() != before

    def _state(self) -> dict[bytes, tuple[int, int, int]]:
        files = {name: os.stat(os.path.join(self._folder, name)) for name in os.listdir(self._folder)}
        return {name: (file.st_size, file.st_mode, file.st_mtime_ns) for name, file in files.items()}
