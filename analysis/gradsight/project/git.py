"""Reads what git ignores and tracks. git is not started, as a repository's settings can name programs."""

from __future__ import annotations

import contextlib
import os
import re
import struct
from collections.abc import Iterator
from functools import lru_cache

from gradsight.project.patterns import Patterns
from gradsight.resolve.folders import is_repository

_STAT_BYTES = 40  # at the start of each entry of the index, before its hash and flags
_EXTENDED_FLAG = 0x4000


def ignore_files(folder: str) -> tuple[Patterns, ...]:
    """The folder's `.gitignore` and, at the top of a repository, `info/exclude`. The first one wins."""
    own = os.path.join(folder, ".gitignore")
    paths = [] if os.path.islink(own) else [own]  # git follows no link here
    if is_repository(folder):
        paths.append(os.path.join(_common_folder(_git_folder(folder)), "info", "exclude"))
    texts = (_read(path).decode("utf-8-sig", "surrogateescape") for path in paths)
    return tuple(
        Patterns(folder, tuple(line.removesuffix("\r") for line in text.split("\n")))
        for text in texts
        if text
    )


def is_tracked(path: str, repository: str) -> bool:
    """Whether the index has this file, or a file in this folder. git ignores no such file."""
    git_folder = _git_folder(repository)
    try:
        status = os.stat(os.path.join(git_folder, "index"))
    except (OSError, ValueError):
        return False
    relative = os.path.relpath(path, repository).replace(os.sep, "/")
    return os.fsencode(relative) in _tracked(git_folder, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=8)
def _tracked(git_folder: str, *stamp: int) -> set[bytes]:
    settings = _read(os.path.join(_common_folder(git_folder), "config"))
    hash_bytes = 32 if re.search(rb"(?i)objectformat\s*=\s*sha256", settings) else 20
    paths: set[bytes] = set()
    for name in os.listdir(git_folder):
        if name == "index" or name.startswith("sharedindex."):
            with contextlib.suppress(struct.error, ValueError, IndexError):  # a damaged index
                for path in _entries(_read(os.path.join(git_folder, name)), hash_bytes):
                    while path and path not in paths:
                        paths.add(path)
                        path = path.rpartition(b"/")[0]
    return paths


def _entries(index: bytes, hash_bytes: int) -> Iterator[bytes]:
    """The paths in an index of version 2, 3 or 4; see `git help gitformat-index`."""
    version, count = struct.unpack_from(">4xII", index)
    start, path = 12, b""
    for _ in range(count):
        at = start + _STAT_BYTES + hash_bytes
        at += 4 if struct.unpack_from(">H", index, at)[0] & _EXTENDED_FLAG else 2
        kept = b""
        if version == 4:  # a number says how much of the previous path to drop
            dropped = index[at] & 0x7F
            while index[at] & 0x80:
                at += 1
                dropped = (dropped + 1) << 7 | index[at] & 0x7F
            kept, at = path[: len(path) - dropped], at + 1
        end = index.index(b"\0", at)
        yield (path := kept + index[at:end])
        start = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8


def _git_folder(repository: str) -> str:
    """In a worktree or a submodule, `.git` is a file that names it."""
    place = os.path.join(repository, ".git")
    named = _read(place).removeprefix(b"gitdir:").strip()
    return os.path.join(repository, os.fsdecode(named)) if named else place


def _common_folder(git_folder: str) -> str:
    named = _read(os.path.join(git_folder, "commondir")).strip()
    return os.path.join(git_folder, os.fsdecode(named))


def _read(path: str) -> bytes:
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as stream:
            return stream.read()
    return b""
