"""The formats for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from gradsight.results.coverage import is_step_hint
from gradsight.results.findings import Finding, Severity
from gradsight.workspace.snapshot import Analysis
from gradsight_server.cli.formats.report import Report
from gradsight_server.cli.frames import frame, headline
from gradsight_server.cli.places import shown_place
from gradsight_server.cli.terminal import counted, printable


def full(report: Report) -> str:
    frames = (frame(finding, report.excerpts, report.style) + "\n" for finding in report.findings)
    return "".join(frames) + summary(report.analysis) + "\n"


def concise(report: Report) -> str:
    lines = []
    for finding in report.findings:
        verdict = report.verdicts.get(finding)
        tail = f" ({printable(verdict.summary)})" if verdict else ""
        lines.append(f"{shown_place(finding.primary.span)}: {headline(finding, report.style)}{tail}\n")
    return "".join(lines) + summary(report.analysis) + "\n"


def rule_counts(report: Report) -> list[tuple[str, str, int]]:
    """Rule, severity and count, the most frequent first."""
    counts = Counter((finding.rule, finding.severity.value) for finding in report.findings)
    return sorted(((*key, count) for key, count in counts.items()), key=lambda row: (-row[2], row))


def statistics(report: Report) -> str:
    rows = (
        f"{count:>5}  {report.style(f'{level:7}', level)}  {rule}\n"
        for rule, level, count in rule_counts(report)
    )
    return "".join(rows) + summary(report.analysis) + "\n"


def tally(findings: Iterable[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings if not is_step_hint(finding))
    return (
        ", ".join(counted(counts[level], level.value) for level in Severity if counts[level]) or "no findings"
    )


def summary(analysis: Analysis) -> str:
    text = f"Checked {counted(len(analysis.files), 'file')}: {tally(analysis.findings)}."
    total, unfollowed = analysis.steps
    if unfollowed:
        text += f" {unfollowed} of {counted(total, 'training step')} could not be followed."
    if analysis.baselined:
        text += f" The baseline hides {analysis.baselined}."
    if analysis.failures:
        text += f" gradsight failed on {counted(len(analysis.failures), 'file')}."
    return text
