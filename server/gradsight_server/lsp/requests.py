"""The requests that the server sends to its worker: these functions, given all but the workspace."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gradsight.results.explanations import BackwardReach, Explanation
from gradsight.results.findings import Finding
from gradsight.results.runs import Conditions, ParameterRow, Program
from gradsight.source.spans import Span
from gradsight.workspace.errors import UsageError
from gradsight.workspace.files import Unsaved
from gradsight.workspace.rules import SYNTAX_ERROR
from gradsight.workspace.run_marker import last_script
from gradsight.workspace.settings import Detail, Settings
from gradsight_server.lsp.observations import joined_findings, undecided_filled, unknown_filled

if TYPE_CHECKING:
    from gradsight.results.flow import Flow
    from gradsight.workspace.run_report import RunReport
    from gradsight.workspace.snapshot import Workspace

logger = logging.getLogger(__name__)

FlowPosition = tuple[int, int | None, int | None]  # cell, line and column, as `Workspace.flow` takes them


class RunFacts(NamedTuple):
    """Of the last run of the file, if that still holds."""

    script: str
    conditions: Conditions
    steps: int
    parameters: tuple[ParameterRow, ...]
    explained: frozenset[tuple[Span, bool]]  # the explanations that come from it, by span and `is_target`
    backwards: frozenset[Span]  # likewise
    gradient_norms: Mapping[Span, float]

    @property
    def name(self) -> str:
        return os.path.basename(self.script)


class FileResults(NamedTuple):
    """All that the editor shows for one file."""

    settings: Settings = Settings()
    findings: tuple[Finding, ...] = ()
    explanations: tuple[Explanation, ...] = ()
    backwards: tuple[BackwardReach, ...] = ()
    digests: tuple[tuple[str, str], ...] = ()  # of each file that a fix edits, as the analysis saw it
    problem: str | None = None  # why the results are missing or incomplete
    reads: frozenset[str] = frozenset()  # files that were read or looked for, and folders that were listed
    programs: tuple[Program, ...] = ()  # that run the file and train, best first
    run: RunFacts | None = None
    has_every_first_run: bool = True  # early results may lack some


def failure_notice(path: str, cause: str) -> str:
    return f"gradsight failed on {os.path.basename(path)} ({cause}); the server's log has the details"


def _shown(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding.rule != SYNTAX_ERROR.name)


def analyse_file(path: str, workspace: Workspace) -> FileResults:
    def send_early(findings: Sequence[Finding], has_all: bool) -> None:
        results = FileResults(settings, _shown(findings), has_every_first_run=has_all)
        workspace.send_early(_with_last_run(results, path, workspace))

    try:
        settings = workspace.settings(path)
        analysis = workspace.analyse([path], Detail.EXPRESSIONS, on_early=send_early)
    except UsageError as error:
        return FileResults(problem=f"this file is not checked: {error}")
    problem = None
    for failure in analysis.failures:
        logger.error("The analysis of %s failed\n%s", failure.path, failure.traceback or failure.message)
        problem = failure_notice(failure.path, failure.message)
    programs = sorted(
        analysis.programs, key=lambda one: (one.path != settings.probe.script, one.path != path)
    )
    results = FileResults(
        settings,
        _shown(analysis.findings),
        analysis.explanations,
        analysis.backwards,
        (),
        problem,
        analysis.reads,
        tuple(programs),
    )
    results = _with_last_run(results, path, workspace)
    edited = {edit.span.path for finding in results.findings for fix in finding.fixes for edit in fix.edits}
    return results._replace(digests=tuple((each, workspace.sources.digest(each)) for each in edited))


def _last_run(path: str, workspace: Workspace) -> RunReport | None:
    if last_script(workspace.cache_folder(os.path.dirname(path)), path) is None:
        return None
    from gradsight.workspace.kept_runs import last_run  # slow to import

    return last_run(workspace, path)


def _with_last_run(results: FileResults, path: str, workspace: Workspace) -> FileResults:
    run = _last_run(path, workspace)
    if run is None:
        return results
    seen = run.analysis
    findings = (finding for finding in seen.findings if any(span.path == path for span in _places(finding)))
    rows = unknown_filled(results.explanations, (row for row in seen.explanations if row.span.path == path))
    reaches = undecided_filled(results.backwards, (row for row in seen.backwards if row.span.path == path))
    facts = RunFacts(
        run.script,
        run.conditions,
        run.steps,
        run.parameters,
        frozenset((row.span, row.is_target) for row in rows),
        frozenset(row.span for row in reaches),
        {span: norm for span, norm in run.gradient_norms if span.path == path},
    )
    return results._replace(
        findings=tuple(joined_findings(results.findings, findings, run.steps > 0)),
        explanations=tuple(
            {(row.span, row.is_target): row for row in (*results.explanations, *rows)}.values()
        ),
        backwards=tuple({row.span: row for row in (*results.backwards, *reaches)}.values()),
        reads=results.reads | seen.reads,
        run=facts,
    )


def _places(finding: Finding) -> list[Span]:
    return [finding.primary.span, *(label.span for label in finding.related), *finding.calls]


def quick_hover(path: str, cell: int, line: int, workspace: Workspace) -> FileResults:
    """The explanations on one line alone. `analyse_file` follows, and reports any problem."""
    try:
        return _with_last_run(
            FileResults(explanations=workspace.quick_hover(path, cell, line)), path, workspace
        )
    except UsageError:
        return FileResults()


def with_programs(finding: Finding, workspace: Workspace) -> Finding:
    return workspace.with_programs(finding)


def vetted(findings: Sequence[Finding], workspace: Workspace) -> tuple[Finding, ...]:
    return workspace.vetted(findings)


def findings_after(path: str, trial: Mapping[str, Unsaved], workspace: Workspace) -> list[Finding]:
    return list(workspace.over(workspace.sources.overlaid(trial)).analyse([path]).findings)


def first_flow(
    path: str, places: Sequence[FlowPosition], workspace: Workspace
) -> tuple[FlowPosition, Flow, str | None] | str:
    """The first of the places that has a flow, or why the last has none.

    Where inference leaves something open, the flow is that of the last run, whose name comes with it.
    """
    from gradsight.results.flow import NoFlow, Query, State  # slow to import, and no hover needs it

    problem, run = "", _last_run(path, workspace)
    for place in places:
        flow = None
        try:
            flow = workspace.flow(path, *place)
        except (NoFlow, UsageError) as error:
            problem = str(error)
        if run and (flow is None or flow.assumes or any(node.state is State.UNKNOWN for node in flow.nodes)):
            from gradsight.workspace.kept_runs import observed_flow

            if observed := observed_flow(workspace, Query(path, *place), run):
                return place, observed, os.path.basename(run.script)
        if flow:
            return place, flow, None
    return problem
