"""The analysis of an entry file, or of a later run of it: the unit of caching and of parallel work."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable
from contextvars import Context
from functools import partial
from typing import NamedTuple

from gradsight.engine.reports import EngineOptions, EntryReport, LaterRun
from gradsight.project.file_rules import syntax_finding, unchecked_finding, unreadable_finding
from gradsight.results.findings import Finding
from gradsight.source.errors import UnreadableSource
from gradsight.source.reads import TEXT, Read, Reads, recorded
from gradsight.source.spans import Edit
from gradsight.source.store import SourceStore

_UNREAD = "unread"  # in place of the digest of a file that only had to exist


class Job(NamedTuple):
    path: str
    options: EngineOptions
    trial: tuple[Edit, ...] = ()  # a candidate fix, which is applied first

    def focused_on(self, paths: Iterable[str]) -> Job:
        return self._replace(options=self.options._replace(focus=frozenset(paths)))

    def first_run(self) -> Job:
        return self._replace(options=self.options._replace(first_run_only=True))

    def for_run(self, run: LaterRun | None) -> Job:
        return self._replace(options=self.options._replace(later_run=run))


class Result(NamedTuple):
    report: EntryReport
    problems: tuple[Finding, ...]  # with reading or parsing the entry file
    digests: tuple[tuple[str, str], ...]  # of each path that it rests on, as the analysis saw it
    footprints: tuple[tuple[str, str], ...] = ()  # of the files on only a part of which it rests
    trial: tuple[Edit, ...] = ()  # the job's; the digests are from before it

    def changed_paths(self, sources: SourceStore) -> list[str]:
        return [
            path
            for path, digest in self.digests
            if not (sources.exists(path) if digest == _UNREAD else sources.digest(path) == digest)
        ]


class Failure(NamedTuple):
    """gradsight itself went wrong on this file."""

    path: str
    message: str
    traceback: str = ""
    partial: Result | None = None  # what the parts that did not crash found; it is never cached


Outcome = Result | Failure


def _failure(path: str, error: Exception, part: str = "") -> Failure:
    summary = traceback.format_exception_only(error)[-1].strip().partition("\n")[0]
    details = "".join(traceback.format_exception(error, limit=-30))
    return Failure(path, f"{summary}, in {part}" if part else summary, details)


def _result(
    job: Job, report: EntryReport, problems: list[Finding], reads: Reads, sources: SourceStore
) -> Result:
    from gradsight.source.footprints import footprint_of  # a cached run needs no parser

    if job.trial:  # its reads are of the edited text, so it rests on the whole of each file
        whole_files = tuple((path, sources.digest(path)) for path in sorted({job.path, *report.reads}))
        return Result(report, tuple(problems), whole_files, trial=job.trial)
    # Where an edit goes depends on the comments and blank lines around it.
    findings = (*report.findings, *(claim.finding for claim in report.continuation.claims))
    edited = [edit.span.path for finding in findings for fix in finding.fixes for edit in fix.edits]
    hovered = job.options.focus if job.options.hover_line else ()
    whole = (*edited, *hovered, *(problem.primary.span.path for problem in problems))
    by_path: dict[str, Reads] = {path: {Read(path, TEXT)} for path in whole}
    for read in reads:
        by_path.setdefault(read.path, set()).add(read)
    digests, footprints = [], []
    for path in sorted({job.path, *report.reads}):
        is_unread = path not in by_path and sources.exists(path)
        digests.append((path, _UNREAD if is_unread else sources.digest(path)))
        file = sources.parsed(path) if path in by_path else None
        if file and (footprint := footprint_of(file, by_path[path])):
            footprints.append((path, footprint))
    return Result(report, () if job.options.later_run else tuple(problems), tuple(digests), tuple(footprints))


def run_job(
    job: Job,
    sources: SourceStore,
    cancelled: Callable[[], bool] | None,
    raise_crashes: bool,
    on_foreseen: Callable[[tuple[LaterRun, ...]], None] | None = None,
) -> Outcome:
    from gradsight.engine.entry import analyse_entry  # slow to import, and a cached run never needs it
    from gradsight.source.editing import edited_files

    crashes: dict[str, Failure] = {}

    def on_crash(part: str, error: Exception) -> None:
        if raise_crashes:
            raise error
        if part not in crashes:
            crashes[part] = _failure(job.path, error, part)

    # The editor's worker answers urgent requests while it is polled, and their reads are not this job's.
    poll = cancelled and partial(Context().run, cancelled)
    try:
        edited = sources.overlaid(edited_files(sources, job.trial)) if job.trial else sources
        try:
            source = edited.read(job.path)
        except UnreadableSource as error:
            report, problems = EntryReport(job.path), [unreadable_finding(job.path, error)]
            reads: Reads = {Read(job.path, TEXT)}
        else:
            report, reads = recorded(
                analyse_entry, job.path, edited, job.options, poll, on_crash, on_foreseen
            )
            problems = [syntax_finding(problem) for problem in source.syntax_errors]
            problems += map(unchecked_finding, source.unchecked)
        result = _result(job, report, problems, reads, sources)
    except Exception as error:
        if raise_crashes:
            raise
        return _failure(job.path, error)
    if not crashes:
        return result
    first, *others = crashes.values()
    message = f"{first.message}, and {len(others)} more" if others else first.message
    return Failure(job.path, message, "\n".join(crash.traceback for crash in crashes.values()), result)
