"""SARIF 2.1.0, for code scanning."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import PurePath
from urllib.parse import quote

from gradsight import __version__
from gradsight.results.findings import Finding, Fix, Severity
from gradsight.source.spans import Span
from gradsight.workspace.rules import Rule, known_rules
from gradsight_server.cli.formats.data import dumped
from gradsight_server.cli.formats.report import Report, repository_path, with_cell
from gradsight_server.cli.terminal import printable

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.HINT: "note"}
# Square brackets would make a link of the user's text.
_PLAIN = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]"})
_BRACES = str.maketrans({"{": "{{", "}": "}}"})  # single ones mark placeholders (section 3.11.5)


def sarif(report: Report) -> str:
    rules = known_rules()
    names = list(rules)
    failures = [
        {"level": "error", "message": _message(f"{repository_path(failure.path)}: {failure.message}")}
        for failure in report.analysis.failures
    ]
    run = {
        "tool": {
            "driver": {"name": "gradsight", "version": __version__, "rules": [*map(_rule, rules.values())]}
        },
        "columnKind": "unicodeCodePoints",
        "invocations": [{"executionSuccessful": not failures, "toolExecutionNotifications": failures}],
        "results": [
            _result(finding, names.index(finding.rule), fingerprints, report)
            for finding, fingerprints in _with_fingerprints(report)
        ],
    }
    return dumped({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(rule: Rule) -> dict[str, object]:
    doc = rule.doc.translate(_BRACES)
    summary = doc.partition("\n")[0]
    return {
        "id": rule.name,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": summary},
        "help": {"text": doc, "markdown": doc},
        "defaultConfiguration": {"level": _LEVELS[rule.severity]},
        "properties": {"tags": [rule.family]},
    }


def _with_fingerprints(report: Report) -> Iterator[tuple[Finding, dict[str, str]]]:
    """GitHub reads only `primaryLocationLineHash`, which its uploader derives from the line if it is missing.

    That would merge two findings of a rule on one line, and in a notebook it would change with the outputs.
    """
    taken = set()
    for finding, fingerprint in report.fingerprinted():
        span = finding.primary.span
        fingerprints = {"gradsight/v1": fingerprint}
        if span.cell or (finding.rule, span.path, span.line) in taken:
            fingerprints["primaryLocationLineHash"] = f"{fingerprint[:16]}:1"
        taken.add((finding.rule, span.path, span.line))
        yield finding, fingerprints


def _result(
    finding: Finding, rule_index: int, fingerprints: dict[str, str], report: Report
) -> dict[str, object]:
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": _LEVELS[finding.severity],
        "message": _message(with_cell(finding) + (f". Help: {finding.help}" if finding.help else "")),
        "locations": [_location(finding.primary.span, report)],
        "relatedLocations": [
            {"id": number, **_location(label.span, report), "message": _message(label.message)}
            for number, label in enumerate(finding.related, 1)
        ],
        "partialFingerprints": fingerprints,
        # SARIF has no way to edit a notebook's cell.
        "fixes": [_fix(fix, report) for fix in finding.fixes if not any(e.span.cell for e in fix.edits)],
    }


def _fix(fix: Fix, report: Report) -> dict[str, object]:
    replacements: dict[str, list[object]] = {}
    for edit in sorted(fix.edits, key=lambda edit: edit.span):
        replacements.setdefault(edit.span.path, []).append(
            {"deletedRegion": _region(edit.span), "insertedContent": {"text": report.excerpts.inserted(edit)}}
        )
    return {
        "description": _message(f"{fix.title} (unverified{', your choice' * fix.needs_intent})"),
        "artifactChanges": [
            {"artifactLocation": {"uri": _uri(path)}, "replacements": own}
            for path, own in replacements.items()
        ],
        "properties": {"status": "unverified", "needsIntent": fix.needs_intent},
    }


def _message(text: str) -> dict[str, str]:
    text = printable(text).translate(_BRACES)
    return {"text": text.translate(_PLAIN) if "](" in text else text}


def _uri(path: str) -> str:
    path = repository_path(path)
    return PurePath(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(path))


def _region(span: Span) -> dict[str, int]:
    return {
        "startLine": span.line,
        "startColumn": span.column,
        "endLine": span.end_line,
        "endColumn": span.end_column,
    }


def _location(span: Span, report: Report) -> dict[str, object]:
    uri, region = _uri(span.path), _region(span)
    if span.cell:  # a cell's lines are not the file's
        first, last = report.lines_of(span)
        return {
            "physicalLocation": {
                "artifactLocation": {"uri": uri},
                "region": {"startLine": first, "endLine": last},
            },
            "properties": {"cell": span.cell, "region": region},
        }
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
