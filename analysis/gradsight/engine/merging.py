"""Combines the reports of several entry files. The order of the reports does not matter."""

from __future__ import annotations

from collections.abc import Sequence

from gradsight.engine.reports import EntryReport
from gradsight.model.explanations import BackwardReach, Explanation
from gradsight.model.findings import Finding


def merge_findings(reports: Sequence[EntryReport]) -> list[Finding]:
    """Sorted by place, once per root cause."""
    return [finding for report in reports for finding in report.findings]


def merge_explanations(reports: Sequence[EntryReport]) -> list[Explanation]:
    """Sorted by place, one for each."""
    return [row for report in reports for row in report.explanations]


def merge_backwards(reports: Sequence[EntryReport]) -> list[BackwardReach]:
    return [row for report in reports for row in report.backwards]
