"""Decides what the worker analyses and when: one report per file and revision, and no stale work."""

from __future__ import annotations

import asyncio
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from gradsight.results.cancellation import Cancelled
from gradsight.results.findings import Finding
from gradsight.workspace.files import SourceStore
from gradsight.workspace.worker.client import Request, Worker, WorkerFailed, settle
from gradsight_server.lsp import requests
from gradsight_server.lsp.documents import Documents, OpenFile
from gradsight_server.lsp.early_findings import EarlyFindings
from gradsight_server.lsp.locations import Locations
from gradsight_server.lsp.preferences import Preferences, PreferenceStore
from gradsight_server.lsp.reports import FileReport, Snapshot
from gradsight_server.lsp.requests import FileResults

logger = logging.getLogger(__name__)

T = TypeVar("T")

_DEBOUNCE_SECONDS = 0.2
_HEAD_START_SECONDS = 0.15  # of the pause, in which the edited file is analysed already
_POLL_SECONDS = 0.1


@dataclass(slots=True)
class _Revision:
    snapshot: Snapshot
    reports: dict[str, asyncio.Task[FileReport | None]] = field(default_factory=dict)
    early: dict[str, asyncio.Future[FileReport]] = field(default_factory=dict)  # whose findings have changed
    hover_seconds: dict[str, float] = field(default_factory=dict)  # that a file's last quick hover took

    def has_report(self, path: str) -> bool:
        return path in self.reports and self.reports[path].done()


