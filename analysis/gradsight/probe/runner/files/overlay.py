"""A copy-on-write view of the file tree: says which real path serves a read or a write."""

from __future__ import annotations

import builtins
import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO, Callable

from ..paths import is_within
from ..reads import ReadLog
from .mappings import PrivateMapping

# The run replaces these with functions that go through the overlay.
real_open, _lstat, _stat, _mkdir, _scandir = builtins.open, os.lstat, os.stat, os.mkdir, os.scandir

_CHUNK = 1 << 20


def exists(path: Any) -> bool:
    try:
        _lstat(path)
    except (OSError, ValueError):
        return False
    return True


def is_folder(path: Any) -> bool:
    try:
        return stat.S_ISDIR(_stat(path).st_mode)
    except (OSError, ValueError):
        return False


def missing(path: Any) -> OSError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))


class Overlay:
    """Each method hands back unchanged what is not a path, such as a stream or a descriptor."""

    def __init__(self, scratch: str, reads: ReadLog, note: Callable[[str], None]) -> None:
        self._scratch, self._reads, self._note = scratch, reads, note
        self._root = os.path.join(scratch, "files")
        self._removed: set[str] = set()
        self._mappings: dict[str, PrivateMapping] = {}
        self._stores_mappings = True

    def outside(self, path: Any) -> str | None:
        """The absolute path, unless it needs no redirection."""
        if not isinstance(path, (str, bytes, os.PathLike)):
            return None
        name = os.path.abspath(os.fsdecode(path))
        return None if is_within(name, self._scratch) or name == os.path.abspath(os.devnull) else name

    def copy_of(self, name: str) -> str:
        drive, rest = os.path.splitdrive(name)
        return os.path.join(self._root, drive.strip("\\/").replace(":", ""), rest.lstrip("\\/"))

    def locate(self, path: Any) -> Any:
        """For a look at the entry rather than at its content."""
        name = self.outside(path)
        if name is None or not (self._removed or exists(self._root)):
            return path
        copy = self.copy_of(name)
        if self._is_removed(name):
            return copy
        return copy if exists(copy) and not is_folder(name) else path

    def for_reading(self, path: Any) -> Any:
        name = self.outside(path)
        if name is None:
            return path
        self._store_mapping(name)
        located = self.locate(path)
        if located is path:
            self._reads.add(name)  # compiled readers raise no audit event
        return located

    def for_writing(self, path: Any) -> Any:
        """For a write that replaces the content."""
        name = self.outside(path)
        if name is None:
            return path
        if not is_folder(self.locate(os.path.dirname(name))):
            raise missing(path)
        self._mappings.pop(name, None)
        return self._new_copy(name)

    def for_appending(self, path: Any) -> Any:
        """The copy starts with the file's content, on which the run does not depend."""
        name = self.outside(path)
        if name is None:
            return path
        self._store_mapping(name)
        copy = self.for_writing(path)
        if not exists(copy) and exists(name) and not self._is_removed(name):
            self._copy(name, copy)
        return copy

    def for_updating(self, path: Any) -> Any:
        """The copy starts with the file's content."""
        self.for_reading(path)
        return self.for_appending(path)

    def mapping(self, path: Any, create: bool) -> PrivateMapping | None:
        """The writable mapping that stands for one of the user's files, which needs no copy."""
        name = self.outside(path)
        if name is None:
            return None
        if create and name not in self._mappings and self.locate(name) == name:
            with real_open(name, "rb") as stream:
                if os.fstat(stream.fileno()).st_size:
                    self._mappings[name] = PrivateMapping(stream)
        return self._mappings.get(name)

    @contextlib.contextmanager
    def mappings_unstored(self) -> Iterator[None]:
        """Saves comparing a whole mapping with its file, for reads that it cannot affect."""
        self._stores_mappings = False
        try:
            yield
        finally:
            self._stores_mappings = True

    def remove(self, name: str) -> None:
        self._removed.add(name)
        self._mappings.pop(name, None)

    def entries(self, path: Any) -> list[os.DirEntry[str]] | None:
        """A folder's entries, less those removed, plus those made. None if the real folder will do."""
        folder = self.outside(path)
        if folder is None or isinstance(path, bytes) or self.locate(path) is not path:
            return None
        copy = self.copy_of(folder)
        if not (self._removed or is_folder(copy)):
            return None
        kept = {
            old.name: old for old in _scandir(path) if os.path.join(folder, old.name) not in self._removed
        }
        for new in _scandir(copy) if is_folder(copy) else ():
            if not (new.name in kept and new.is_dir()):
                kept[new.name] = new
        return list(kept.values())

    def _is_removed(self, name: str) -> bool:
        return any(is_within(name, removed) for removed in self._removed)

    def _new_copy(self, name: str) -> str:
        self._note("writes go to a scratch folder")
        copy = self.copy_of(name)
        _make_folders(os.path.dirname(copy))
        return copy

    def _copy(self, name: str, copy: str) -> None:
        if is_folder(name):
            _mkdir(copy)
            return
        with self._reads.paused(), real_open(name, "rb", 0) as original, real_open(copy, "wb") as duplicate:
            size = os.fstat(original.fileno()).st_size
            for start in _chunks_with_data(original, size):
                original.seek(start)
                duplicate.seek(start)
                duplicate.write(original.read(_CHUNK))
            duplicate.truncate(size)

    def _store_mapping(self, name: str) -> None:
        """Lets a plain read see what was written through a mapping."""
        mapping = self._mappings.get(name)
        if mapping is None or not self._stores_mappings:
            return
        with real_open(self.locate(name), "rb") as stored:
            is_stored = mapping.matches(stored)
        if not is_stored:
            with real_open(self._new_copy(name), "wb") as copy:
                copy.write(mapping.memory)


def _make_folders(path: str) -> None:
    if not exists(path):
        _make_folders(os.path.dirname(path))
        _mkdir(path)


def _chunks_with_data(stream: BinaryIO, size: int) -> Iterator[int]:
    """Skips the holes of a sparse file: an LMDB of a few records may have a size of terabytes."""
    start = 0
    while start < size:
        if hasattr(os, "SEEK_DATA"):
            try:
                start = os.lseek(stream.fileno(), start, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
        yield start
        start += _CHUNK
