"""Writes files so that a crash or a full disk loses nothing. Every function raises `OSError`."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterator


def replace_file(path: str, data: bytes) -> None:
    """For gradsight's own files: a reader sees all of the old or all of the new. A link is not followed."""
    with _scratch(path, 0o666) as scratch:
        with open(scratch, "wb") as stream:
            stream.write(data)
        os.replace(scratch, path)


def write_file(path: str, data: bytes) -> None:
    """For the user's files: keeps links of both kinds, the owner, permissions and extended attributes."""
    path = os.path.realpath(path)
    if not os.path.exists(path):
        replace_file(path, data)
    elif not (os.access(path, os.W_OK) and os.stat(path).st_mode & 0o222):  # root passes the first test
        raise PermissionError(errno.EACCES, "it is read-only")
    elif not _replace_with_same_metadata(path, data):
        _overwrite(path, data)


def _replace_with_same_metadata(path: str, data: bytes) -> bool:
    """Swaps in a new file with the old metadata. False, with nothing changed, if that cannot be done."""
    status = os.stat(path)
    if sys.platform != "linux" or status.st_nlink > 1:  # elsewhere, Python cannot copy ACLs or attributes
        return False
    with _scratch(path, 0o600) as scratch:
        _fill(scratch, data)
        try:
            os.chown(scratch, status.st_uid, status.st_gid)
            names = os.listxattr(path)
            for name in set(os.listxattr(scratch)).difference(names):  # such as the folder's default ACL
                os.removexattr(scratch, name)
            for name in names:
                os.setxattr(scratch, name, os.getxattr(path, name))
            os.chmod(scratch, stat.S_IMODE(status.st_mode))
            os.replace(scratch, path)
        except OSError:  # the file is another user's, or a mount point
            return False
    return True


def _overwrite(path: str, data: bytes) -> None:
    """Writes in place. A backup lies beside the file until the write is done, so a crash loses nothing."""
    with open(path, "rb") as stream:
        old = stream.read()
    folder, name = os.path.split(path)
    backup = os.path.join(folder, f"{name[:50]}.{os.urandom(4).hex()}.orig")
    with _scratch(path, 0o600) as scratch:
        _fill(scratch, old)
        os.replace(scratch, backup)
    try:
        _fill(path, data)
    except BaseException:
        try:
            _fill(path, old)
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror}; its old text is in {backup}") from error
        os.unlink(backup)
        raise
    os.unlink(backup)


def _fill(path: str, data: bytes) -> None:
    """Truncates last, so that the file keeps its blocks and the old bytes fit again on a full disk."""
    with open(path, "r+b") as stream:
        stream.write(data)
        stream.truncate()
        os.fsync(stream.fileno())


@contextlib.contextmanager
def _scratch(beside: str, mode: int) -> Iterator[str]:
    path = os.path.join(os.path.dirname(beside), f".gradsight-{os.urandom(8).hex()}.tmp")
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
    try:
        yield path
    finally:
        with contextlib.suppress(OSError):
            os.unlink(path)
