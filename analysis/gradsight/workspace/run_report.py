"""The report on a recorded run."""

from __future__ import annotations

from typing import NamedTuple

from gradsight.results.findings import Evidence, Severity
from gradsight.results.runs import Conditions, ParameterRow
from gradsight.source.spans import Span
from gradsight.workspace.snapshot import Analysis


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
