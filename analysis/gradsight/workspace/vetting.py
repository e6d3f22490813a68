"""Drops the candidate fixes that the check itself refutes, for those who list fixes without running them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Final

from gradsight.results.findings import Finding, Fix, Severity
from gradsight.source.spans import Edit
from gradsight.workspace.static_check import objection_in

Trial = tuple[str, tuple[Edit, ...]]  # an entry file, and the edits with which it is analysed
Analyser = Callable[[Iterable[Trial]], dict[Trial, Sequence[Finding]]]

_MOST_TRIALS: Final = 8  # for one entry file, since each is an analysis of it


def vetted(findings: Sequence[Finding], analyse: Analyser) -> tuple[Finding, ...]:
    """The fixes of hints, and those beyond the limit, stay as they are."""
    trials: dict[str, list[tuple[Edit, ...]]] = {}
    for finding in findings:
        if finding.entry and finding.fixes and finding.severity is not Severity.HINT:
            trials.setdefault(finding.entry.path, [()]).extend(fix.edits for fix in finding.fixes)
    found = analyse((path, edits) for path, each in trials.items() for edits in each[: 1 + _MOST_TRIALS])

    def stands(finding: Finding, fix: Fix) -> bool:
        path = finding.entry.path if finding.entry else ""
        known, after = found.get((path, ())), found.get((path, fix.edits))
        if (
            known is None
            or after is None
            or not (objection := objection_in(after, known, finding, fix.edits))
        ):
            return True
        return objection.uncovered is not None and not fix.needs_intent  # `fix` mends the two together

    return tuple(one._replace(fixes=tuple(fix for fix in one.fixes if stands(one, fix))) for one in findings)
