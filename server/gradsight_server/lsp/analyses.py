"""Keeps analysis off the protocol's thread: one report per file and revision, and stale work cancelled."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from gradsight.model.cancellation import Cancelled
from gradsight.workspace.memory import Memory
from gradsight_server.lsp.documents import Documents
from gradsight_server.lsp.places import Places
from gradsight_server.lsp.preferences import PreferenceStore
from gradsight_server.lsp.reports import Report, Snapshot, build_glance, build_report
from gradsight_server.lsp.worker import Worker

T = TypeVar("T")

_DEBOUNCE_SECONDS = 0.2
_MOST_CLOSED_FILES_KEPT = 32


@dataclass(slots=True)
class _Revision:
    snapshot: Snapshot
    stale: threading.Event = field(default_factory=threading.Event)
    reports: dict[str, asyncio.Task[Report | None]] = field(default_factory=dict)
    glanced: set[str] = field(default_factory=set)


class Analyses:
    def __init__(self, documents: Documents, preferences: PreferenceStore) -> None:
        self._documents = documents
        self._preferences = preferences
        self.worker = Worker()
        self._memory = Memory()
        self._remembered: set[str] = set()
        self._revision: _Revision | None = None
        self._quiet_from = 0.0

    def invalidate(self, *, debounce: bool) -> None:
        """Something has changed: text, files on disk or settings."""
        if self._revision:
            self._revision.stale.set()
            self._revision = None
        if debounce:
            self._quiet_from = time.monotonic() + _DEBOUNCE_SECONDS

    def forget(self) -> None:
        """Drops what is remembered of earlier revisions."""
        self._memory = Memory()
        self._remembered.clear()

    async def settled(self) -> None:
        """Waits for a pause in the typing."""
        while (wait := self._quiet_from - time.monotonic()) > 0:
            await asyncio.sleep(wait)

    async def report(self, path: str, *, urgent: bool) -> Report | None:
        """The report on the text as it is when this returns; `None` if the file is not open then.

        An urgent caller does not wait for a pause in the typing.
        """
        while True:
            if not urgent:
                await self.settled()
            revision = self._current()
            if path not in revision.snapshot.files:
                return None
            if path not in revision.reports:
                revision.reports[path] = asyncio.create_task(self._build(revision, path))
            # Shielded, since others may wait for the same report when this caller is cancelled.
            report = await asyncio.shield(revision.reports[path])
            if revision is self._revision:
                return report

    async def glance(self, path: str, place: tuple[int, int]) -> Report | None:
        """A report that covers a cell and line: the whole one if it is ready, else a quicker one.

        Only one is made for a revision, since each holds up the whole one, which answers for every line.
        """
        revision = self._current()
        file, whole = revision.snapshot.files.get(path), revision.reports.get(path)
        if file is not None and path not in revision.glanced and not (whole and whole.done()):
            revision.glanced.add(path)
            work = partial(build_glance, revision.snapshot, file, await self._preferences.of(file), place)
            quick = partial(_unless_stale, work, revision.stale.is_set)
            report = await asyncio.wrap_future(self.worker.overtake(quick))
            if revision is self._revision:
                return report
        return await self.report(path, urgent=True)

    async def on_worker(self, work: Callable[[Callable[[], bool]], T]) -> T | None:
        """Runs `work(cancelled)` on the analysis thread. Gives `None` if a change cancels it."""
        return await self._run(self._current(), work)

    def _current(self) -> _Revision:
        if self._revision is None:
            files = self._documents.files()
            if len(self._remembered - files.keys()) > _MOST_CLOSED_FILES_KEPT:
                self.forget()
            self._remembered.update(files)
            sources = self._memory.sources({path: file.content for path, file in files.items()})
            places = Places(files, sources, self._documents.encoding)
            self._revision = _Revision(Snapshot(files, sources, places, self._memory))
        return self._revision

    async def _build(self, revision: _Revision, path: str) -> Report | None:
        snapshot, file = revision.snapshot, revision.snapshot.files[path]
        preferences = await self._preferences.of(file)
        return await self._run(
            revision, lambda cancelled: build_report(snapshot, file, preferences, cancelled)
        )

    async def _run(self, revision: _Revision, work: Callable[[Callable[[], bool]], T]) -> T | None:
        def is_stale() -> bool:
            self.worker.give_way()
            return revision.stale.is_set()

        return await asyncio.wrap_future(self.worker.submit(partial(_unless_stale, work, is_stale)))


def _unless_stale(work: Callable[[Callable[[], bool]], T], is_stale: Callable[[], bool]) -> T | None:
    try:
        return None if is_stale() else work(is_stale)
    except Cancelled:
        return None
