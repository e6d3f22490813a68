"""Remembers the calls into installed code that had to be undone, for every file and later checks too."""

from __future__ import annotations

import json
from typing import NamedTuple

from gradsight.resolve.cache import load_entry, store_entry
from gradsight.resolve.stamps import Stamps


class UndoneCall(NamedTuple):
    """All that such a call leaves behind."""

    steps: int
    duration: int  # on the run's clock
    sources: dict[str, str]  # the stamps of the files that it read


_known: dict[str, UndoneCall] = {}


def recall(key: str, cache_folder: str | None) -> UndoneCall | None:
    call = _known.get(key)
    if call is None and cache_folder and (body := load_entry(cache_folder, key)):
        call = _known[key] = UndoneCall(*json.loads(body))
    return call if call and Stamps(call.sources).hold() else None


def remember(key: str, call: UndoneCall, cache_folder: str | None) -> None:
    _known[key] = call
    if cache_folder:
        store_entry(cache_folder, key, json.dumps(call).encode())
