"""The world as jedi may see it: source files only, an outline for torch, and stubs for the standard library.

Left alone, jedi imports compiled modules and asks the import hooks of this process.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from jedi.api.environment import InterpreterEnvironment
from jedi.file_io import FileIO, KnownContentFileIO
from jedi.inference.compiled.access import create_access_path
from jedi.inference.compiled.subprocess import InferenceStateSameProcess
from jedi.inference.compiled.subprocess.functions import ImplicitNSInfo

from gradsight.resolve import torch_outline
from gradsight.resolve.stamps import Stamps
from gradsight.resolve.star_imports import narrow_star_imports

_MOST_FILES = 80  # for one question; counting files, not seconds, gives the same answer on every machine
_OUTLINE_FOLDER = os.path.join(os.path.dirname(__file__), "torch-outline")  # only a name; nothing is there

Found = tuple[Any, bool | None]  # jedi's form: the file, and whether it is a package (None: not found)


class ConfinedEnvironment(InterpreterEnvironment):  # type: ignore[misc]
    """Serves one question, about a name that ends in `wanted`. `unpickles` allows jedi's cache of trees."""

    def __init__(self, folders: Sequence[str], wanted: Sequence[str], unpickles: bool) -> None:
        super().__init__()
        self.stamps = Stamps()  # of every path that was read or looked for
        self._unpickles = unpickles
        self._modules: set[str] = set()
        self._folders = list(folders)
        self._wanted = wanted

    def get_sys_path(self) -> list[str]:
        return self._folders

    def get_inference_state_subprocess(self, inference_state: Any) -> Any:
        def load_module(dotted_name: str, **_: object) -> Any:
            return create_access_path(inference_state, builtins) if dotted_name == "builtins" else None

        process = InferenceStateSameProcess(inference_state)
        process.get_module_info = self._find_module
        process.load_module = load_module
        inference_state.parse = functools.partial(self._parse, inference_state.parse)
        return process

    def _parse(self, parse: Callable[..., Any], file_io: Any, **options: Any) -> Any:
        """jedi reads every file through here, also the stubs that it finds by itself."""
        if not isinstance(file_io, _MadeUpFile):
            if not self.stamps.is_file(os.fspath(file_io.path)):
                raise FileNotFoundError(file_io.path)
            file_io = _InstalledFile(file_io.path)
        if self._unpickles:
            with contextlib.suppress(Exception):  # its cache may be unwritable or half-written
                return parse(file_io=file_io, **options)
        in_memory_only = {"cache": False, "diff_cache": True}
        return parse(file_io=file_io, **options | in_memory_only)

    def _find_module(self, full_name: str, path: Sequence[str] | None = None, **_: object) -> Found:
        parts = full_name.split(".")
        if full_name == "builtins":
            return None, False
        if parts[0] == "torch":
            return _outline(parts) if parts[-1].islower() else (None, None)
        if parts[0] in sys.stdlib_module_names or len(self._modules) >= _MOST_FILES:
            return None, None
        stems = [os.path.join(folder, parts[-1]) for folder in (self._folders if path is None else path)]
        for stem in stems:
            if self.stamps.is_file(init := os.path.join(stem, "__init__.py")):
                return self._package(init), True
            if self.stamps.is_file(f"{stem}.py"):
                self._modules.add(f"{stem}.py")
                return FileIO(f"{stem}.py"), False
        portions = [stem for stem in stems if self.stamps.is_folder(stem)]
        return (ImplicitNSInfo(full_name, portions), True) if portions else (None, None)

    def _package(self, init: str) -> Any:
        self._modules.add(init)
        with open(init, encoding="utf-8", errors="replace") as stream:
            source = stream.read()
        narrowed = narrow_star_imports(source, os.path.dirname(init), self._wanted, self.stamps)
        return FileIO(init) if narrowed == source else _MadeUpFile(init, narrowed)


class _InstalledFile(FileIO):  # type: ignore[misc]
    def get_last_modified(self) -> float:
        """The parser reuses a tree that is newer than this, and an edit may keep or lower the file's date."""
        status = os.stat(self.path)
        return max(status.st_mtime, status.st_ctime)


class _MadeUpFile(KnownContentFileIO):  # type: ignore[misc]
    def get_last_modified(self) -> None:
        """Having no date keeps it out of the parser's cache on disk."""


def _outline(parts: list[str]) -> Found:
    path = os.path.join(_OUTLINE_FOLDER, *parts, "__init__.py")
    return _MadeUpFile(path, torch_outline.source_of(".".join(parts))), True
