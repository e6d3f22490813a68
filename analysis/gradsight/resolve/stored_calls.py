"""Keeps the summaries of calls into installed code, for every file and for later checks too."""

from __future__ import annotations

import json
import zlib
from typing import Final, NamedTuple

from gradsight.resolve.cache import load_entry, store_entry

_MOST_IN_MEMORY: Final = 32


class StoredCall(NamedTuple):
    summary: str
    sources: dict[str, str]  # the stamps of the files that it read
    names: list[str]  # that it asked jedi about
    answers: str


_known: dict[str, StoredCall] = {}


def _keep(key: str, call: StoredCall) -> StoredCall:
    _known[key] = call
    if len(_known) > _MOST_IN_MEMORY:
        _known.pop(next(iter(_known)), None)
    return call


def recall(key: str, cache_folder: str | None) -> StoredCall | None:
    """It may be stale."""
    call = _known.get(key)
    if call is None and cache_folder and (body := load_entry(cache_folder, key)):
        return _keep(key, StoredCall(*json.loads(zlib.decompress(body))))
    return call


def remember(key: str, call: StoredCall, cache_folder: str | None) -> None:
    _keep(key, call)
    if cache_folder:
        store_entry(cache_folder, key, zlib.compress(json.dumps(call).encode(), 1))