class Analyses:
    def __init__(self, worker: Worker, documents: Documents, preferences: PreferenceStore) -> None:
        self._worker = worker
        self._documents = documents
        self._preferences = preferences
        self._numbers = itertools.count()
        self._revision: _Revision | None = None
        self._awaited: set[futures.Future[Any]] = set()
        self._quiet_from = 0.0
        self._early_findings: defaultdict[str, EarlyFindings] = defaultdict(EarlyFindings)
        self._appeared: set[str] = set()  # until the worker has answered a request that names them

    def notice(self, paths: Iterable[str]) -> None:
        """Programs may have appeared here, also among data, which the search for callers passes over."""
        self._appeared.update(paths)

    def invalidate(self, *, debounce: bool, cancel: bool = True) -> None:
        """Drops all reports, after a change to text, files on disk or settings.

        Work that is not cancelled runs to its end, and the worker reuses what of it still holds.
        """
        self._revision = None
        for future in self._awaited if cancel else ():
            settle(future, None)
        if debounce:
            self._quiet_from = time.monotonic() + _DEBOUNCE_SECONDS

    async def reads(self) -> set[str]:
        """The files that the reports have read or looked for, and the folders that they have listed.

        It waits for the reports that are under way.
        """
        tasks = list(self._revision.reports.values()) if self._revision else []
        reports = [await asyncio.shield(task) for task in tasks]
        return {path for report in reports if report for path in report.results.reads}

    async def settled(self) -> None:
        """Waits for a pause in the typing."""
        while (wait := self._quiet_from - time.monotonic()) > 0:
            await asyncio.sleep(wait)

    async def start_early(self, path: str) -> None:
        """Analyses a file that is being edited, from shortly before the pause counts as one."""
        await asyncio.sleep(self._quiet_from - _HEAD_START_SECONDS - time.monotonic())
        await self.report(path, urgent=True, even_early=True)

    async def report(
        self, path: str, *, urgent: bool, even_closed: bool = False, even_early: bool = False
    ) -> FileReport | None:
        """The report on the text as it is when this returns; `None` if the file is not open then.

        An urgent caller does not wait for a pause in the typing. `even_closed` reads a script from disk.
        `even_early` also takes a report from before the later runs, if its findings have changed.
        """
        while True:
            if not urgent:
                await self.settled()
            revision = self._current()
            file = revision.snapshot.files.get(path)
            if file is None and even_closed:
                file = revision.snapshot.closed_script(path)
            if file is None:
                return None
            if path not in revision.reports:
                revision.early[path] = asyncio.get_running_loop().create_future()
                revision.reports[path] = asyncio.create_task(self._analyse(revision, file))
            # `wait` cancels nothing when this caller is cancelled, so others may wait for the same report.
            whole, early = revision.reports[path], revision.early[path]
            answers: list[asyncio.Future[Any]] = [whole, early] if even_early else [whole]
            await asyncio.wait(answers, return_when=asyncio.FIRST_COMPLETED)
            report = whole.result() if whole.done() else early.result()
            if revision is self._revision:
                return report

    async def quick_hover(self, path: str, place: tuple[int, int]) -> FileReport | None:
        """A report that covers a cell and line: the full one if it is ready, else one for that line.

        Each partial report delays the full one, which covers every line. So a further hover first waits
        for the full one, for as long as the last partial one took.
        """
        revision = self._current()
        if path in revision.hover_seconds and not revision.has_report(path):
            with suppress(asyncio.TimeoutError):
                return await asyncio.wait_for(self.report(path, urgent=True), revision.hover_seconds[path])
        text = revision.snapshot.sources.unsaved
        while (revision := self._current()).snapshot.sources.unsaved == text and path in text:
            if revision.has_report(path):
                break
            started, request = time.monotonic(), partial(requests.quick_hover, path, *place)
            report = await self._build(revision.snapshot, revision.snapshot.files[path], request, urgent=True)
            if revision is self._revision:
                revision.hover_seconds[path] = time.monotonic() - started
                return report
        return await self.report(path, urgent=True)

    async def follow_up(self, report: FileReport, request: Request[T]) -> T | None:
        """Runs a request on the text of a report. Gives `None` if the text changes meanwhile."""
        return await self._submit(report.snapshot, report.preferences, request)

    def findings_after(
        self, report: FileReport, trial: SourceStore, cancelled: Callable[[], bool]
    ) -> list[Finding]:
        """Blocks, so it is for the probe's thread. An edit in the editor does not stop it."""
        return self._wait_for(
            report, partial(requests.findings_after, report.file.path, trial.unsaved), cancelled
        )

    def with_programs(self, report: FileReport, finding: Finding, cancelled: Callable[[], bool]) -> Finding:
        """Blocks too."""
        return self._wait_for(report, partial(requests.with_programs, finding), cancelled)

    def _wait_for(self, report: FileReport, request: Request[T], cancelled: Callable[[], bool]) -> T:
        future = self._worker.submit(report.snapshot.state(report.preferences), request)
        while futures.wait([future], _POLL_SECONDS).not_done:
            if cancelled() and future.cancel():
                raise Cancelled
        return future.result()

    def _current(self) -> _Revision:
        if self._revision is None:
            files = self._documents.files()
            sources = SourceStore({path: file.content for path, file in files.items()})
            locations = Locations(files, sources, self._documents.encoding)
            snapshot = Snapshot(next(self._numbers), files, sources, locations, frozenset(self._appeared))
            self._revision = _Revision(snapshot)
        return self._revision

    async def _analyse(self, revision: _Revision, file: OpenFile) -> FileReport | None:
        findings, early = self._early_findings[file.path], revision.early[file.path]

        def offer(report: FileReport) -> None:
            if (completed := findings.completed(report)) and not early.done():
                findings.note_shown(completed)
                early.set_result(completed)

        request = partial(requests.analyse_file, file.path)
        if report := await self._build(revision.snapshot, file, request, on_early=offer):
            findings.note_whole(report)
        return report

    async def _build(
        self,
        snapshot: Snapshot,
        file: OpenFile,
        request: Request[FileResults],
        urgent: bool = False,
        on_early: Callable[[FileReport], None] = lambda report: None,
    ) -> FileReport | None:
        preferences, loop = await self._preferences.of(file), asyncio.get_running_loop()

        def pass_on(early: FileResults) -> None:
            loop.call_soon_threadsafe(on_early, FileReport(file, snapshot, preferences, early))

        try:
            results = await self._submit(snapshot, preferences, request, urgent, pass_on)
        except WorkerFailed as error:
            logger.error("The analysis of %s failed: %s", file.path, error)
            results = FileResults(problem=requests.failure_notice(file.path, str(error)))
        return None if results is None else FileReport(file, snapshot, preferences, results)

    async def _submit(
        self,
        snapshot: Snapshot,
        preferences: Preferences,
        request: Request[T],
        urgent: bool = False,
        on_early: Callable[[T], None] | None = None,
    ) -> T | None:
        if self._revision is None or self._revision.snapshot is not snapshot:
            return None
        future = self._worker.submit(snapshot.state(preferences), request, urgent=urgent, on_early=on_early)
        self._awaited.add(future)
        try:
            answer = await asyncio.wrap_future(future)
        finally:
            self._awaited.discard(future)
        if self._revision and self._revision.snapshot is snapshot:
            self._appeared -= snapshot.appeared
        return answer
