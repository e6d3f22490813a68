"""The folders above a file."""

from __future__ import annotations

import os
from collections.abc import Iterator


def folders_upward(folder: str) -> Iterator[str]:
    yield folder
    while (parent := os.path.dirname(folder)) != folder:
        yield (folder := parent)


def is_repository(folder: str) -> bool:
    return os.path.lexists(os.path.join(folder, ".git"))


def repository_of(folder: str) -> str | None:
    return next(filter(is_repository, folders_upward(folder)), None)
