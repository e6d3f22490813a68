"""The version of an installed package, from the name of its metadata folder."""

from __future__ import annotations

import glob
import re


def installed_version(name: str, folders: tuple[str, ...]) -> tuple[int, int] | None:
    """Major and minor. The first folder that has the package wins, as it does on import."""
    for folder in folders:
        for entry in sorted(glob.glob(f"{name}-*-info", root_dir=folder)):
            if found := re.match(r"(\d+)\.(\d+)", entry.removeprefix(f"{name}-")):
                return int(found[1]), int(found[2])
    return None
