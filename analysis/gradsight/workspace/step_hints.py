"""Settles the hints on training steps, which depend on all the entry files and on the working folder."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence

from gradsight.engine.coverage import LostCalls, merge_steps
from gradsight.engine.reports import EntryReport
from gradsight.results.coverage import is_step_hint, run_advice
from gradsight.results.explanations import EntryKind
from gradsight.results.findings import Finding


def _command_words(program: EntryReport) -> list[str]:
    """What follows `gradsight run`."""
    folder = os.path.join(os.getcwd(), "")
    path = program.path.removeprefix(folder)
    if program.has_relative_imports and path != program.path:
        return ["-m", os.path.splitext(path)[0].replace(os.sep, ".")]
    return [os.path.join(os.curdir, path) if path.startswith("-") else path]


def settled_findings(reports: Sequence[EntryReport]) -> Iterator[list[Finding]]:
    """The findings of each report. A step keeps one hint, or none if a better entry point followed it."""
    steps, lost_calls = merge_steps(reports), LostCalls(reports)

    def settled(report: EntryReport, hint: Finding) -> Finding | None:
        speaker, step = steps[hint.primary.span]
        if step.followed or speaker is not report:
            return None
        if step.entry is EntryKind.NO_CALLER:
            if (call := lost_calls.of(step.callee)) is None:
                return hint
            report, hint = call.program, hint._replace(related=(call.why, *hint.related))
        return hint._replace(help=run_advice(shlex.join(_command_words(report))))

    for report in reports:
        findings = (settled(report, found) if is_step_hint(found) else found for found in report.findings)
        yield [finding for finding in findings if finding is not None]
