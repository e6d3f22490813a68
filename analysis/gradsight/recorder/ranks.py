"""Lets the ranks of a distributed job exchange their reports.

It uses the job's key-value store. A collective would hang if a rank had crashed or were not watching.
"""

from __future__ import annotations

import contextlib
import datetime
from collections import Counter
from typing import Any

import torch.distributed as dist

_PATIENCE = datetime.timedelta(seconds=60)
_uses: Counter[str] = Counter()


class Ranks:
    """`place` tells this watch from the job's others."""

    def __init__(self, place: str) -> None:
        _uses[place] += 1
        self._prefix = f"gradsight/{place}/{_uses[place]}"
        self._store: Any = None
        self.rank, self.size = 0, 1

    def join(self) -> None:
        """A framework may make the process group only later, so this is tried again at each step."""
        if (
            self._store is None
            and dist.is_available()
            and dist.is_initialized()
            and dist.get_world_size() > 1
        ):
            self.rank, self.size = dist.get_rank(), dist.get_world_size()
            self._store = dist.distributed_c10d._get_default_store()
            self._store.set(self._key("joined", self.rank), "")

    def _key(self, topic: str, rank: int) -> str:
        return f"{self._prefix}/{topic}/{rank}"

    def exchange(self, report: bytes, waits: bool) -> dict[int, bytes | None]:
        """The reports of the other ranks that are watching, with None for one that does not arrive."""
        store, self._store = self._store, None
        if store is None:
            return {}
        reports: dict[int, bytes | None] = {}
        with contextlib.suppress(RuntimeError):  # a time-out, or the store's host has left
            store.set(self._key("report", self.rank), report)
            others = (rank for rank in range(self.size) if rank != self.rank)
            reports = {rank: None for rank in others if store.check([self._key("joined", rank)])}
            with contextlib.suppress(RuntimeError):
                store.wait([self._key("report", rank) for rank in reports if waits], _PATIENCE)
            for rank in reports:
                if store.check([self._key("report", rank)]):
                    reports[rank] = store.get(self._key("report", rank))
            store.set(self._key("done", self.rank), "")
            if self.rank == 0 and waits:  # it may host the store, which would end with it
                store.wait([self._key("done", rank) for rank in reports if reports[rank]], _PATIENCE)
        return reports
