"""Judges an edit by what the check says afterwards. It runs no user code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradsight.probe.positions import shift
from gradsight.results.findings import Evidence, Finding, Severity
from gradsight.source.content import CONFIG_SUFFIXES
from gradsight.source.editing import edited_files
from gradsight.source.errors import EditRefused
from gradsight.source.spans import Edit
from gradsight.source.store import SourceStore

Check = Callable[[SourceStore], Sequence[Finding]]


class Objection(NamedTuple):
    """Why an edit cannot be right as it is."""

    text: str
    uncovered: Finding | None = None  # another fault that the check then finds, and has a fix for


class StaticCheck:
    """For the candidate fixes of one finding. `check` gives the findings over a version of the sources."""

    def __init__(self, finding: Finding, sources: SourceStore, check: Check) -> None:
        self._finding, self._sources, self._check = finding, sources, check
        self._known = list(check(sources))
        self.others = [other for other in self._known if _key(other) != _key(finding)]

    def objection(self, edits: Sequence[Edit]) -> Objection | None:
        try:
            edited = self._sources.overlaid(edited_files(self._sources, edits))
        except EditRefused as error:
            return Objection(str(error))
        for path in {edit.span.path for edit in edits if not edit.span.path.endswith(CONFIG_SUFFIXES)}:
            if len(edited.read(path).syntax_errors) > len(self._sources.read(path).syntax_errors):
                return Objection("the edited file does not parse")
        return objection_in(self._check(edited), self._known, self._finding, edits)


def objection_in(
    found: Sequence[Finding], known: Sequence[Finding], fixed: Finding, edits: Sequence[Edit]
) -> Objection | None:
    """`found` are the findings with the edits, and `known` those without."""
    old = Counter(finding.rule for finding in known)
    new = Counter(finding.rule for finding in found)
    moved = [_moved(finding, edits) for finding in known]
    keys = set(map(_key, moved))
    for finding in found:
        is_new = new[finding.rule] > old[finding.rule] and _key(finding) not in keys
        if is_new and finding.severity is not Severity.HINT:
            return Objection(f"the check then reports {finding.rule}: {finding.message}", _fixable([finding]))
    if fixed.evidence is not Evidence.OBSERVED and 0 < old[fixed.rule] <= new[fixed.rule]:
        causes = {_cause(finding) for finding in moved}
        others = [one for one in found if one.rule == fixed.rule and _cause(one) not in causes]
        return Objection("the check still reports it", _fixable(others))
    return None


def _fixable(findings: Sequence[Finding]) -> Finding | None:
    return next((one for one in findings if any(not fix.needs_intent for fix in one.fixes)), None)


def _moved(finding: Finding, edits: Sequence[Edit]) -> Finding:
    primary, *related = (
        one._replace(span=shift(one.span, edits)) for one in (finding.primary, *finding.related)
    )
    return finding._replace(primary=primary, related=tuple(related))


def _cause(finding: Finding) -> tuple[object, ...]:
    return finding.rule, *(label.span for label in (finding.primary, *finding.related[:1]))


def _key(finding: Finding) -> tuple[object, ...]:
    return finding.rule, finding.primary.span, finding.message
