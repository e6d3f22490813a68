"""gradsight's own JSON."""

from __future__ import annotations

import json

from gradsight.results.findings import Finding, Fix
from gradsight_server.cli.formats.report import Report
from gradsight_server.cli.formats.text import rule_counts
from gradsight_server.cli.places import json_label, json_place


def dumped(document: object) -> str:
    """ASCII only, so that no console's encoding can spoil it."""
    return json.dumps(document, indent=2) + "\n"


def finding_row(finding: Finding) -> dict[str, object]:
    return {
        "rule": finding.rule,
        "severity": finding.severity.value,
        "message": finding.message,
        "help": finding.help,
        "evidence": finding.evidence.value,
        **json_place(finding.primary.span),
        "related": [json_label(label) for label in finding.related],
        "notes": list(finding.notes),
        "fixes": [fix_row(fix) for fix in finding.fixes],
    }


def fix_row(fix: Fix) -> dict[str, object]:
    return {
        "title": fix.title,
        "needs_intent": fix.needs_intent,
        "status": "unverified",
        "edits": [{**json_place(edit.span), "text": edit.text} for edit in fix.edits],
    }


def findings(report: Report) -> str:
    rows = [finding_row(finding) for finding in report.findings]
    for row, finding in zip(rows, report.findings, strict=True):
        if verdict := report.verdicts.get(finding):
            row["verification"] = {"status": verdict.status.value, "summary": verdict.summary}
    return dumped(rows)


def statistics(report: Report) -> str:
    return dumped(
        [{"rule": rule, "severity": level, "count": count} for rule, level, count in rule_counts(report)]
    )
