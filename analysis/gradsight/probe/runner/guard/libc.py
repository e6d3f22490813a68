"""Calls into the C library."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any


class GuardUnavailable(Exception):
    """This system cannot guard a run in one particular way. The message says why."""


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def call(name: str, *args: Any) -> int:
    """Raises `OSError` if it fails. Integers are passed at full width, as `syscall` and `prctl` need."""
    result: int = getattr(library(), name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in args))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result
