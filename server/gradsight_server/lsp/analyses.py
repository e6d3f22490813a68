"""Decides what the analyst is asked and when: one report per file and revision, and no stale work."""

from __future__ import annotations

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from gradsight.results.cancellation import Cancelled
from gradsight.results.findings import Finding
from gradsight.workspace.files import SourceStore
from gradsight_server.analyst import questions
from gradsight_server.analyst.questions import Question, Results
from gradsight_server.analyst.remote import Analyst, AnalystFailed, settle
from gradsight_server.lsp.documents import Documents
from gradsight_server.lsp.places import Places
from gradsight_server.lsp.preferences import Preferences, PreferenceStore
from gradsight_server.lsp.reports import Report, Snapshot

logger = logging.getLogger(__name__)

T = TypeVar("T")

_DEBOUNCE_SECONDS = 0.2
_POLL_SECONDS = 0.1


@dataclass(slots=True)
class _Revision:
    snapshot: Snapshot
    reports: dict[str, asyncio.Task[Report | None]] = field(default_factory=dict)
    glanced: set[str] = field(default_factory=set)


class Analyses:
    def __init__(self, analyst: Analyst, documents: Documents, preferences: PreferenceStore) -> None:
        self._analyst = analyst
        self._documents = documents
        self._preferences = preferences
        self._numbers = itertools.count()
        self._revision: _Revision | None = None
        self._awaited: set[futures.Future[Any]] = set()
        self._quiet_from = 0.0

    def invalidate(self, *, debounce: bool) -> None:
        """Something has changed: text, files on disk or settings."""
        self._revision = None
        for answer in self._awaited:
            settle(answer, None)
        if debounce:
            self._quiet_from = time.monotonic() + _DEBOUNCE_SECONDS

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
                work = self._build(revision.snapshot, path, partial(questions.whole, path))
                revision.reports[path] = asyncio.create_task(work)
            # Shielded, since others may wait for the same report when this caller is cancelled.
            report = await asyncio.shield(revision.reports[path])
            if revision is self._revision:
                return report

    async def glance(self, path: str, place: tuple[int, int]) -> Report | None:
        """A report that covers a cell and line: the whole one if it is ready, else a quicker one.

        Only one is made for a revision, since each holds up the whole one, which answers for every line.
        """
        revision = self._current()
        is_ready = path in revision.reports and revision.reports[path].done()
        if path in revision.snapshot.files and path not in revision.glanced and not is_ready:
            revision.glanced.add(path)
            question = partial(questions.glance, path, *place)
            report = await self._build(revision.snapshot, path, question, urgent=True)
            if revision is self._revision:
                return report
        return await self.report(path, urgent=True)

    async def follow_up(self, report: Report, question: Question[T]) -> T | None:
        """Asks more about the text of a report. Gives `None` if a change overtakes it."""
        return await self._ask(report.snapshot, report.preferences, question)

    def findings_after(
        self, report: Report, trial: SourceStore, cancelled: Callable[[], bool]
    ) -> list[Finding]:
        """Blocks, so it is for the probe's thread. An edit in the editor does not stop it."""
        question = partial(questions.findings_after, report.file.path, trial.unsaved)
        answer = self._analyst.ask(report.snapshot.view(report.preferences), question)
        while futures.wait([answer], _POLL_SECONDS).not_done:
            if cancelled() and answer.cancel():
                raise Cancelled
        return answer.result()

    def _current(self) -> _Revision:
        if self._revision is None:
            files = self._documents.files()
            sources = SourceStore({path: file.content for path, file in files.items()})
            places = Places(files, sources, self._documents.encoding)
            self._revision = _Revision(Snapshot(next(self._numbers), files, sources, places))
        return self._revision

    async def _build(
        self, snapshot: Snapshot, path: str, question: Question[Results], urgent: bool = False
    ) -> Report | None:
        file = snapshot.files[path]
        preferences = await self._preferences.of(file)
        try:
            results = await self._ask(snapshot, preferences, question, urgent)
        except AnalystFailed as error:
            logger.error("The analysis of %s failed: %s", path, error)
            results = Results(problem=questions.failure_notice(path, str(error)))
        return None if results is None else Report(file, snapshot, preferences, results)

    async def _ask(
        self, snapshot: Snapshot, preferences: Preferences, question: Question[T], urgent: bool = False
    ) -> T | None:
        if self._revision is None or self._revision.snapshot is not snapshot:
            return None
        answer = self._analyst.ask(snapshot.view(preferences), question, urgent=urgent)
        self._awaited.add(answer)
        try:
            return await asyncio.wrap_future(answer)
        finally:
            self._awaited.discard(answer)
