"""macOS's sandbox, through the library call behind `sandbox-exec`."""

from __future__ import annotations

import ctypes
import os

from . import libc

_PROFILE = b"""(version 1)
(allow default)
(deny network*)
(deny process-exec)
(deny file-write*)
(allow file-write* (subpath (param "SCRATCH")) (literal "/dev/null"))
"""


def confine(scratch: str) -> None:
    """Binds the whole process. The sandbox compares real paths, so `scratch` must hold no link."""
    start = getattr(libc.library(), "sandbox_init_with_parameters", None)
    if start is None:
        raise libc.GuardUnavailable("this version of macOS does not offer it")
    parameters = (ctypes.c_char_p * 3)(b"SCRATCH", os.fsencode(scratch), None)
    error = ctypes.c_char_p()
    if start(_PROFILE, ctypes.c_uint64(0), parameters, ctypes.byref(error)) != 0:
        raise libc.GuardUnavailable((error.value or b"it does not start").decode(errors="replace").strip())
