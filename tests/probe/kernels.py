"""Interpreters that see a poorer kernel than the real one.

As a script: `kernels.py CALL=ERRNO,... COMMAND...` runs the command with those system calls answered so.
"""

import ctypes
import errno
import os
import platform
import shlex
import struct
import sys
from pathlib import Path

_CREATE_RULESET, _RESTRICT_SELF = 444, 446
_UNSHARE = {"x86_64": 272, "aarch64": 97}[platform.machine()]

KERNELS = {
    "landlock": {_UNSHARE: errno.EPERM},
    "namespaces": {_CREATE_RULESET: errno.ENOSYS},
    "neither": {_CREATE_RULESET: errno.ENOSYS, _UNSHARE: errno.EPERM},
    "idle-landlock": {_RESTRICT_SELF: 0},  # it reports success and does nothing
}


def interpreter(folder: Path, kernel: str, python: str = sys.executable) -> str:
    answers = ",".join(f"{call}={number}" for call, number in KERNELS[kernel].items())
    script = folder / f"python-{kernel}"
    script.write_text(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", __file__, answers, python])} "$@"\n'
    )
    script.chmod(0o755)
    return str(script)


def _run(answers: str, *command: str) -> None:
    load, jump_if_equal, give, error, allow = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
    steps = [(load, 0, 0, 0)]
    for answer in answers.split(","):
        call, number = map(int, answer.split("="))
        steps += [(jump_if_equal, 0, 1, call), (give, 0, 0, error | number)]
    steps.append((give, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    no_new_privileges, set_seccomp, filter_mode = 38, 22, 2
    assert prctl(no_new_privileges, word(1), word(0), word(0), word(0)) == 0
    assert prctl(set_seccomp, word(filter_mode), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
    os.execv(command[0], command)


if __name__ == "__main__":
    _run(*sys.argv[1:])
