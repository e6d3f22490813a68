"""Keeps results between runs, as data only. Whatever is wrong with it counts as a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from functools import cache

import gradsight
from gradsight.resolve.environment import find_environment, package_folders
from gradsight.source.atomic import replace_file
from gradsight.workspace.jobs import Job, Result
from gradsight.workspace.serialising import from_json, to_json

FOLDER_NAME = ".gradsight_cache"

_MARKERS = {".gitignore": b"*\n", "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n"}


class DiskCache:
    """One file for each entry file: a seal over all that the result depends on, then the result."""

    def __init__(self) -> None:
        self._environments: dict[tuple[str | None, str], str] = {}
        self._installed: dict[str | None, str] = {None: ""}

    def load(self, job: Job) -> Result | None:
        """The caller still has to ask whether it holds for today's files."""
        try:
            with open(_place(job), "rb") as stream:
                seal, _, body = stream.read().partition(b"\n")
            return from_json(body, Result) if seal == self._seal(job, body) else None
        except (OSError, ValueError):
            return None

    def store(self, job: Job, result: Result) -> None:
        body = to_json(result).encode()
        with contextlib.suppress(OSError):
            folder = os.path.dirname(_place(job))
            # A link that came with a cloned repository must not lead our writes elsewhere.
            if not (os.path.islink(folder) or os.path.islink(_place(job))):
                os.makedirs(folder, exist_ok=True)
                replace_file(_place(job), self._seal(job, body) + b"\n" + body)

    def _seal(self, job: Job, body: bytes) -> bytes:
        key = f"{_own_code()} {sys.version} {self._environment(job)} {to_json(job)}"
        return hashlib.sha256(key.encode("utf-8", "surrogatepass") + body).hexdigest().encode()

    def _environment(self, job: Job) -> str:
        key = job.options.python, os.path.dirname(job.path)
        if key not in self._environments:
            prefix = find_environment(*key)
            if prefix is not None and prefix not in self._installed:
                listing = repr([_installed(folder) for folder in package_folders(prefix)])
                self._installed[prefix] = hashlib.sha256(listing.encode()).hexdigest()
            self._environments[key] = self._installed[prefix]
        return self._environments[key]


def prepare_folder(folder: str) -> bool:
    """Creates it, hidden from git and backups. False if it cannot be used."""
    try:
        os.makedirs(folder, exist_ok=True)
        if not os.listdir(folder):  # a folder of the user's own is not ours to hide
            for name, text in _MARKERS.items():
                replace_file(os.path.join(folder, name), text)
    except OSError:
        return False
    return True


def _place(job: Job) -> str:
    name = hashlib.sha256(job.path.encode("utf-8", "surrogatepass")).hexdigest()[:32]
    return os.path.join(job.options.cache_folder or "", "results", name)


def _installed(folder: str) -> tuple[str, list[str]]:
    """The names of packages' metadata hold their versions."""
    try:
        return folder, sorted(name for name in os.listdir(folder) if name.endswith(("-info", ".egg")))
    except OSError:
        return folder, []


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
