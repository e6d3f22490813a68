"""The results for one open file, with the text that they are about."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gradsight.workspace.errors import UnreadableSource
from gradsight.workspace.files import SourceStore
from gradsight.workspace.settings import Options
from gradsight.workspace.worker.messages import WorkspaceState
from gradsight_server.lsp.documents import Document, OpenFile
from gradsight_server.lsp.locations import Locations
from gradsight_server.lsp.preferences import Preferences
from gradsight_server.lsp.requests import FileResults
from gradsight_server.lsp.text import Text


class Snapshot(NamedTuple):
    """The editor's text and the disk between two changes."""

    revision: int
    files: Mapping[str, OpenFile]
    sources: SourceStore
    locations: Locations
    appeared: frozenset[str]  # as in `WorkspaceState`

    def closed_script(self, path: str) -> OpenFile | None:
        """The file on disk, as if it were open. The protocol has no place inside a closed notebook."""
        try:
            content = self.sources.content(path)
        except UnreadableSource:
            return None
        if not isinstance(content, str):
            return None
        script = Document(Path(path).as_uri(), 0, Text(content, self.locations.encoding), path)
        return OpenFile(script.uri, path, {0: script}, content)

    def state(self, preferences: Preferences) -> WorkspaceState:
        options = Options(
            open_documents=tuple(self.files),
            python=preferences.python,
            fallback_python=preferences.default_python,
            cache=True,
            jobs=None,
        )
        return WorkspaceState(self.revision, self.sources.unsaved, options, self.appeared)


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
