"""The cache on disk: where it lies, and entries of plain bytes. Whatever is wrong with it is a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
from functools import cache

import gradsight
from gradsight.resolve.folders import folders_upward, repository_of
from gradsight.source.atomic import replace_file

# Entries are spread over 256 folders. A store trims only its own, so the cache is never scanned whole.
SHARD_BYTES = 2**20

_BLOCK_BYTES = 4096
_OWN_NAME = re.compile(r"[0-9a-f]{30}|\.gradsight-\w+\.tmp")
_MARKERS = {".gitignore": b"*\n", "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n"}


def user_cache_folder() -> str:
    from platformdirs import user_cache_dir  # slow to import, and `--no-cache` does without

    return os.path.abspath(user_cache_dir("gradsight", appauthor=False))


def is_in_checkout(folder: str, source_folder: str) -> bool:
    """Whether a cache folder may have come with the code, as when CI sets `XDG_CACHE_HOME` inside it."""
    top = repository_of(source_folder)
    if top is None:  # it may be an unpacked archive
        top = source_folder
        with contextlib.suppress(FileNotFoundError):  # a server may outlive its working folder
            top = os.getcwd() if _holds(os.getcwd(), top) else top
        if _holds(top, os.path.expanduser("~")):
            return False
    # A link on the way to the cache could be the checkout's too.
    return any(_holds(top, step) for step in folders_upward(os.path.abspath(folder)))


def _holds(outer: str, inner: str) -> bool:
    return os.path.join(os.path.realpath(inner), "").startswith(os.path.join(os.path.realpath(outer), ""))


def prepare_folder(folder: str, mode: int = 0o777) -> bool:
    """Creates it, hidden from git and backups. False if it cannot be used."""
    try:
        os.makedirs(folder, mode, exist_ok=True)
        if not os.listdir(folder):  # a folder of the user's own is not ours to hide
            for name, text in _MARKERS.items():
                replace_file(os.path.join(folder, name), text)
    except OSError:
        return False
    return True


def load_entry(folder: str, name: str, conditions: str = "", any_python: bool = False) -> bytes | None:
    """Only if it was stored whole, by this very gradsight, under the same `conditions`."""
    path = _place(folder, name)
    if _is_linked(path) or not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as stream:
            seal, _, body = stream.read().partition(b"\n")
    except OSError:
        return None
    if seal != _seal(name, conditions, body, any_python):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the entries that were used last are kept
    return body


def store_entry(folder: str, name: str, body: bytes, conditions: str = "", any_python: bool = False) -> None:
    """With `any_python`, a gradsight on another version of Python can load it."""
    path = _place(folder, name)
    if not _is_linked(path):
        with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
            os.makedirs(os.path.dirname(path), exist_ok=True)
            replace_file(path, _seal(name, conditions, body, any_python) + b"\n" + body)
            _trim(os.path.dirname(path))


def _trim(shard: str) -> None:
    with os.scandir(shard) as listing:
        files = [(entry.stat(), entry.path) for entry in listing if _OWN_NAME.fullmatch(entry.name)]
    used = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
        used += max(status.st_size, _BLOCK_BYTES)
        if used > SHARD_BYTES:
            os.unlink(path)


def _place(folder: str, name: str) -> str:
    digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()
    return os.path.join(folder, digest[:2], digest[2:32])


def _is_linked(path: str) -> bool:
    """A folder named by `--cache-dir` may lie in a checkout, whose links must not lead us elsewhere."""
    return os.path.islink(path) or os.path.islink(os.path.dirname(path))


def _seal(name: str, conditions: str, body: bytes, any_python: bool) -> bytes:
    key = f"{_own_code()} {'' if any_python else sys.version} {name} {conditions}"
    return hashlib.sha256(key.encode("utf-8", "surrogatepass") + body).hexdigest().encode()


@cache
def _own_code() -> str:
    """Stricter than the version, which two installs from git may share."""
    digest = hashlib.sha256(gradsight.__version__.encode())
    for folder, subfolders, names in os.walk(os.path.dirname(gradsight.__file__)):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            with open(os.path.join(folder, name), "rb") as stream:
                digest.update(stream.read())
    return digest.hexdigest()
