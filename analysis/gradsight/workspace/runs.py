"""Recorded runs: making one, and the report on it."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Sequence

from gradsight.engine.merging import merge_explanations
from gradsight.engine.recorded import combined, observed_findings, spare
from gradsight.engine.reports import Detail, EntryReport
from gradsight.probe.runner.protocol import ALL_STEPS
from gradsight.project.file_rules import UNUSED_SUPPRESSION
from gradsight.results.explanations import BackwardReach, EntryKind
from gradsight.results.flow import Flow, NoFlow, Query
from gradsight.results.runs import Conditions
from gradsight.rules.syntax import Code
from gradsight.trace.events import Backward
from gradsight.trace.measurements import GradientMeasured, ParameterSummary, RunSummary
from gradsight.trace.trace import Trace
from gradsight.views.facts import explanations
from gradsight.views.flow.subjects import hook_return
from gradsight.views.parameter_table import folded, parameter_rows
from gradsight.views.parameters import backward_reaches
from gradsight.workspace.flow import recorded_flow
from gradsight.workspace.jobs import Failure
from gradsight.workspace.kept_runs import keep
from gradsight.workspace.repair import IsCancelled, Progress, Repairer
from gradsight.workspace.run_report import RunReport
from gradsight.workspace.snapshot import Analysis, Workspace

__all__ = [
    "ALL_STEPS",
    "RUN_SECONDS",
    "NoVerdict",
    "RunReport",
    "flow_of_run",
    "folded",
    "report_on",
    "run_program",
]

RUN_SECONDS = 600.0  # the least time that a run is given by default


class NoVerdict(Exception):
    """The program, or the recorder, failed before anything could be judged."""

    def __init__(self, conditions: Conditions, fault: str = "") -> None:
        cause = f"the program {conditions.ending}"
        super().__init__(f"internal error in the recorder: {fault.splitlines()[-1]}" if fault else cause)
        self.conditions = conditions
        self.fault = fault  # the recorder's traceback


def run_program(
    workspace: Workspace,
    repairer: Repairer,
    script: str,
    module: str = "",
    steps: int = 0,
    progress: Progress = None,
    cancelled: IsCancelled = None,
) -> RunReport:
    """Records the script, or else the module, with the repairer's options, and keeps the report.

    `steps` is a number, `ALL_STEPS`, or 0 for enough to tell. Raises `NoVerdict`, `ProbeUnavailable`,
    `Unguarded` and `Cancelled`.
    """
    run, conditions = repairer.record(script, module, steps, workspace.sources, progress, cancelled)
    if run.trace is None:
        raise NoVerdict(conditions, run.fault)
    report = report_on(workspace, run.trace, conditions)
    if report.is_partial and not report.has_shown_a_fault:
        raise NoVerdict(conditions)
    if not report.analysis.failures:
        keep(workspace, report, run.trace, run.read)
    return report


def flow_of_run(
    workspace: Workspace, repairer: Repairer, script: str, query: Query, progress: Progress = None
) -> tuple[Flow, Conditions]:
    """The flow at a place, as a run of the script has it. Raises `NoFlow`, and as `run_program` does."""
    run, conditions = repairer.record(script, "", 0, workspace.sources, progress)
    if run.trace is None:
        raise NoVerdict(conditions, run.fault)
    findings = report_on(workspace, run.trace, conditions).analysis.findings
    try:
        return recorded_flow(query, run.trace, workspace.sources, findings), conditions
    except NoFlow:
        if conditions.ending:
            raise NoVerdict(conditions) from None
        raise


def _reaches(trace: Trace, code: Code, files: Sequence[str]) -> Iterator[BackwardReach]:
    """That of a framework's backward stands at the hook's `return` too, where inference has it."""
    last = {backward.at.span: backward for backward in trace.of(Backward)}
    for reach in backward_reaches(trace, files):
        yield reach
        if span := hook_return(last[reach.span], code):
            yield reach._replace(span=span)


def report_on(workspace: Workspace, trace: Trace, conditions: Conditions, is_part: bool = False) -> RunReport:
    """Judges the trace, and checks the files that ran. With `is_part`, only what the trace shows counts."""
    failures: list[Failure] = []

    def on_crash(part: str, error: Exception) -> None:
        if workspace.options.raise_crashes:
            raise error
        summary = traceback.format_exception_only(error)[-1].strip()
        failures.append(Failure(trace.path, f"{summary}, in {part}"))

    summaries = trace.of(ParameterSummary)
    is_open = (conditions.is_capped or is_part) and any(
        one.was_trainable and not one.gradients for one in summaries
    )
    files = workspace.own_files(conditions.files, trace.path)
    detail = Detail.EXPRESSIONS if is_open else Detail.FINDINGS
    inferred = workspace.analyse(files, detail) if files and (is_open or not is_part) else Analysis((), ())
    spare(trace, [one.span for row in inferred.backwards for one in (*row.reached, *row.undecided)])
    observed = workspace.selected(observed_findings(trace, workspace.sources, on_crash), files)
    # A comment that silences nothing for `check` may be there for a run.
    kept = [
        finding for finding in inferred.findings if finding.rule != UNUSED_SUPPRESSION.name and not is_part
    ]
    code = Code(workspace.sources)
    rows = tuple(explanations(trace, code, EntryKind.PROGRAM))
    analysis = Analysis(
        inferred.files,
        tuple(combined(trace, observed.findings, kept)),
        tuple(merge_explanations([EntryReport(trace.path, explanations=rows)])),
        tuple(_reaches(trace, code, conditions.files)),
        failures=(*inferred.failures, *failures),
        baselined=max(inferred.baselined, observed.baselined),
    )
    (run,) = trace.of(RunSummary)
    return RunReport(
        trace.path,
        conditions,
        analysis,
        parameter_rows(trace, code),
        tuple((event.at.span, event.norm) for event in trace.of(GradientMeasured)),
        run.backwards,
        run.steps,
        run.unseen,
        trace.partial,
    )
