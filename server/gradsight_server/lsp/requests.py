"""The requests that the server sends to its worker: these functions, given all but the workspace."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gradsight.results.explanations import BackwardReach, Explanation
from gradsight.results.findings import Finding
from gradsight.workspace.errors import UsageError
from gradsight.workspace.files import Unsaved
from gradsight.workspace.rules import SYNTAX_ERROR
from gradsight.workspace.settings import Detail, Settings

if TYPE_CHECKING:
    from gradsight.results.flow import Flow
    from gradsight.workspace.snapshot import Workspace

logger = logging.getLogger(__name__)

FlowPosition = tuple[int, int | None, int | None]  # cell, line and column, as `Workspace.flow` takes them


class FileResults(NamedTuple):
    """All that the editor shows for one file."""

    settings: Settings = Settings()
    findings: tuple[Finding, ...] = ()
    explanations: tuple[Explanation, ...] = ()
    backwards: tuple[BackwardReach, ...] = ()
    digests: tuple[tuple[str, str], ...] = ()  # of each file that a fix edits, as the analysis saw it
    problem: str | None = None  # why the results are missing or incomplete
    reads: frozenset[str] = frozenset()  # files that were read or looked for, and folders that were listed


def failure_notice(path: str, cause: str) -> str:
    return f"gradsight failed on {os.path.basename(path)} ({cause}); the server's log has the details"


def analyse_file(path: str, workspace: Workspace) -> FileResults:
    try:
        settings = workspace.settings(path)
        analysis = workspace.analyse([path], Detail.EXPRESSIONS)
    except UsageError as error:
        return FileResults(problem=f"this file is not checked: {error}")
    problem = None
    for failure in analysis.failures:
        logger.error("The analysis of %s failed\n%s", failure.path, failure.traceback or failure.message)
        problem = failure_notice(failure.path, failure.message)
    findings = tuple(finding for finding in analysis.findings if finding.rule != SYNTAX_ERROR.name)
    edited = {edit.span.path for finding in findings for fix in finding.fixes for edit in fix.edits}
    digests = tuple((each, workspace.sources.digest(each)) for each in edited)
    return FileResults(
        settings, findings, analysis.explanations, analysis.backwards, digests, problem, analysis.reads
    )


def quick_hover(path: str, cell: int, line: int, workspace: Workspace) -> FileResults:
    """The explanations on one line alone. `analyse_file` follows, and reports any problem."""
    try:
        return FileResults(explanations=workspace.quick_hover(path, cell, line))
    except UsageError:
        return FileResults()


def findings_after(path: str, trial: Mapping[str, Unsaved], workspace: Workspace) -> list[Finding]:
    return list(workspace.over(workspace.sources.overlaid(trial)).analyse([path]).findings)


def first_flow(
    path: str, places: Sequence[FlowPosition], workspace: Workspace
) -> tuple[FlowPosition, Flow] | str:
    """The first of the places that has a flow, or why the last has none."""
    from gradsight.results.flow import NoFlow  # slow to import, and no hover needs it

    problem = ""
    for place in places:
        try:
            return place, workspace.flow(path, *place)
        except (NoFlow, UsageError) as error:
            problem = str(error)
    return problem
