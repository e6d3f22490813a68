"""What a format is given, and what several of them derive from it."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gradsight.model.findings import Finding
from gradsight.probe.verdict import Verdict
from gradsight.source.excerpts import Excerpts
from gradsight.workspace.snapshot import Analysis
from gradsight_server.cli.places import shown_path, shown_place
from gradsight_server.cli.terminal import Style, printable


@dataclass(frozen=True, slots=True)
class Report:
    analysis: Analysis
    excerpts: Excerpts
    style: Style
    verdicts: Mapping[Finding, Verdict] = field(default_factory=dict)  # with `--verify`

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.analysis.findings

    def fingerprinted(self) -> Iterator[tuple[Finding, str]]:
        """A fingerprint is unique in the report, and stays the same when the line moves."""
        seen: Counter[tuple[str, ...]] = Counter()
        for finding in self.findings:
            span = finding.primary.span
            key = finding.rule, repository_path(span.path), self.excerpts.code(span)
            seen[key] += 1
            yield finding, hashlib.sha256(ascii((*key, seen[key])).encode()).hexdigest()[:32]


def repository_path(path: str) -> str:
    """From the checkout's root, where a CI service names that, since the service reads it so."""
    roots = (os.environ.get(name) for name in ("GITHUB_WORKSPACE", "CI_PROJECT_DIR"))
    root = next((root for root in roots if root and path.startswith(os.path.join(root, ""))), None)
    return shown_path(path, root).replace(os.sep, "/")


def with_cell(finding: Finding) -> str:
    """The message, for a format that has no field for a place in a notebook."""
    span = finding.primary.span
    return (f"cell {span.cell}, line {span.line}: " if span.cell else "") + printable(finding.message)


def details(finding: Finding) -> list[str]:
    """All but the message, as plain lines."""
    lines = [f"{shown_place(label.span)}: {label.message}" for label in finding.related]
    lines += [f"note: {text}" for text in finding.notes]
    lines += [f"help: {finding.help}"] if finding.help else []
    return [printable(line) for line in lines]
