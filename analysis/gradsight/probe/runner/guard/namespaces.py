"""Linux namespaces in which every mount but the scratch folder is read-only."""

from __future__ import annotations

import contextlib
import functools
import os
import re

from ..paths import is_within
from . import libc

_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
_LOCKED_FLAGS = {b"nosuid": 2, b"nodev": 4, b"noexec": 8}  # a remount that drops one is refused


@functools.cache
def enter_user_namespace() -> None:
    """Grants the right to mount, under the same user id. The process must have a single thread."""
    user, group = os.geteuid(), os.getegid()
    libc.call("unshare", _NEW_USER)
    settings = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in settings.items():
        with open(f"/proc/self/{name}", "w") as stream:
            stream.write(text)


def confine(scratch: str) -> None:
    """Binds this thread and those that it starts."""
    enter_user_namespace()
    libc.call("unshare", _NEW_MOUNTS)
    _mount(None, "/", _RECURSIVE | _PRIVATE)  # else a later mount would arrive writable
    mounts = _mounts()
    _mount(scratch, scratch, _BIND)
    failed = []
    for path, flags in mounts.items():
        if not is_within(path, "/proc"):  # the CUDA driver names its threads
            try:
                _mount(None, path, _REMOUNT | _BIND | _READ_ONLY | flags)
            except OSError:  # harmless if it is hidden by another mount, or out of the user's reach
                failed.append(path)
    for path in failed:
        with contextlib.suppress(OSError):
            if not os.statvfs(path).f_flag & os.ST_RDONLY:
                raise libc.GuardUnavailable(f"{path} cannot be made read-only")
    with contextlib.suppress(OSError):  # many clusters allow no network namespaces
        libc.call("unshare", _NEW_NETWORK)


def _mount(source: str | None, target: str, flags: int) -> None:
    libc.call("mount", source and os.fsencode(source), os.fsencode(target), None, flags, None)


def _mounts() -> dict[str, int]:
    """The locked flags of the topmost mount at each path."""
    mounts = {}
    with open("/proc/self/mountinfo", "rb") as table:
        for line in table:
            escaped, options = line.split(b" ")[4:6]
            path = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), escaped)
            mounts[os.fsdecode(path)] = sum(_LOCKED_FLAGS.get(option, 0) for option in options.split(b","))
    return mounts
