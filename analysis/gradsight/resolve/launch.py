"""How the user's program is started, as far as the analysis needs to know."""

from __future__ import annotations

from typing import NamedTuple


class Launch(NamedTuple):
    roots: tuple[str, ...] = ()  # config files are read only under these folders and the script's own
    cwd: str | None = None  # None: the script's folder, or one above it
    args: tuple[str, ...] = ()  # the words after the script's name
