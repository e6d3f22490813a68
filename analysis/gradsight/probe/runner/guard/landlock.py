"""Landlock, as in the kernel's Documentation/userspace-api/landlock.rst."""

from __future__ import annotations

import contextlib
import os
import stat
import struct
from collections.abc import Iterator

from . import libc, seccomp

SUFFICIENT_ABI = 3  # the first that stops truncation

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _MAKE_AND_REMOVE, _REFER, _TRUNCATE = 1, 2, 0x1FF0, 1 << 13, 1 << 14
_BIND_AND_CONNECT = 3
_GPU_FOLDERS = ("dri", "nvgpu", "nvidia-caps")


def abi() -> int:
    """0 on a kernel without Landlock."""
    try:
        return libc.call("syscall", _CREATE_RULESET, None, 0, _GET_VERSION)
    except OSError:
        return 0


def confine(scratch: str, version: int) -> None:
    """Binds this thread and those that it starts."""
    to_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    writes = to_files | _MAKE_AND_REMOVE | (_REFER if version >= 2 else 0)
    handled = struct.pack("QQ", writes | _EXECUTE, _BIND_AND_CONNECT if version >= 4 else 0)
    ruleset = libc.call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    try:
        _allow(ruleset, scratch, writes)
        for path in ("/proc", *_devices()):  # the CUDA driver names its threads and opens its devices
            with contextlib.suppress(OSError):
                _allow(ruleset, path, to_files)
        seccomp.freeze_metadata()  # Landlock has no say over it
        libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str, access: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, descriptor), 0)
    finally:
        os.close(descriptor)


def _devices() -> Iterator[str]:
    """One by one, since a rule for /dev would also open /dev/shm and the disks."""
    for name in os.listdir("/dev"):
        path = os.path.join("/dev", name)
        with contextlib.suppress(OSError):
            if name in _GPU_FOLDERS or stat.S_ISCHR(os.lstat(path).st_mode):
                yield path
