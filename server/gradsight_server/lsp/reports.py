"""The results for one open file, with the text that they are about."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gradsight.workspace.files import SourceStore
from gradsight.workspace.settings import Options
from gradsight_server.analyst.questions import Results, View
from gradsight_server.lsp.documents import OpenFile
from gradsight_server.lsp.places import Places
from gradsight_server.lsp.preferences import Preferences


class Snapshot(NamedTuple):
    """The editor's text and the disk between two changes."""

    revision: int
    files: Mapping[str, OpenFile]
    sources: SourceStore
    places: Places

    def view(self, preferences: Preferences) -> View:
        options = Options(
            open_documents=tuple(self.files),
            python=preferences.python,
            fallback_python=preferences.default_python,
            cache=True,
        )
        return View(self.revision, self.sources.unsaved, options)


class Report(NamedTuple):
    file: OpenFile
    snapshot: Snapshot
    preferences: Preferences
    results: Results

    @property
    def places(self) -> Places:
        return self.snapshot.places

    def digest(self, path: str) -> str:
        """Of the text that was analysed, which the disk may no longer hold."""
        return dict(self.results.digests).get(path) or self.snapshot.sources.digest(path)
