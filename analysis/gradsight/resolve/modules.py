"""Where the code of a module lies."""

from __future__ import annotations

import os
from typing import NamedTuple


class FoundModule(NamedTuple):
    name: str  # dotted
    path: str | None  # None for a namespace package
    folder: str | None = None  # for a package
    is_installed: bool = False


def installed_module(folder: str, dotted: str) -> FoundModule | None:
    """The module in this folder that has the last part of the name."""
    stem = os.path.join(folder, dotted.rpartition(".")[2])
    if os.path.isfile(init := os.path.join(stem, "__init__.py")):
        return FoundModule(dotted, init, stem, True)
    if os.path.isfile(f"{stem}.py"):
        return FoundModule(dotted, f"{stem}.py", None, True)
    return FoundModule(dotted, None, stem, True) if os.path.isdir(stem) else None
