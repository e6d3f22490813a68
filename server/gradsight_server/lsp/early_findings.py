"""What to show of a file's findings while the later runs of a long program go on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cache
from typing import NamedTuple

from gradsight.results.findings import Finding
from gradsight.source.spans import Span
from gradsight_server.lsp.documents import OpenFile
from gradsight_server.lsp.reports import FileReport


class _Edited(Exception):
    """A line that the finding points to has changed."""


def _without(findings: Iterable[Finding], others: Iterable[Finding]) -> tuple[Finding, ...]:
    """Each of the others takes away one with its message, the nearest, since an edit may have moved it."""
    left = list(findings)
    for other in others:
        if alike := [one for one in left if (one.rule, one.message) == (other.rule, other.message)]:
            left.remove(min(alike, key=lambda one: abs(one.primary.span.line - other.primary.span.line)))
    return tuple(left)


def _lines(file: OpenFile, cell: int) -> list[str]:
    return file.documents[cell].text.lines if cell in file.documents else []


class _Placed(NamedTuple):
    findings: tuple[Finding, ...] = ()
    files: Mapping[str, OpenFile] = {}  # as they were then

    def moved_to(self, files: Mapping[str, OpenFile]) -> list[Finding]:
        @cache
        def new_numbers(path: str, cell: int) -> dict[int, int]:
            matcher = SequenceMatcher(None, _lines(self.files[path], cell), _lines(files[path], cell))
            blocks = matcher.get_matching_blocks()
            return {old + line: new + line for old, new, size in blocks for line in range(1, size + 1)}

        def moved(span: Span) -> Span:
            if span.path not in self.files or span.path not in files:
                return span
            numbers = new_numbers(span.path, span.cell)
            if not all(line in numbers for line in range(span.line, span.end_line + 1)):
                raise _Edited
            return span._replace(line=numbers[span.line], end_line=numbers[span.end_line])

        kept = []
        for finding in self.findings:
            with suppress(_Edited):
                labels = [one._replace(span=moved(one.span)) for one in (finding.primary, *finding.related)]
                calls = tuple(map(moved, finding.calls))
                kept.append(
                    finding._replace(primary=labels[0], related=tuple(labels[1:]), calls=calls, fixes=())
                )
        return kept


class EarlyFindings:
    """Of one file. A finding stays until the runs that gave it have been made again, or its lines change."""

    def __init__(self) -> None:
        self._shown = _Placed()
        self._of_first_runs: tuple[Finding, ...] = ()
        self._of_later_runs = _Placed()

    def note_whole(self, report: FileReport) -> None:
        findings, files = report.results.findings, report.snapshot.files
        self._shown = _Placed(findings, files)
        self._of_later_runs = _Placed(_without(findings, self._of_first_runs), files)

    def note_shown(self, report: FileReport) -> None:
        self._shown = _Placed(report.results.findings, report.snapshot.files)

    def completed(self, early: FileReport) -> FileReport | None:
        """With the findings that still stand. None if no finding has come or gone."""
        found, before = early.results.findings, self._of_first_runs
        if early.results.has_every_first_run:
            self._of_first_runs, waiting = found, self._of_later_runs
            is_news = _without(found, before) or _without(before, found)
        else:
            waiting = self._shown
            is_news = _without(found, (*before, *waiting.findings))
        if not is_news:
            return None
        findings = (*found, *_without(waiting.moved_to(early.snapshot.files), found))
        return early._replace(results=early.results._replace(findings=findings))
