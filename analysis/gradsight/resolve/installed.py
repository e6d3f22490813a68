"""Describes names in the user's installed packages, without importing any of them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import sys

from gradsight import __version__
from gradsight.resolve.description import Installed
from gradsight.resolve.environment import find_environment, package_folders

__all__ = ["Installed", "InstalledTypes"]

Stamps = dict[str, int]  # path -> when it last changed
Answer = tuple[Installed | None, Stamps]  # with the files that it rests on

_answers: dict[str, Answer] = {}  # shared by every entry file that this process analyses


class InstalledTypes:
    """Safe to use from several threads. With no environment found, every answer is None."""

    def __init__(self, python: str | None, near: str, cache_folder: str | None) -> None:
        self._python = python
        self._near = near
        self._cache_folder = cache_folder
        self._described: dict[str, Installed | None] = {}

    def is_installed(self, name: str) -> bool:
        """Whether the environment has this top-level package or module."""
        stems = (os.path.join(folder, name) for folder in self._folders)
        return any(os.path.isdir(stem) or os.path.isfile(f"{stem}.py") for stem in stems)

    def describe(self, dotted: str) -> Installed | None:
        """None for what is not installed or not found, and for torch and the standard library."""
        if dotted not in self._described:
            parts = dotted.split(".")
            outside = parts[0] == "torch" or parts[0] in sys.stdlib_module_names
            known = not outside and all(map(str.isidentifier, parts)) and self.is_installed(parts[0])
            known = known and _may_use_torch(parts[0], self._folders)
            self._described[dotted] = self._answer(dotted) if known else None
        return self._described[dotted]

    @functools.cached_property
    def _folders(self) -> tuple[str, ...]:
        prefix = find_environment(self._python, self._near)
        return package_folders(prefix) if prefix else ()

    def _answer(self, dotted: str) -> Installed | None:
        # Installing or removing a package changes its folder's stamp, and so the key.
        question = [__version__, dotted, [(folder, _stamp(folder)) for folder in self._folders]]
        key = hashlib.sha256(json.dumps(question).encode()).hexdigest()[:32]
        path = os.path.join(self._cache_folder, "installed", f"{key}.json") if self._cache_folder else None
        answer = _answers.get(key) or (_load(path) if path else None)
        if answer is None or any(_stamp(file) != stamp for file, stamp in answer[1].items()):
            from gradsight.resolve.inference import infer  # jedi is slow to import

            found, files = infer(dotted, self._folders)
            answer = found, {file: _stamp(file) for file in files}
            if path:
                _store(path, answer)
        _answers[key] = answer
        return answer[0]


@functools.cache
def _may_use_torch(name: str, folders: tuple[str, ...]) -> bool:
    """A package whose metadata never mentions torch has no modules or optimizers to ask jedi about."""
    from pathlib import Path  # slow to import, and a program that uses only torch does not come here

    found = [path for folder in folders for path in Path(folder).glob(f"{name}-*.dist-info/METADATA")]
    try:
        return not found or any(b"torch" in path.read_bytes().lower() for path in found)
    except OSError:
        return True


def _stamp(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def _load(path: str) -> Answer | None:
    try:
        with open(path, encoding="utf-8") as stream:
            stored = json.load(stream)
        found = stored["found"]
        if found is not None:
            found = Installed(
                found["kind"], found["name"], tuple(found["ancestors"]), tuple(found["returns"])
            )
        return found, dict(stored["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _store(path: str, answer: Answer) -> None:
    import tempfile  # slow to import, and needed only after jedi

    found, files = answer
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=os.path.dirname(path), delete=False) as stream:
            json.dump({"found": found._asdict() if found else None, "files": files}, stream)
        os.replace(stream.name, path)
