"""Path patterns in the syntax of `.gitignore`."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Patterns(NamedTuple):
    folder: str  # that they are relative to
    lines: tuple[str, ...]

    def verdict(self, path: str, is_folder: bool = False) -> bool | None:
        """True if a pattern matches, False if a `!` pattern takes it back, else None."""
        prefix = os.path.join(self.folder, "")
        if path.startswith(prefix):
            lines, relative = self.lines, path[len(prefix) :]
        elif os.path.join(path, "") == prefix or prefix.startswith(os.path.join(path, "")):
            return None
        else:  # elsewhere, only a pattern that names no place can match
            lines = tuple(line for line in self.lines if "/" not in line.rstrip("/"))
            relative = os.path.basename(path)
        relative = relative.replace(os.sep, "/") + ("/" if is_folder else "")
        return _compiled(lines).check_file(relative).include if lines else None


def users_patterns(folder: str, lines: list[str] | tuple[str, ...]) -> Patterns:
    """Also takes `./build` and absolute paths, as people type them."""
    prefix = os.path.join(folder, "")
    anchored = (
        "/" + line[len(prefix) :].replace(os.sep, "/")
        if line.startswith(prefix)
        else re.sub(r"^\./", "/", line)
        for line in lines
    )
    return Patterns(folder, tuple(anchored))


def is_valid(line: str) -> bool:
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


@lru_cache(maxsize=512)
def _compiled(lines: tuple[str, ...]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec  # slow to import, and a lone script needs no patterns

    try:
        return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error):  # git skips a malformed line too
        return GitIgnoreSpec.from_lines(filter(is_valid, lines))
