"""Makes Python's own file functions go through the overlay."""

from __future__ import annotations

import builtins
import errno
import functools
import io
import itertools
import os
import pathlib
import shutil
import sys
import tempfile
from typing import Any, Callable

from ..containment import WRITE_FLAGS
from ..reads import ReadLog
from .libraries import redirect_libraries
from .overlay import Overlay, exists, missing, real_open
from .shared_memory import keep_memory_private

Real = Callable[..., Any]

_ALIASES_OF_OPEN = {"bz2": "_builtin_open", "tarfile": "bltn_open"}  # bound when torch imported them
_METADATA = "chmod fchmod lchmod chown fchown lchown utime chflags lchflags setxattr removexattr".split()


class _Handlers:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay

    def _for_flags(self, path: Any, flags: int) -> Any:
        overlay = self._overlay
        if not flags & WRITE_FLAGS:
            return overlay.for_reading(path)
        if flags & os.O_TRUNC:
            return overlay.for_writing(path)
        return overlay.for_appending(path) if flags & os.O_WRONLY else overlay.for_updating(path)

    def open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        flags = os.O_RDWR if "+" in mode else os.O_WRONLY if set(mode) & set("wax") else os.O_RDONLY
        flags |= os.O_TRUNC if "w" in mode else 0
        return real_open(self._for_flags(file, flags), mode, *args, **kwargs)

    def open_descriptor(self, real: Real, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        return real(self._for_flags(path, flags), flags, *args, **kwargs)

    def look(self, real: Real, path: Any, *args: Any, **kwargs: Any) -> Any:
        return real(self._overlay.locate(path), *args, **kwargs)

    def access(self, real: Real, path: Any, mode: int, **kwargs: Any) -> Any:
        """A copy can be written even where the guard has made the file read-only."""
        return real(self._overlay.locate(path), mode & ~os.W_OK, **kwargs)

    def truncate(self, real: Real, path: Any, *args: Any, **kwargs: Any) -> Any:
        return real(self._overlay.for_updating(path), *args, **kwargs)

    def change_metadata(self, real: Real, path: Any, *args: Any, **kwargs: Any) -> None:
        """Does nothing to the user's file, nor through a descriptor, which may be that of one."""
        located = self._overlay.locate(path)
        if isinstance(located, int):
            return
        if not exists(located):
            raise missing(path)
        if self._overlay.outside(located) is None:
            real(located, *args, **kwargs)

    def make_folder(self, real: Real, path: Any, *args: Any, **kwargs: Any) -> Any:
        if exists(self._overlay.locate(path)):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))
        return real(self._overlay.for_writing(path), *args, **kwargs)

    def remove(self, real: Real, path: Any, *args: Any, **kwargs: Any) -> None:
        overlay = self._overlay
        name = overlay.outside(path)
        if name is None or not exists(overlay.locate(path)):
            real(overlay.locate(path), *args, **kwargs)
            return
        overlay.remove(name)
        if exists(overlay.copy_of(name)):
            real(overlay.copy_of(name), *args, **kwargs)

    def rename(self, real: Real, source: Any, target: Any, **kwargs: Any) -> None:
        overlay = self._overlay
        real(overlay.for_updating(source), overlay.for_writing(target), **kwargs)
        if (name := overlay.outside(source)) is not None:
            overlay.remove(name)

    def link(self, real: Real, source: Any, target: Any, *args: Any, **kwargs: Any) -> None:
        """A copy, since a write through a link would reach the original."""
        shutil.copyfile(source, target)

    def symlink(self, real: Real, source: Any, target: Any, *args: Any, **kwargs: Any) -> None:
        self.link(real, os.path.join(os.path.dirname(os.fspath(target)), source), target)

    def list_folder(self, real: Real, path: Any) -> Any:
        entries = self._overlay.entries(path)
        return self.look(real, path) if entries is None else [entry.name for entry in entries]

    def scan_folder(self, real: Real, path: Any) -> Any:
        entries = self._overlay.entries(path)
        return self.look(real, path) if entries is None else _Scan(entries)


class _Scan(itertools.chain):  # type: ignore[type-arg]
    """An iterator that can be closed, as that of `os.scandir`."""

    def __enter__(self) -> _Scan:
        return self

    def close(self, *_: object) -> None:
        return None

    __exit__ = close


class _Replacement:
    """An object rather than a function, so that a class which holds it does not bind it."""

    def __init__(self, handler: Real, real: Real) -> None:
        functools.update_wrapper(self, real)
        self._handler, self._real = handler, real

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # The audit hook judges what is relative to an open folder, or is named by keyword.
        if not args or any(value is not None for key, value in kwargs.items() if key.endswith("dir_fd")):
            return self._real(*args, **kwargs)
        return self._handler(self._real, *args, **kwargs)


def redirect_writes(scratch: str, reads: ReadLog, note: Callable[[str], None]) -> None:
    overlay = Overlay(scratch, reads, note)
    files = _Handlers(overlay)
    temporary = os.path.join(scratch, "tmp")
    os.mkdir(temporary)
    tempfile.tempdir = os.environ["TMPDIR"] = temporary
    handlers: dict[Real, list[str]] = {
        files.open_descriptor: ["open"],
        files.look: ["stat", "lstat", "chdir", "statvfs", "listxattr", "getxattr"],
        files.access: ["access"],
        files.truncate: ["truncate"],
        files.change_metadata: _METADATA,
        files.make_folder: ["mkdir"],
        files.remove: ["remove", "unlink", "rmdir"],
        files.rename: ["rename", "replace"],
        files.link: ["link"],
        files.symlink: ["symlink"],
        files.list_folder: ["listdir"],
        files.scan_folder: ["scandir"],
    }
    accessor = getattr(pathlib, "_NormalAccessor", None)  # before 3.11 it keeps the functions it began with
    for handler, names in handlers.items():
        for name in filter(vars(os).__contains__, names):  # each platform lacks some
            real = getattr(os, name)
            replacement = _Replacement(handler, real)
            for owner in (os, accessor):
                if getattr(owner, name, None) is real:
                    setattr(owner, name, replacement)
    for owner in (builtins, io, accessor):
        if getattr(owner, "open", None) is real_open:
            setattr(owner, "open", files.open)  # noqa: B010
    for module, alias in _ALIASES_OF_OPEN.items():
        if module in sys.modules:
            setattr(sys.modules[module], alias, files.open)
    vars(shutil)["rmtree"] = _Replacement(files.remove, shutil.rmtree)
    redirect_libraries(overlay)
    keep_memory_private()
