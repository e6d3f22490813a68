"""A seccomp filter under which no file's mode, owner, times or attributes can change.

A filter cannot see paths. So the calls succeed without effect: an error would break every library
that sets the mode of a file which it has just written in the scratch folder.
"""

from __future__ import annotations

import ctypes
import platform
import struct
import sys
from typing import NamedTuple

from . import libc

_SET_SECCOMP, _FILTER_MODE, _NO_NEW_PRIVILEGES = 22, 2, 38
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER, _SECOND_ARGUMENT = 0, 24  # offsets in `struct seccomp_data`
_ALLOW, _RETURN_ZERO = 0x7FFF0000, 0x00050000


class _Calls(NamedTuple):
    ioctl: int
    chmod: tuple[int, ...]
    chown: tuple[int, ...]
    utime: tuple[int, ...]
    xattr: tuple[int, ...]


_MACHINES = {
    "x86_64": _Calls(
        16, (90, 91, 268), (92, 93, 94, 260), (132, 235, 261, 280), (188, 189, 190, 197, 198, 199)
    ),
    "aarch64": _Calls(29, (52, 53), (54, 55), (88,), (5, 6, 7, 14, 15, 16)),
}
_ON_ALL_MACHINES = (452, 463, 466, 469)  # fchmodat2, setxattrat, removexattrat, file_setattr
_CHATTR_REQUESTS = (0x40086602, 0x401C5820)  # FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR


def is_supported() -> bool:
    return platform.machine() in _MACHINES and sys.maxsize > 2**32


def freeze_metadata() -> None:
    if not is_supported():
        raise libc.GuardUnavailable(f"there is no system call filter for {platform.machine()}")
    calls = _MACHINES[platform.machine()]
    program = [
        (_LOAD, 0, 0, _NUMBER),
        *_skip_calls((*calls.chmod, *calls.chown, *calls.utime, *calls.xattr, *_ON_ALL_MACHINES)),
        (_JUMP_IF_EQUAL, 1, 0, calls.ioctl),
        (_RETURN, 0, 0, _ALLOW),
        (_LOAD, 0, 0, _SECOND_ARGUMENT),
        *_skip_calls(_CHATTR_REQUESTS),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    libc.call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    libc.call(
        "prctl", _SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0
    )


def _skip_calls(values: tuple[int, ...]) -> list[tuple[int, int, int, int]]:
    """Instructions that end the call if the loaded word is one of the values."""
    pairs = (((_JUMP_IF_EQUAL, 0, 1, value), (_RETURN, 0, 0, _RETURN_ZERO)) for value in values)
    return [step for pair in pairs for step in pair]
