"""The text about a recorded run."""

from __future__ import annotations

from gradsight.results.findings import Evidence, Finding
from gradsight.workspace.runs import RunReport
from gradsight_server.cli.formats import parameters
from gradsight_server.cli.formats.report import Report
from gradsight_server.cli.formats.text import tally
from gradsight_server.cli.frames import frame, headline
from gradsight_server.cli.places import shown_place
from gradsight_server.cli.terminal import counted, printable


def run_summary(report: RunReport) -> str:
    found = tally(report.analysis.findings)
    where, is_capped = report.conditions.description, report.conditions.is_capped
    if report.steps:
        done = counted(report.steps, "step")
    else:
        done = f"{counted(report.backwards, 'backward call')} and no step"
    text = f"Recorded {done} on {where}{', with loops cut short' * is_capped}: {found}."
    if not report.backwards and not report.has_shown_a_fault:
        text = f"The program ran no backward on {where}, so no training was judged: {found}."
    if report.analysis.baselined:
        text += f" The baseline hides {report.analysis.baselined}."
    return text


def _marked(finding: Finding) -> Finding:
    if finding.evidence is not Evidence.INFERRED:
        return finding
    return finding._replace(notes=(*finding.notes, "inferred from the source; the run did not show it"))


def run_text(report: RunReport, shown: Report, is_concise: bool = False) -> str:
    style = shown.style
    if is_concise:
        parts = [f"{shown_place(found.primary.span)}: {headline(found, style)}\n" for found in shown.findings]
    else:
        parts = [frame(_marked(found), shown.excerpts, style) + "\n" for found in shown.findings]
    parts.append(run_summary(report) + "\n")
    if substitutions := report.conditions.substitutions:
        parts.append(printable(f"Unlike a real run: {'; '.join(substitutions)}.") + "\n")
    if report.unseen:
        parts.append(f"Not recorded in detail: {'; '.join(report.unseen)}.\n")
    if report.parameters:
        parts.append("\n" + parameters.as_text(report.parameters, style))
    return "".join(parts)
