"""Every rule, by name."""

from __future__ import annotations

from dataclasses import dataclass

from gradsight.model.findings import Severity


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    severity: Severity  # the highest that it reports
    family: str
    doc: str  # Markdown; the first line is the summary


def all_rules() -> dict[str, Rule]:
    return {}
