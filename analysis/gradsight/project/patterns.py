"""Path patterns in the syntax of `.gitignore`."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import NamedTuple

from gradsight.project.globs import Glob, compile_glob


class Patterns(NamedTuple):
    folder: str  # that they are relative to
    lines: tuple[str, ...]

    def verdict(self, path: str, is_folder: bool = False) -> bool | None:
        """For the path itself: True if the last line that matches excludes it, False for a `!` line."""
        prefix = os.path.join(self.folder, "")
        if prefix.startswith(os.path.join(path, "")):
            return None
        name = os.fsencode(os.path.basename(path)) + b"/"
        # Elsewhere, only a pattern that names no place can match.
        inside = path.startswith(prefix)
        relative = os.fsencode(path[len(prefix) :].replace(os.sep, "/")) + b"/" if inside else None
        for glob in _last_first(self.lines):
            subject = relative if glob.anchored else name
            if subject and (is_folder or not glob.folders_only) and glob.regex.fullmatch(subject):
                return not glob.negated
        return None

    def covers(self, path: str, is_folder: bool = False) -> bool:
        """Whether they exclude the path, or a folder that it lies in."""
        if self.verdict(path, is_folder):
            return True
        parent = os.path.dirname(path)
        return (
            parent.startswith(os.path.join(self.folder, "")) and parent != path and self.covers(parent, True)
        )


def users_patterns(folder: str, lines: list[str] | tuple[str, ...]) -> Patterns:
    """Patterns from a configuration or an option, where `./build` and absolute paths are allowed too."""
    prefix = os.path.join(folder, "")
    anchored = (
        "/" + line[len(prefix) :].replace(os.sep, "/")
        if line.startswith(prefix)
        else re.sub(r"^\./", "/", line)
        for line in lines
    )
    return Patterns(folder, tuple(anchored))


def is_valid(line: str) -> bool:
    try:
        compile_glob(line)
    except ValueError:
        return False
    return True


@lru_cache(maxsize=512)
def _last_first(lines: tuple[str, ...]) -> tuple[Glob, ...]:
    globs = []
    for line in reversed(lines):
        try:
            globs.append(compile_glob(line))
        except ValueError:  # git skips a malformed line too
            continue
    return tuple(filter(None, globs))
