"""Carries a result over the edits that leave all that it read as it was. In doubt, it does not."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from enum import Enum
from typing import Any, Final

from gradsight.source.errors import UnreadableSource
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.workspace.jobs import Result

_PLAIN: Final = (str, int, float, Enum, type(None))


class _Unplaced(Exception):
    """A span starts or ends in a line that the result does not rest on, such as a docstring's."""


def _moved(data: Any, moves: Mapping[str, Mapping[int, int]]) -> Any:
    """The same data, with each span where its lines are now."""
    if type(data) is Span:
        if (lines := moves.get(data.path)) is None:
            return data
        first, last = lines.get(data.line), lines.get(data.end_line)
        is_empty = (data.line, data.column) == (data.end_line, data.end_column)  # as the file's start is
        if first is None or last is None or (is_empty and first != data.line):
            raise _Unplaced
        return Span(data.path, data.cell, first, data.column, last, data.end_column)
    if isinstance(data, tuple):
        return tuple.__new__(type(data), [_moved(item, moves) for item in data])
    if isinstance(data, _PLAIN):
        return data
    return frozenset(_moved(item, moves) for item in frozenset.__iter__(data))


def brought_up_to_date(result: Result, sources: SourceStore) -> Result | None:
    """What a fresh analysis of these files would give, or None if only that can tell."""
    changed = result.changed_paths(sources)
    if not changed:
        return result
    footprints, digests, moves = dict(result.footprints), dict(result.digests), {}
    if not footprints.keys() >= set(changed):
        return None
    from gradsight.source.footprints import after_edit  # a run in which nothing changed needs no parser

    importlib.import_module("gradsight.engine.entry")  # it declares the traits
    try:
        for path in changed:
            file = sources.read(path)
            has_new_problems = path == result.report.path and file.syntax_errors
            if has_new_problems or (kept := after_edit(footprints[path], file)) is None:
                return None
            footprints[path], moves[path] = kept
            digests[path] = sources.digest(path)
        report = _moved(result.report, moves)
    except (UnreadableSource, _Unplaced):
        return None
    return Result(report, result.problems, tuple(digests.items()), tuple(footprints.items()))
