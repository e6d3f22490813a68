"""The formats that GitHub Actions, GitLab and test dashboards read."""

from __future__ import annotations

from gradsight.results.findings import Finding, Severity
from gradsight_server.cli.formats.data import dumped
from gradsight_server.cli.formats.report import Report, details, repository_path, with_cell
from gradsight_server.cli.places import shown_path, shown_place
from gradsight_server.cli.terminal import printable

_GITHUB_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.HINT: "notice"}
_GITLAB_LEVELS = {Severity.ERROR: "critical", Severity.WARNING: "major", Severity.HINT: "info"}
_COMMAND_DATA = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_COMMAND_PROPERTY = {**_COMMAND_DATA, **str.maketrans({":": "%3A", ",": "%2C"})}


def github(report: Report) -> str:
    return "".join(_workflow_command(finding, report) for finding in report.findings)


def _workflow_command(finding: Finding, report: Report) -> str:
    span = finding.primary.span
    first, last = report.lines_of(span)
    properties: dict[str, object] = {
        "title": f"gradsight ({finding.rule})",
        "file": repository_path(span.path),
        "line": first,
        "endLine": last,
    }
    # GitHub takes columns only within one line, and a cell's columns are not the file's.
    if first == last and not span.cell:
        properties |= {"col": span.column, "endColumn": span.end_column}
    head = ",".join(
        f"{key}={printable(str(value).translate(_COMMAND_PROPERTY))}" for key, value in properties.items()
    )
    body = "\n".join([f"{shown_place(span)}: {printable(finding.message)}", *details(finding)])
    return f"::{_GITHUB_LEVELS[finding.severity]} {head}::{body.translate(_COMMAND_DATA)}\n"


def gitlab(report: Report) -> str:
    rows = []
    for finding, fingerprint in report.fingerprinted():
        span = finding.primary.span
        first, last = report.lines_of(span)
        rows.append(
            {
                "check_name": finding.rule,
                "description": with_cell(finding),
                "severity": _GITLAB_LEVELS[finding.severity],
                "fingerprint": fingerprint,
                "location": {"path": repository_path(span.path), "lines": {"begin": first, "end": last}},
            }
        )
    return dumped(rows)


def junit(report: Report) -> str:
    """A suite for each file. A hint is a skipped case, since it fails nothing."""
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    root = Element("testsuites", name="gradsight")
    paths = {*report.analysis.files, *(finding.primary.span.path for finding in report.findings)}
    paths.update(failure.path for failure in report.analysis.failures)
    suites = {path: SubElement(root, "testsuite", name=printable(shown_path(path))) for path in sorted(paths)}

    def add_case(path: str, name: str) -> Element:
        return SubElement(suites[path], "testcase", name=name, classname=suites[path].attrib["name"])

    for finding in report.findings:
        place, message = shown_place(finding.primary.span), printable(finding.message)
        case = add_case(finding.primary.span.path, f"{finding.rule} at {place}")
        outcome = SubElement(
            case, "skipped" if finding.severity is Severity.HINT else "failure", message=message
        )
        outcome.text = "\n".join([f"{place}: {finding.severity.value}: {message}", *details(finding)])
    for failure in report.analysis.failures:
        SubElement(add_case(failure.path, "gradsight"), "error", message=printable(failure.message))
    for path, suite in suites.items():
        if not len(suite):
            add_case(path, "gradsight")
    for parent in (root, *suites.values()):
        for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            parent.set(name, str(len(list(parent.iter(tag)))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="us-ascii").decode()}\n'
