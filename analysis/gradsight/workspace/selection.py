"""Filters findings by the configuration, suppression comments and the baseline.

Findings with one root cause are merged only after that. A run on fewer files may show a different one of
them, so each is filtered: then a clean run on the project means a clean run on any part of it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradsight.engine.merging import merge_findings
from gradsight.project.baseline import Baseline
from gradsight.project.configuration import Configuration
from gradsight.project.suppression import Suppressions
from gradsight.results.findings import Finding, Severity
from gradsight.source.excerpts import Excerpts
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.workspace.jobs import Result
from gradsight.workspace.step_hints import settled_findings

_Key = tuple[Span, str]


class Selection(NamedTuple):
    findings: tuple[Finding, ...]
    merged_away: tuple[Finding, ...]
    baselined: int


@dataclass(frozen=True, slots=True)
class Selector:
    named: Collection[str]
    configuration: Configuration
    sources: SourceStore
    # The other files whose errors and warnings count too, where a named file's call leads to them.
    follows_calls_to: Callable[[str], bool] = lambda path: False

    def select(self, results: Sequence[Result], complete: bool, apply_baseline: bool) -> Selection:
        """Only a `complete` run can show that a suppression is unused."""
        suppressions = Suppressions(self.sources)

        def wanted(findings: Iterable[Finding]) -> list[Finding]:
            return self._configured(f for f in findings if self._concerns(f) and not suppressions.silence(f))

        found = list(map(wanted, settled_findings([result.report for result in results])))
        about_files = wanted(problem for result in results for problem in result.problems)
        for result in results:
            if complete and not result.problems and result.report.path in self.named:
                about_files += self._configured(suppressions.unused(result.report.path))

        by_place = {_key(finding): finding for findings in (*found, about_files) for finding in findings}
        accepted = self._accepted(by_place) if apply_baseline else set()
        reports = [
            result.report._replace(findings=tuple(f for f in findings if _key(f) not in accepted))
            for result, findings in zip(results, found, strict=True)
        ]
        shown = [*merge_findings(reports), *(f for f in about_files if _key(f) not in accepted)]
        rest = sorted(by_place.keys() - accepted - set(map(_key, shown)))
        return Selection(tuple(sorted(shown, key=_key)), tuple(by_place[key] for key in rest), len(accepted))

    def _concerns(self, finding: Finding) -> bool:
        if any(label.span.path in self.named for label in (finding.primary, *finding.related)):
            return True
        is_called = finding.severity is not Severity.HINT and any(c.path in self.named for c in finding.calls)
        return is_called and self.follows_calls_to(finding.primary.span.path)

    def _configured(self, findings: Iterable[Finding]) -> list[Finding]:
        kept = []
        for finding in findings:
            path = finding.primary.span.path
            settings = self.configuration.for_file(path)
            if settings.reports(finding.rule, path):
                severity = dict(settings.severity).get(finding.rule)
                kept.append(finding if severity is None else finding._replace(severity=severity))
        return kept

    def _accepted(self, by_place: dict[_Key, Finding]) -> set[_Key]:
        excerpts = Excerpts(self.sources)
        paths = {self.configuration.for_file(path).baseline for path in self.named}
        baselines = [Baseline(path, excerpts) for path in sorted(filter(None, paths))]
        return {
            key for key in sorted(by_place) if any(baseline.accepts(by_place[key]) for baseline in baselines)
        }


def _key(finding: Finding) -> _Key:
    return finding.primary.span, finding.rule
