"""Runs the analysis for one open file. Blocking: `analyses` calls this on its worker thread."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gradsight.engine.reports import Detail
from gradsight.model.explanations import BackwardReach, Explanation
from gradsight.model.findings import Finding
from gradsight.project.errors import UsageError
from gradsight.project.file_rules import SYNTAX_ERROR
from gradsight.project.settings import Options, Settings
from gradsight.source.store import SourceStore
from gradsight.workspace.memory import Memory
from gradsight.workspace.snapshot import Workspace
from gradsight_server.lsp.documents import OpenFile
from gradsight_server.lsp.places import Places
from gradsight_server.lsp.preferences import Preferences, user_cache_folder

logger = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    """The editor's text and the disk between two changes."""

    files: Mapping[str, OpenFile]
    sources: SourceStore
    places: Places
    memory: Memory

    def workspace(self, preferences: Preferences, cancelled: Callable[[], bool]) -> Workspace:
        options = Options(
            python=preferences.python,
            fallback_python=preferences.default_python,
            cache=True,
            cache_folder=os.path.join(user_cache_folder(), "analysis"),
        )
        return Workspace(options, self.sources, self.memory, cancelled)


class Report(NamedTuple):
    """All that the editor shows for one file."""

    file: OpenFile
    snapshot: Snapshot
    preferences: Preferences
    settings: Settings
    findings: tuple[Finding, ...] = ()
    explanations: tuple[Explanation, ...] = ()
    backwards: tuple[BackwardReach, ...] = ()
    problem: str | None = None  # why the results are missing or incomplete

    @property
    def places(self) -> Places:
        return self.snapshot.places


def build_report(
    snapshot: Snapshot, file: OpenFile, preferences: Preferences, cancelled: Callable[[], bool]
) -> Report:
    try:
        workspace = snapshot.workspace(preferences, cancelled)
        settings = workspace.settings(file.path)
        analysis = workspace.analyse([file.path], Detail.EXPRESSIONS)
    except UsageError as error:
        return Report(file, snapshot, preferences, Settings(), problem=f"this file is not checked: {error}")
    except Exception as error:
        logger.exception("The analysis of %s failed", file.path)
        return Report(file, snapshot, preferences, Settings(), problem=_failed(file.path, repr(error)))
    problem = None
    for failure in analysis.failures:
        logger.error("The analysis of %s failed\n%s", failure.path, failure.traceback or failure.message)
        problem = _failed(failure.path, failure.message)
    findings = tuple(finding for finding in analysis.findings if finding.rule != SYNTAX_ERROR.name)
    return Report(
        file, snapshot, preferences, settings, findings, analysis.explanations, analysis.backwards, problem
    )


def build_glance(
    snapshot: Snapshot,
    file: OpenFile,
    preferences: Preferences,
    place: tuple[int, int],
    cancelled: Callable[[], bool],
) -> Report:
    """A report on one cell and line alone. The whole report, which follows, tells of any problem."""
    try:
        rows = snapshot.workspace(preferences, cancelled).glance(file.path, *place)
    except UsageError:
        rows = ()
    return Report(file, snapshot, preferences, Settings(), explanations=rows)


def _failed(path: str, cause: str) -> str:
    return f"gradsight failed on {os.path.basename(path)} ({cause}); the server's log has the details"
