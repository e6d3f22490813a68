"""From all that the analysis found to what the user asked to hear."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from gradsight.model.findings import Finding
from gradsight.project.baseline import Baseline
from gradsight.project.configuration import Configuration
from gradsight.project.suppression import Suppressions
from gradsight.source.excerpts import Excerpts
from gradsight.source.store import SourceStore


def select_findings(
    found: Iterable[Finding],
    named: Collection[str],
    fully_checked: Iterable[str],
    configuration: Configuration,
    sources: SourceStore,
) -> list[Finding]:
    """Sorted. Only a fully checked file can show that a suppression is unused."""
    suppressions = Suppressions(sources)
    findings = [
        finding
        for finding in found
        if any(label.span.path in named for label in (finding.primary, *finding.related))
        and not suppressions.silence(finding)
    ]
    findings += [hint for path in fully_checked for hint in suppressions.unused(path)]
    findings.sort(key=lambda finding: (finding.primary.span, finding.rule, finding.message))
    return list(_configured(findings, configuration))


def _configured(findings: list[Finding], configuration: Configuration) -> Iterator[Finding]:
    for finding in findings:
        path = finding.primary.span.path
        settings = configuration.for_file(path)
        if settings.reports(finding.rule, path):
            severity = dict(settings.severity).get(finding.rule)
            yield finding if severity is None else replace(finding, severity=severity)


def outside_baselines(
    findings: list[Finding], named: Iterable[str], configuration: Configuration, sources: SourceStore
) -> list[Finding]:
    excerpts = Excerpts(sources)
    paths = {configuration.for_file(path).baseline for path in named}
    baselines = [Baseline(path, excerpts) for path in sorted(filter(None, paths))]
    return [finding for finding in findings if not any(baseline.accepts(finding) for baseline in baselines)]
