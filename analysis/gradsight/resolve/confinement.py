"""The world as jedi may see it: source files only, an outline for torch, and stubs for the standard library.

Left alone, jedi imports compiled modules and asks the import hooks of this process.
"""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Sequence
from typing import Any

from jedi.api.environment import InterpreterEnvironment
from jedi.file_io import FileIO, KnownContentFileIO
from jedi.inference.compiled.access import create_access_path
from jedi.inference.compiled.subprocess import InferenceStateSameProcess
from jedi.inference.compiled.subprocess.functions import ImplicitNSInfo

from gradsight.resolve import torch_outline
from gradsight.resolve.star_imports import narrow_star_imports

_MOST_FILES = 80  # for one question; counting files, not seconds, gives the same answer on every machine
_OUTLINE_FOLDER = os.path.join(os.path.dirname(__file__), "torch-outline")  # only a name; nothing is there

Found = tuple[Any, bool | None]  # jedi's form: the file, and whether it is a package (None: not found)


class ConfinedEnvironment(InterpreterEnvironment):  # type: ignore[misc]
    """Serves one question, about a name that ends in `wanted`."""

    def __init__(self, folders: Sequence[str], wanted: Sequence[str]) -> None:
        super().__init__()
        self.files_read: set[str] = set()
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
        return process

    def _find_module(self, full_name: str, path: Sequence[str] | None = None, **_: object) -> Found:
        parts = full_name.split(".")
        if full_name == "builtins":
            return None, False
        if parts[0] == "torch":
            return _outline(parts) if parts[-1].islower() else (None, None)
        if parts[0] in sys.stdlib_module_names or len(self.files_read) >= _MOST_FILES:
            return None, None
        stems = [os.path.join(folder, parts[-1]) for folder in (self._folders if path is None else path)]
        for stem in stems:
            if os.path.isfile(init := os.path.join(stem, "__init__.py")):
                return self._package(init), True
            if os.path.isfile(f"{stem}.py"):
                self.files_read.add(f"{stem}.py")
                return FileIO(f"{stem}.py"), False
        portions = [stem for stem in stems if os.path.isdir(stem)]
        return (ImplicitNSInfo(full_name, portions), True) if portions else (None, None)

    def _package(self, init: str) -> Any:
        self.files_read.add(init)
        with open(init, encoding="utf-8", errors="replace") as stream:
            source = stream.read()
        narrowed = narrow_star_imports(source, os.path.dirname(init), self._wanted)
        return FileIO(init) if narrowed == source else _MadeUpFile(init, narrowed)


class _MadeUpFile(KnownContentFileIO):  # type: ignore[misc]
    def get_last_modified(self) -> None:
        """Having no date keeps it out of the parser's cache on disk."""


def _outline(parts: list[str]) -> Found:
    path = os.path.join(_OUTLINE_FOLDER, *parts, "__init__.py")
    return _MadeUpFile(path, torch_outline.source_of(".".join(parts))), True
