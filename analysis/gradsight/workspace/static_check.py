"""Judges an edit by what the check says afterwards. It runs no user code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from gradsight.probe.positions import shift
from gradsight.results.findings import Evidence, Finding, Severity
from gradsight.source.content import CONFIG_SUFFIXES
from gradsight.source.editing import edited_files
from gradsight.source.errors import EditRefused
from gradsight.source.spans import Edit
from gradsight.source.store import SourceStore

Check = Callable[[SourceStore], Sequence[Finding]]


class StaticCheck:
    """For the candidate fixes of one finding. `check` gives the findings over a version of the sources."""

    def __init__(self, finding: Finding, sources: SourceStore, check: Check) -> None:
        self._finding, self._sources, self._check = finding, sources, check
        self._known = list(check(sources))
        self.others = [other for other in self._known if _key(other) != _key(finding)]

    def objection(self, edits: Sequence[Edit]) -> str:
        """Why the edit cannot be right; empty if nothing speaks against it."""
        try:
            edited = self._sources.overlaid(edited_files(self._sources, edits))
        except EditRefused as error:
            return str(error)
        for path in {edit.span.path for edit in edits if not edit.span.path.endswith(CONFIG_SUFFIXES)}:
            if len(edited.read(path).syntax_errors) > len(self._sources.read(path).syntax_errors):
                return "the edited file does not parse"
        found = self._check(edited)
        old = Counter(finding.rule for finding in self._known)
        new = Counter(finding.rule for finding in found)
        moved = {_key(_moved(finding, edits)) for finding in self._known}
        for finding in found:
            is_new = new[finding.rule] > old[finding.rule] and _key(finding) not in moved
            if is_new and finding.severity is not Severity.HINT:
                return f"the check then reports {finding.rule}: {finding.message}"
        is_inferred = self._finding.evidence is not Evidence.OBSERVED
        if is_inferred and 0 < old[self._finding.rule] <= new[self._finding.rule]:
            return "the check still reports it"
        return ""


def _moved(finding: Finding, edits: Sequence[Edit]) -> Finding:
    return finding._replace(primary=finding.primary._replace(span=shift(finding.primary.span, edits)))


def _key(finding: Finding) -> tuple[object, ...]:
    return finding.rule, finding.primary.span, finding.message
