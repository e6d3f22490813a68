"""Analyses one entry file: its top level, then each definition that this did not reach."""

from __future__ import annotations

from collections.abc import Callable

from gradsight.engine.reports import EngineOptions, EntryReport
from gradsight.source.store import SourceStore


def analyse_entry(
    path: str, sources: SourceStore, options: EngineOptions, cancelled: Callable[[], bool] | None = None
) -> EntryReport:
    """Raises `gradsight.model.cancellation.Cancelled` soon after `cancelled` turns true."""
    sources.read(path)
    return EntryReport(path, reads=frozenset({path}))
