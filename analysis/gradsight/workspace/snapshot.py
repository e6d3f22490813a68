"""The entry point to the analysis, for the command line and the editor alike."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, NamedTuple

from gradsight.engine.coverage import count_steps, training_programs
from gradsight.engine.merging import merge_backwards, merge_explanations
from gradsight.engine.reports import Detail, EngineOptions, EntryReport
from gradsight.project.baseline import write_baseline
from gradsight.project.configuration import Configuration, is_package
from gradsight.project.destinations import refuse_diverted, refuse_outside
from gradsight.project.discovery import discover, walk
from gradsight.project.edit_policy import EditPolicy
from gradsight.project.file_rules import unreadable_finding
from gradsight.project.settings import Options, Settings
from gradsight.resolve.cache import is_in_checkout, prepare_folder, user_cache_folder
from gradsight.resolve.launch import Launch
from gradsight.results.coverage import StepCount
from gradsight.results.explanations import BackwardReach, Explanation
from gradsight.results.findings import Finding
from gradsight.results.runs import Program
from gradsight.source.content import decode_content, size_limit_mb
from gradsight.source.errors import UnreadableSource
from gradsight.source.excerpts import Excerpts
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.workspace.jobs import Failure, Job, Result
from gradsight.workspace.memory_cache import MemoryCache
from gradsight.workspace.quick_hover import explain_line
from gradsight.workspace.scheduler import Scheduler
from gradsight.workspace.scripts import likely_scripts
from gradsight.workspace.selection import Selector

if TYPE_CHECKING:
    from gradsight.results.flow import Flow


class Analysis(NamedTuple):
    files: tuple[str, ...]  # those named, or found in the named folders
    findings: tuple[Finding, ...]  # whose place or cause lies in `files`; sorted
    explanations: tuple[Explanation, ...] = ()  # in `files`
    backwards: tuple[BackwardReach, ...] = ()  # in `files`
    reads: frozenset[str] = frozenset()  # every path that was read or looked for, present or not
    failures: tuple[Failure, ...] = ()
    baselined: int = 0  # how many findings a baseline hid
    merged_away: tuple[Finding, ...] = ()  # other places where the root cause of a finding shows
    steps: StepCount = StepCount()  # in `files`, or run by them
    programs: tuple[Program, ...] = ()  # that run `files`; their parameters need `Detail.EXPRESSIONS`


def _explaining(report: EntryReport, is_wanted: Callable[[Span], bool]) -> EntryReport:
    return report._replace(
        explanations=tuple(row for row in report.explanations if is_wanted(row.explanation.span))
    )


class Workspace:
    """An immutable snapshot of the settings and the files. Make a new one after any change.

    Wrong paths and settings raise `UsageError`. Work raises `Cancelled` once `cancelled` is true.
    """

    def __init__(
        self,
        options: Options | None = None,
        sources: SourceStore | None = None,
        memory: MemoryCache | None = None,
        cancelled: Callable[[], bool] | None = None,
        send_early: Callable[[object], None] = lambda answer: None,
    ) -> None:
        self.send_early = send_early  # in a worker: gives the client a first answer to the running request
        self.options = options or Options()
        self._memory = memory or MemoryCache()
        self.sources = sources or self._memory.sources()
        self._cancelled = cancelled
        self._configuration = Configuration(self.options)
        self._cache_folders: dict[str, str | None] = {}  # by the folder of an entry file

    def over(self, sources: SourceStore) -> Workspace:
        """The same settings over other text, such as a trial edit."""
        return Workspace(self.options, sources, self._memory, self._cancelled)

    def over_stream(self, path: str, stream: IO[bytes]) -> tuple[Workspace, Finding | None]:
        """The same settings with the stream as the file at `path`, and a finding if it is unreadable."""
        try:
            content = decode_content(path, stream.read(size_limit_mb(path) * 2**20 + 1))
        except UnreadableSource as error:
            return self.over(SourceStore({path: ()})), unreadable_finding(path, error)
        return self.over(SourceStore({path: content})), None

    def settings(self, path: str) -> Settings:
        """The settings that apply to a file or a folder."""
        path = os.path.abspath(path)
        return self._configuration.for_folder(path if os.path.isdir(path) else os.path.dirname(path))

    def discover(self, paths: Iterable[str]) -> list[str]:
        return discover(paths, self._configuration, self.sources.exists)

    def may_edit(self, path: str) -> bool:
        """Whether a fix may change the file: the project's own, or one that the user named or opened."""
        path = os.path.abspath(path)
        return self._edit_policy([path]).objection(path) is None

    def own_files(self, paths: Iterable[str], script: str) -> list[str]:
        """The script, and those of the files that a search of its workspace would find."""
        policy = EditPolicy(self._configuration, [script], [script])
        return [path for path in paths if self.sources.exists(path) and policy.objection(path) is None]

    def with_programs(self, finding: Finding) -> Finding:
        """Adds the scripts that may reach a finding for which the analysis knows no caller."""
        entry = finding.entry
        if entry is None or not entry.definition:
            return finding
        importers = self._importers([entry.path], {entry.path})
        own = self.own_files(sorted(importers | {entry.path}), entry.path)
        return finding._replace(entry=entry._replace(programs=likely_scripts(own, self.sources)))

    def analyse(
        self,
        paths: Iterable[str],
        detail: Detail = Detail.FINDINGS,
        progress: Callable[[int, int], None] | None = None,
        on_early: Callable[[Sequence[Finding], bool], None] | None = None,
    ) -> Analysis:
        """Gives findings at every `detail`. `progress` gets the number of entry files done, and the total.

        Before long later runs, `on_early` gets the findings so far, and whether every first run has ended.
        """
        paths = [os.fspath(path) for path in paths]
        files = self.discover(paths)
        named = frozenset(files)
        entries = sorted(named | self._importers(files, {os.path.abspath(path) for path in paths}))
        jobs = [self._job(path, detail, named) for path in entries]
        results: list[Result] = []
        failures: list[Failure] = []

        def show(first_runs: list[Result], has_all: bool) -> None:
            so_far = [*results, *first_runs]
            if on_early is not None and (has_all or any(result.report.findings for result in so_far)):
                on_early(self._merged(files, so_far, [], is_complete=False).findings, has_all)

        scheduler = Scheduler(self.options, self.sources, self._memory, self._cancelled, on_early and show)
        for done, outcome in enumerate(scheduler.run(jobs), 1):
            if isinstance(outcome, Result):
                results.append(outcome)
            else:
                failures.append(outcome)
                results += [outcome.partial] if outcome.partial else []
            if progress:
                progress(done, len(jobs))
        results.sort(key=lambda result: result.report.path)
        failures.sort(key=lambda failure: failure.path)
        return self._merged(files, results, failures, is_complete=not failures)

    def vetted(self, findings: Sequence[Finding]) -> tuple[Finding, ...]:
        """Without the fixes after which the check would still report the finding, or a new one."""
        if not any(finding.fixes for finding in findings):
            return tuple(findings)
        from gradsight.workspace.vetting import Trial, vetted  # most checks never need it

        def analyse(trials: Iterable[Trial]) -> dict[Trial, Sequence[Finding]]:
            jobs = [
                self._job(path, Detail.FINDINGS, frozenset())._replace(trial=edits) for path, edits in trials
            ]
            outcomes = Scheduler(self.options, self.sources, self._memory, self._cancelled).run(jobs)
            return {(one.report.path, one.trial): enabled(one) for one in outcomes if isinstance(one, Result)}

        def enabled(result: Result) -> Sequence[Finding]:
            places = ((one, one.primary.span.path) for one in result.report.findings)
            return [one for one, path in places if self._configuration.for_file(path).reports(one.rule, path)]

        return vetted(findings, analyse)

    def quick_hover(self, path: str, cell: int, line: int) -> tuple[Explanation, ...]:
        """What `analyse` would explain on one line, sooner. It may name an assumption that is not needed."""
        entries = sorted({path} | self._importers([path], {path}))
        jobs = [self._job(entry, Detail.EXPRESSIONS, frozenset({path})) for entry in entries]
        scheduler = Scheduler(self.options, self.sources, self._memory, self._cancelled)
        return explain_line(scheduler, jobs, path, cell, line)

    def flow(self, path: str, cell: int = 0, line: int | None = None, column: int | None = None) -> Flow:
        """To a tensor, or with no line to the last `backward()`. Raises `NoFlow` if there is none."""
        # These are slow to import, and `check` never needs them.
        from gradsight.results.flow import Query
        from gradsight.workspace.flow import find_flow

        path = os.path.abspath(path)

        def entries() -> Iterator[str]:
            yield path
            yield from sorted(self._importers([path], {path}))

        def findings_of(job: Job) -> Iterable[Finding]:
            outcomes = Scheduler(self.options, self.sources, self._memory, self._cancelled).run([job])
            results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
            read = {job.path}.union(*(result.report.reads for result in results))
            return Selector(read, self._configuration, self.sources).select(results, False, False).findings

        jobs = (self._job(entry, Detail.FINDINGS, frozenset()) for entry in entries())
        return find_flow(Query(path, cell, line, column), jobs, self.sources, findings_of, self._cancelled)

    def selected(self, findings: Sequence[Finding], files: Sequence[str]) -> Analysis:
        """Those of a run of `files` that the settings, the suppression comments and the baseline leave."""
        paths = sorted({*files, *(finding.primary.span.path for finding in findings)})
        return self._merged(paths, [Result(EntryReport("", tuple(findings)), (), ())], [])

    def write_baseline(self, analysis: Analysis, path: str, near: str) -> int:
        """Accepts the findings into the baseline at `path`, and counts them. `near` is a checked path."""
        settings = self.settings(near)
        if settings.baseline and settings.config and not self.options.baseline:
            refuse_outside(path, settings.config)
        else:
            refuse_diverted(path, path.removeprefix(os.path.join(os.getcwd(), "")))
        checked = set(analysis.files).difference(failure.path for failure in analysis.failures)
        findings = (*analysis.findings, *analysis.merged_away)
        write_baseline(path, findings, checked, Excerpts(self.sources))
        return len(findings)

    def _merged(
        self, files: list[str], results: list[Result], failures: list[Failure], is_complete: bool = True
    ) -> Analysis:
        named = frozenset(files)
        reports = [result.report for result in results]
        policy = self._edit_policy(files)

        def is_own(path: str) -> bool:
            return bool(self.options.open_documents) and policy.objection(path) is None

        selector = Selector(named, self._configuration, self.sources, is_own)
        selection = selector.select(results, is_complete, self.options.apply_baseline)
        return Analysis(
            tuple(files),
            tuple(map(policy.applied_to, selection.findings)),
            tuple(
                merge_explanations([_explaining(each, lambda span: span.path in named) for each in reports])
            ),
            tuple(row for row in merge_backwards(reports) if row.span.path in named),
            named.union((failure.path for failure in failures), *(report.reads for report in reports)),
            tuple(failures),
            selection.baselined,
            selection.merged_away,
            count_steps(reports, named),
            training_programs(reports),
        )

    def _edit_policy(self, files: list[str]) -> EditPolicy:
        """An editor has no command line: its open documents count as named, and `files` give the roots."""
        named = (*self.options.named, *self.options.open_documents)
        return EditPolicy(self._configuration, named, self.options.named or files)

    def _importers(self, files: list[str], given: set[str]) -> set[str]:
        by_root = {settings.root: settings for settings in map(self._configuration.for_file, files)}
        found: set[str] = set()
        for root, settings in by_root.items():
            inside = os.path.join(root, "")
            if any(inside.startswith(os.path.join(path, "")) for path in given):
                continue  # all of it is named already
            targets = {path for path in files if path.startswith(inside) and path.endswith(".py")}
            if targets and (script := settings.probe.script) and self.sources.exists(script):
                found.add(script)  # it may reach them through a config, with no import
            if targets:
                unsaved = (path for path in self.sources.unsaved if path.startswith(inside))
                candidates = {*self._files_of(settings), *unsaved}.difference(files)
                found |= self._memory.imports.importers(
                    targets, candidates, settings.source_roots, self.sources, self.cache_folder(root)
                )
        return found

    def _files_of(self, settings: Settings) -> Iterable[str]:
        """Under a guessed root, which may be a home folder, only packages belong to the workspace."""

        def belongs(folder: str) -> bool:
            return (settings.marked_root or is_package(folder)) and not self._configuration.marks_root(folder)

        return walk(settings.root, self._configuration, belongs, data=self._memory.data_folders(settings))

    def _job(self, path: str, detail: Detail, named: frozenset[str]) -> Job:
        settings = self._configuration.for_file(path)
        options = EngineOptions(
            source_roots=settings.source_roots,
            python=settings.python,
            cuda="cuda" in settings.devices,
            cache_folder=self.cache_folder(os.path.dirname(path)),
            detail=detail,
            focus=frozenset() if detail is Detail.FINDINGS else named,
            launch=self._launch(path, settings),
        )
        return Job(path, options)

    def _launch(self, path: str, settings: Settings) -> Launch:
        around = [folder for folder in self.options.named if path.startswith(os.path.join(folder, ""))]
        probe, launch = settings.probe, Launch((settings.root, *([] if settings.marked_root else around)))
        return launch._replace(cwd=probe.cwd, args=probe.args) if probe.script in (None, path) else launch

    def cache_folder(self, source_folder: str) -> str | None:
        """For results about the files of that folder; None if there is no cache."""
        if self.options.cache and source_folder not in self._cache_folders:
            if folder := self.options.cache_folder:
                usable = prepare_folder(folder)
            else:
                folder = os.path.join(user_cache_folder(), "analysis")
                usable = not is_in_checkout(folder, source_folder) and prepare_folder(folder, 0o700)
            self._cache_folders[source_folder] = folder if usable else None
        return self._cache_folders.get(source_folder)
