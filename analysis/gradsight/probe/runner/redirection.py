"""Sends a program's writes to a copy of the file tree in the scratch folder, and reads them back."""

from __future__ import annotations

import builtins
import errno
import functools
import io
import os
import pathlib
import shutil
import stat
import tempfile
from typing import Any, Callable

import torch

from .containment import WRITE_FLAGS
from .paths import is_within

_open, _lstat, _stat, _mkdir, _listdir = builtins.open, os.lstat, os.stat, os.mkdir, os.listdir


def _exists(path: str) -> bool:
    try:
        _lstat(path)
    except (OSError, ValueError):
        return False
    return True


def _is_folder(path: str) -> bool:
    return _exists(path) and stat.S_ISDIR(_stat(path).st_mode)


def _make_folders(path: str) -> None:
    if not _exists(path):
        _make_folders(os.path.dirname(path))
        _mkdir(path)


class Overlay:
    def __init__(self, scratch: str, note: Callable[[str], None]) -> None:
        self._scratch = scratch
        self._root = os.path.join(scratch, "files")
        self._removed: set[str] = set()
        self._note = note

    def _outside(self, path: Any) -> str | None:
        """The absolute path, unless it needs no redirection."""
        if not isinstance(path, (str, bytes, os.PathLike)):
            return None
        name = os.path.abspath(os.fsdecode(path))
        return None if is_within(name, self._scratch) or name == os.path.abspath(os.devnull) else name

    def _copy_of(self, name: str) -> str:
        drive, rest = os.path.splitdrive(name)
        return os.path.join(self._root, drive.strip(":\\/"), rest.lstrip("\\/"))

    def _is_removed(self, name: str) -> bool:
        return any(is_within(name, removed) for removed in self._removed)

    def for_reading(self, path: Any) -> Any:
        name = self._outside(path)
        if name is None or not (self._removed or _exists(self._root)):
            return path
        copy = self._copy_of(name)
        if self._is_removed(name):
            return copy
        return copy if _exists(copy) and not _is_folder(name) else path

    def for_writing(self, path: Any, keep: bool = False) -> Any:
        """With `keep` the copy starts with the file's content."""
        name = self._outside(path)
        if name is None:
            return path
        if not _is_folder(self.for_reading(os.path.dirname(name))):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
        self._note("writes go to a scratch folder")
        copy = self._copy_of(name)
        _make_folders(os.path.dirname(copy))
        if keep and not _exists(copy) and _exists(name) and not self._is_removed(name):
            if _is_folder(name):
                _mkdir(copy)
            else:
                with _open(name, "rb") as original, _open(copy, "wb") as duplicate:
                    shutil.copyfileobj(original, duplicate)
        return copy

    def open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        writes = any(letter in mode for letter in "wax+")
        file = self.for_writing(file, keep="w" not in mode) if writes else self.for_reading(file)
        return _open(file, mode, *args, **kwargs)

    def open_descriptor(self, real: Callable[..., Any], path: Any, flags: int, *args: Any, **kw: Any) -> Any:
        if flags & WRITE_FLAGS:
            return real(self.for_writing(path, keep=not flags & os.O_TRUNC), flags, *args, **kw)
        return real(self.for_reading(path), flags, *args, **kw)

    def read(self, real: Callable[..., Any], path: Any = ".", *args: Any, **kwargs: Any) -> Any:
        return real(self.for_reading(path), *args, **kwargs)

    def change(self, real: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        return real(self.for_writing(path, keep=True), *args, **kwargs)

    def make_folder(self, real: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        if _exists(self.for_reading(path)):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))
        return real(self.for_writing(path), *args, **kwargs)

    def remove(self, real: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> None:
        name = self._outside(path)
        if name is None or not _exists(self.for_reading(path)):
            real(self.for_reading(path), *args, **kwargs)
            return
        self._removed.add(name)
        if _exists(self._copy_of(name)):
            real(self._copy_of(name), *args, **kwargs)

    def rename(self, real: Callable[..., Any], source: Any, target: Any, **kwargs: Any) -> None:
        real(self.for_writing(source, keep=True), self.for_writing(target), **kwargs)
        if (name := self._outside(source)) is not None:
            self._removed.add(name)

    def link(self, real: Callable[..., Any], source: Any, target: Any, *args: Any, **kwargs: Any) -> None:
        """A copy, since a write through a link would reach the original."""
        shutil.copyfile(os.path.join(os.path.dirname(os.fspath(target)), source), target)

    def list_folder(self, real: Callable[..., Any], path: Any = ".") -> Any:
        names = real(self.for_reading(path))
        folder = self._outside(path)
        if folder is None or isinstance(path, bytes):
            return names
        kept = [name for name in names if os.path.join(folder, name) not in self._removed]
        copy = self._copy_of(folder)
        return list(dict.fromkeys(kept + (_listdir(copy) if _is_folder(copy) else [])))


class _Replacement:
    """An object rather than a function, so that a class which holds it does not bind it."""

    def __init__(self, handler: Callable[..., Any], real: Callable[..., Any]) -> None:
        functools.update_wrapper(self, real)
        self._handler, self._real = handler, real

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # The audit hook judges what is relative to an open folder, or is named by keyword.
        if not args or any(value is not None for key, value in kwargs.items() if key.endswith("dir_fd")):
            return self._real(*args, **kwargs)
        return self._handler(self._real, *args, **kwargs)


def redirect_writes(scratch: str, note: Callable[[str], None]) -> None:
    overlay = Overlay(scratch, note)
    temporary = os.path.join(scratch, "tmp")
    os.mkdir(temporary)
    tempfile.tempdir = os.environ["TMPDIR"] = temporary
    handlers: dict[Callable[..., Any], tuple[str, ...]] = {
        overlay.open_descriptor: ("open",),
        overlay.read: ("stat", "lstat", "access", "scandir"),
        overlay.change: ("chmod", "utime", "truncate"),
        overlay.make_folder: ("mkdir",),
        overlay.remove: ("remove", "unlink", "rmdir"),
        overlay.rename: ("rename", "replace"),
        overlay.link: ("symlink",),
        overlay.list_folder: ("listdir",),
    }
    accessor = getattr(pathlib, "_NormalAccessor", None)  # before 3.11 it keeps the functions it began with
    for handler, names in handlers.items():
        for name in names:
            real = getattr(os, name)
            replacement = _Replacement(handler, real)
            for owner in (os, accessor):
                if getattr(owner, name, None) is real:
                    setattr(owner, name, replacement)
    for owner in (builtins, io, accessor):
        if getattr(owner, "open", None) is _open:
            setattr(owner, "open", overlay.open)  # noqa: B010
    vars(shutil)["rmtree"] = _Replacement(overlay.remove, shutil.rmtree)
    _redirect_torch(overlay)


def _redirect_torch(overlay: Overlay) -> None:
    """torch opens its archives in C++."""
    writer, load = torch._C.PyTorchFileWriter, torch.load
    vars(torch._C)["PyTorchFileWriter"] = lambda file, *args: writer(overlay.for_writing(file), *args)
    vars(torch)["load"] = lambda f, *args, **kwargs: load(overlay.for_reading(f), *args, **kwargs)
