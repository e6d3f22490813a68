"""The results for one open file, with the text that they are about."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gradsight.workspace.files import SourceStore
from gradsight.workspace.settings import Options
from gradsight.workspace.worker.messages import WorkspaceState
from gradsight_server.lsp.documents import OpenFile
from gradsight_server.lsp.locations import Locations
from gradsight_server.lsp.preferences import Preferences
from gradsight_server.lsp.requests import FileResults


class Snapshot(NamedTuple):
    """The editor's text and the disk between two changes."""

    revision: int
    files: Mapping[str, OpenFile]
    sources: SourceStore
    locations: Locations

    def state(self, preferences: Preferences) -> WorkspaceState:
        options = Options(
            open_documents=tuple(self.files),
            python=preferences.python,
            fallback_python=preferences.default_python,
            cache=True,
        )
        return WorkspaceState(self.revision, self.sources.unsaved, options)


class FileReport(NamedTuple):
    file: OpenFile
    snapshot: Snapshot
    preferences: Preferences
    results: FileResults

    @property
    def locations(self) -> Locations:
        return self.snapshot.locations

    def digest(self, path: str) -> str:
        """Of the text that was analysed, which the disk may no longer hold."""
        return dict(self.results.digests).get(path) or self.snapshot.sources.digest(path)
