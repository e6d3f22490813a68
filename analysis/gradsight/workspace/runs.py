"""Recorded runs: the report on one, and the last report on each program, which the cache keeps."""

from __future__ import annotations

import os
import traceback
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from gradsight.engine.recorded import combined, observed_findings, spare
from gradsight.engine.reports import Detail
from gradsight.probe.runner.protocol import ALL_STEPS, SUPPLIED
from gradsight.probe.runner.reads import stamp
from gradsight.project.file_rules import UNUSED_SUPPRESSION
from gradsight.resolve.cache import load_entry, store_entry
from gradsight.results.explanations import EntryKind
from gradsight.results.findings import Evidence, Severity
from gradsight.results.flow import Flow, NoFlow, Query
from gradsight.results.runs import Conditions, ParameterRow
from gradsight.rules.syntax import Code
from gradsight.source.spans import Span
from gradsight.trace.measurements import GradientMeasured, ParameterSummary, RunSummary
from gradsight.trace.trace import Trace
from gradsight.views.facts import explanations
from gradsight.views.parameter_table import folded, parameter_rows
from gradsight.views.parameters import backward_reaches
from gradsight.workspace.flow import recorded_flow
from gradsight.workspace.jobs import Failure
from gradsight.workspace.repair import IsCancelled, Progress, Repairer
from gradsight.workspace.serialisation import from_json, to_json
from gradsight.workspace.snapshot import Analysis, Workspace

__all__ = [
    "ALL_STEPS",
    "NoVerdict",
    "RunReport",
    "flow_of_run",
    "folded",
    "last_run",
    "report_on",
    "run_program",
]

_MOST_INPUTS = 256  # a program that reads more files reads a data set, whose files are not compared


class RunReport(NamedTuple):
    script: str
    conditions: Conditions
    analysis: Analysis  # its `explanations` and `backwards` are all observed
    parameters: tuple[ParameterRow, ...]
    gradient_norms: tuple[tuple[Span, float], ...]  # of the last gradient, by the span of an explanation
    backwards: int
    steps: int
    unseen: tuple[str, ...]  # what ran without being recorded
    is_partial: bool  # it ended too soon to tell what never happens

    @property
    def has_shown_a_fault(self) -> bool:
        findings = self.analysis.findings
        return any(f.severity is not Severity.HINT and f.evidence is not Evidence.INFERRED for f in findings)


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
        _keep(workspace, report, run.read)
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


def report_on(workspace: Workspace, trace: Trace, conditions: Conditions) -> RunReport:
    """Judges the trace, and checks the files that ran."""
    failures: list[Failure] = []

    def on_crash(part: str, error: Exception) -> None:
        if workspace.options.raise_crashes:
            raise error
        summary = traceback.format_exception_only(error)[-1].strip()
        failures.append(Failure(trace.path, f"{summary}, in {part}"))

    summaries = trace.of(ParameterSummary)
    is_open = conditions.is_capped and any(one.was_trainable and not one.gradients for one in summaries)
    files = workspace.own_files(conditions.files, trace.path)
    detail = Detail.EXPRESSIONS if is_open else Detail.FINDINGS
    inferred = workspace.analyse(files, detail) if files else Analysis((), ())
    spare(trace, [one.span for row in inferred.backwards for one in (*row.reached, *row.undecided)])
    observed = workspace.selected(observed_findings(trace, workspace.sources, on_crash), files)
    # A comment that silences nothing for `check` may be there for a run.
    kept = [finding for finding in inferred.findings if finding.rule != UNUSED_SUPPRESSION.name]
    code = Code(workspace.sources)
    analysis = Analysis(
        inferred.files,
        tuple(combined(trace, observed.findings, kept)),
        tuple(row.explanation for row in explanations(trace, code, EntryKind.PROGRAM)),
        tuple(backward_reaches(trace, conditions.files)),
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


class _KeptRun(NamedTuple):
    report: RunReport
    digests: tuple[tuple[str, str], ...]  # of the code that ran
    stamps: tuple[tuple[str, str], ...]  # of the other files that it read, such as its config


def _keep(workspace: Workspace, report: RunReport, inputs: Mapping[str, str]) -> None:
    files = report.conditions.files
    # The run has read the other modules from the disk, perhaps before they were saved again.
    if any(inputs.get(path, SUPPLIED) not in (SUPPLIED, stamp(path)) for path in files):
        return
    others = [
        (path, then) for path, then in inputs.items() if path not in files and then not in ("", SUPPLIED)
    ]
    digests = tuple((path, workspace.sources.digest(path)) for path in files)
    body = zlib.compress(to_json(_KeptRun(report, digests, tuple(others[:_MOST_INPUTS]))).encode())
    if folder := workspace.cache_folder(os.path.dirname(report.script)):
        store_entry(folder, f"run {report.script}", body)
        for path in files:
            store_entry(folder, f"script of {path}", os.fsencode(report.script))


def last_run(workspace: Workspace, path: str) -> RunReport | None:
    """Of the script, or of the last program that ran the file. None once its code or config changes."""
    path = os.path.abspath(path)
    folder = workspace.cache_folder(os.path.dirname(path))
    if folder is None:
        return None
    for script in dict.fromkeys((path, os.fsdecode(load_entry(folder, f"script of {path}") or path))):
        if (body := load_entry(folder, f"run {script}")) is not None:
            report, digests, stamps = from_json(zlib.decompress(body), _KeptRun)
            is_same_code = all(workspace.sources.digest(file) == digest for file, digest in digests)
            if is_same_code and path in dict(digests) and all(stamp(file) == then for file, then in stamps):
                return report
    return None
