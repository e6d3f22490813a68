"""The analysis of one entry file: the unit that is cached and spread over processes."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gradsight.engine.reports import EngineOptions, EntryReport
from gradsight.project.file_rules import syntax_finding, unchecked_finding, unreadable_finding
from gradsight.results.findings import Finding
from gradsight.source.errors import UnreadableSource
from gradsight.source.store import SourceStore


class Job(NamedTuple):
    path: str
    options: EngineOptions

    def focused_on(self, paths: Iterable[str]) -> Job:
        return Job(self.path, self.options._replace(focus=frozenset(paths)))


class Result(NamedTuple):
    report: EntryReport
    problems: tuple[Finding, ...]  # with reading or parsing the entry file
    digests: tuple[tuple[str, str], ...]  # of each path that it rests on, as the analysis saw it

    def holds_for(self, sources: SourceStore) -> bool:
        return all(sources.digest(path) == digest for path, digest in self.digests)


class Failure(NamedTuple):
    """gradsight itself went wrong on this file."""

    path: str
    message: str
    traceback: str = ""
    partial: Result | None = None  # what the parts that did not crash found; it is never cached


def _failure(path: str, error: Exception, part: str = "") -> Failure:
    summary = traceback.format_exception_only(error)[-1].strip().partition("\n")[0]
    details = "".join(traceback.format_exception(error, limit=-30))
    return Failure(path, f"{summary}, in {part}" if part else summary, details)


def run_job(
    job: Job, sources: SourceStore, cancelled: Callable[[], bool] | None, raise_crashes: bool
) -> Result | Failure:
    from gradsight.engine.entry import analyse_entry  # slow to import, and a cached run never needs it

    crashes: dict[str, Failure] = {}

    def on_crash(part: str, error: Exception) -> None:
        if raise_crashes:
            raise error
        if part not in crashes:
            crashes[part] = _failure(job.path, error, part)

    try:
        try:
            source = sources.read(job.path)
        except UnreadableSource as error:
            report, problems = EntryReport(job.path), [unreadable_finding(job.path, error)]
        else:
            report = analyse_entry(job.path, sources, job.options, cancelled, on_crash)
            problems = [syntax_finding(problem) for problem in source.syntax_errors]
            problems += map(unchecked_finding, source.unchecked)
    except Exception as error:
        if raise_crashes:
            raise
        return _failure(job.path, error)
    digests = tuple((path, sources.digest(path)) for path in sorted({job.path, *report.reads}))
    result = Result(report, tuple(problems), digests)
    if not crashes:
        return result
    first, *others = crashes.values()
    message = f"{first.message}, and {len(others)} more" if others else first.message
    return Failure(job.path, message, "\n".join(crash.traceback for crash in crashes.values()), result)
