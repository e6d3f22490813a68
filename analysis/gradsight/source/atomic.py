"""Replaces a file in one step, so that a reader sees all of the old or all of the new."""

from __future__ import annotations

import contextlib
import os
import stat


def write_atomically(path: str, data: bytes, *, durable: bool = True) -> None:
    """Follows a link and keeps the file's permissions. Raises `OSError`."""
    path = os.path.realpath(path)
    scratch = os.path.join(os.path.dirname(path), f".gradsight-{os.urandom(8).hex()}.tmp")
    try:
        with open(scratch, "xb") as stream:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(scratch, stat.S_IMODE(os.stat(path).st_mode))
            stream.write(data)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        os.replace(scratch, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(scratch)
