"""Tells whether the cache has a new run, without loading anything that reads one."""

from __future__ import annotations

import os

from gradsight.resolve.cache import user_cache_folder

MARKER = "last run"  # a file in the cache folder, which each run replaces


def last_run_time() -> int | None:
    """Of the user's own cache; `None` if it has never had a run."""
    try:
        return os.stat(os.path.join(user_cache_folder(), "analysis", MARKER)).st_mtime_ns
    except OSError:
        return None
