"""Tells whether the cache has a run, or a new one, without loading anything that reads one."""

from __future__ import annotations

import os

from gradsight.resolve.cache import load_entry, user_cache_folder

MARKER = "last run"  # a file in the cache folder, which each run replaces


def last_run_time() -> int | None:
    """Of the user's own cache; `None` if it has never had a run."""
    try:
        return os.stat(os.path.join(user_cache_folder(), "analysis", MARKER)).st_mtime_ns
    except OSError:
        return None


def last_script(folder: str | None, path: str) -> str | None:
    """The program that ran the file last, according to this cache folder."""
    script = load_entry(folder, f"script of {path}", any_python=True) if folder else None
    return None if script is None else os.fsdecode(script)
