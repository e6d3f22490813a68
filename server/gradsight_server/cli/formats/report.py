"""What a format is given, and what several of them derive from it."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gradsight.results.findings import Finding
from gradsight.source.spans import Span
from gradsight.workspace.files import Excerpts, notebook_lines
from gradsight.workspace.snapshot import Analysis
from gradsight.workspace.verdicts import Verdict
from gradsight_server.cli.places import shown_path, shown_place
from gradsight_server.cli.terminal import Style, printable


@dataclass(frozen=True, slots=True)
class Report:
    analysis: Analysis
    excerpts: Excerpts
    style: Style
    verdicts: Mapping[Finding, Verdict] = field(default_factory=dict)  # with `--verify`
    _notebooks: dict[str, list[list[int]]] = field(default_factory=dict, init=False)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.analysis.findings

    def lines_of(self, span: Span) -> tuple[int, int]:
        """The first and last line as a service counts them: in a notebook, those of its JSON."""
        if not span.cell:
            return span.line, span.end_line
        if span.path not in self._notebooks:
            self._notebooks[span.path] = notebook_lines(span.path)
        cells = self._notebooks[span.path]
        rows = (cells[span.cell - 1] if span.cell <= len(cells) else []) or [1]
        return rows[min(span.line, len(rows)) - 1], rows[min(span.end_line, len(rows)) - 1]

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
