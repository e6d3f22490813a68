"""Writable memory maps of the user's files, whose writes stay in memory."""

from __future__ import annotations

import mmap
import os
import sys
from typing import BinaryIO

from ..containment import exempt_from_memory_limit

_CHUNK = 1 << 20
_NO_RESERVE = 0x4000  # without it, Linux refuses a private mapping that is larger than the memory


class PrivateMapping:
    def __init__(self, stream: BinaryIO) -> None:
        exempt_from_memory_limit(os.fstat(stream.fileno()).st_size)
        if sys.platform == "linux":
            self.memory = mmap.mmap(stream.fileno(), 0, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
        else:
            self.memory = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)

    def matches(self, stream: BinaryIO) -> bool:
        starts = range(0, len(self.memory), _CHUNK)
        return all(self.memory[start : start + _CHUNK] == stream.read(_CHUNK) for start in starts)
