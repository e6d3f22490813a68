"""The parses and results that a long-lived process reuses from one snapshot to the next."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping

from gradsight.project.data_folders import DataFolders
from gradsight.project.settings import Settings
from gradsight.source.store import ParsedFiles, SourceStore, Unsaved
from gradsight.workspace.importers import ImportIndex
from gradsight.workspace.jobs import Job, Result

_KEPT_RESULTS = 4096


class MemoryCache:
    """Each entry is checked against the files before use, except that a folder of data needs `notice`."""

    def __init__(self) -> None:
        self.imports = ImportIndex()
        self._parsed = ParsedFiles()
        self._results: dict[Job, tuple[frozenset[str], Result]] = {}  # each with its job's focus
        self._data_folders: dict[object, DataFolders] = {}
        self._lock = threading.Lock()

    def sources(self, unsaved: Mapping[str, Unsaved] | None = None) -> SourceStore:
        """A fresh view of the files, which parses only those that have changed."""
        return SourceStore(unsaved, self._parsed)

    def data_folders(self, settings: Settings) -> DataFolders:
        key = settings.root, settings.marked_root, settings.exclude
        return self._data_folders.setdefault(key, DataFolders())

    def notice(self, paths: Iterable[str]) -> None:
        """Programs may have appeared at these paths."""
        for path in paths:
            for data in self._data_folders.values():
                data.notice(path)

    def get(self, job: Job) -> Result | None:
        """One with another focus will do, if it explains each file of this focus that the job reads."""
        focus, result = self._results.get(job.focused_on(()), ((), None))
        return (
            result if result and result.report.reads.isdisjoint(job.options.focus.difference(focus)) else None
        )

    def stored_job(self, job: Job) -> Job:
        """The job with the focus of the result that `get` gives for it."""
        return job.focused_on(self._results.get(job.focused_on(()), (job.options.focus,))[0])

    def put(self, job: Job, result: Result) -> None:
        key = job.focused_on(())
        with self._lock:
            self._results.pop(key, None)
            self._results[key] = job.options.focus, result
            if len(self._results) > _KEPT_RESULTS:
                del self._results[next(iter(self._results))]
