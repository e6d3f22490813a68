"""Combines what several entry files know of the training steps, and of the callers that were not followed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from gradsight.engine.reports import EntryReport, EntryStep
from gradsight.results.coverage import Callee, StepCount
from gradsight.results.explanations import EntryKind
from gradsight.results.findings import Label
from gradsight.results.runs import Program
from gradsight.source.spans import Span


class LostCall(NamedTuple):
    program: EntryReport
    why: Label


class LostCalls:
    """Finds the program that may call a function through code that is not followed."""

    def __init__(self, reports: Sequence[EntryReport]) -> None:
        self._calls: dict[Span | str, list[LostCall]] = {}
        for report in sorted(reports, key=lambda report: report.path):
            for caller in report.callers:
                key = caller.definition or caller.method
                self._calls.setdefault(key, []).append(LostCall(report, caller.why))

    def of(self, callee: Callee | None) -> LostCall | None:
        if callee is None or not callee.definitions:
            return None
        path = callee.definitions[0].path
        keys: list[Span | str] = [*callee.definitions, callee.method]
        calls = (call for key in keys for call in self._calls.get(key, ()))
        return next((call for call in calls if path in call.program.reads), None)


def merge_steps(reports: Sequence[EntryReport]) -> dict[Span, tuple[EntryReport, EntryStep]]:
    """For each place, the entry point that speaks for it: the best kind, and of those one that lost sight."""
    found = [(report, step) for report in reports for step in report.steps]
    found.sort(key=lambda pair: (pair[1].entry, pair[1].followed, pair[0].path), reverse=True)
    return {step.span: (report, step) for report, step in found}


def count_steps(reports: Sequence[EntryReport], paths: Collection[str]) -> StepCount:
    """Of the steps that lie in these files, or that these files run as programs."""
    run = (step for report in reports if report.path in paths for step in report.steps)
    spans = {step.span for step in run if step.entry is not EntryKind.NO_CALLER}
    steps = [step for span, (_, step) in merge_steps(reports).items() if span.path in paths or span in spans]
    return StepCount(len(steps), sum(not step.followed for step in steps))


def training_programs(reports: Sequence[EntryReport]) -> tuple[Program, ...]:
    """Those that take a training step, or may take one through a call that is not followed."""
    calls = LostCalls(reports)
    lost = (calls.of(step.callee) for report in reports for step in report.steps)
    paths = {call.program.path for call in lost if call}
    paths |= {
        report.path for report in reports for step in report.steps if step.entry is not EntryKind.NO_CALLER
    }
    return tuple(
        Program(report.path, report.has_relative_imports, report.parameters)
        for report in reports
        if report.parameters or report.path in paths
    )
