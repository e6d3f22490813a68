"""The findings that a project accepts for now. An entry names code, not a line, so it survives moves."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable
from typing import TypedDict

from gradsight.project.errors import UsageError
from gradsight.results.findings import Finding
from gradsight.source.atomic import write_file
from gradsight.source.excerpts import Excerpts

FORMAT = "gradsight-baseline"
VERSION = 1

_Key = tuple[str, str, str]  # path, rule and code


class _Entry(TypedDict):
    path: str  # relative to the baseline, with `/`
    rule: str
    code: str
    count: int


class Baseline:
    """Raises `UsageError` for a file that is missing or is not a baseline."""

    def __init__(self, path: str, excerpts: Excerpts) -> None:
        self._path = path
        self._excerpts = excerpts
        self._left = _read(path)

    def accepts(self, finding: Finding) -> bool:
        """Whether the finding is listed. Each entry counts once, so a new copy of the line is reported."""
        key = _key(finding, self._path, self._excerpts)
        self._left[key] -= 1
        return self._left[key] >= 0


def write_baseline(
    path: str, findings: Iterable[Finding], checked: Collection[str], excerpts: Excerpts
) -> None:
    """Entries for files that still exist but were not checked this time are kept."""
    counts = Counter(_key(finding, path, excerpts) for finding in findings)
    if os.path.exists(path) and os.path.getsize(path):
        for key, count in _read(path).items():
            file = os.path.normpath(os.path.join(os.path.dirname(path), key[0]))
            if file not in checked and os.path.exists(file):
                counts[key] = max(count, counts[key])
    entries = [
        _Entry(path=file, rule=rule, code=code, count=count)
        for (file, rule, code), count in sorted(counts.items())
    ]
    text = json.dumps({"format": FORMAT, "version": VERSION, "findings": entries}, indent=2)
    try:
        write_file(path, f"{text}\n".encode())
    except OSError as error:
        raise UsageError(f"{path}: the baseline cannot be written: {error.strerror}") from error


def _key(finding: Finding, baseline: str, excerpts: Excerpts) -> _Key:
    span = finding.primary.span
    try:
        path = os.path.relpath(span.path, os.path.dirname(baseline))
    except ValueError:  # on another drive
        path = span.path
    return path.replace(os.sep, "/"), finding.rule, excerpts.code(span)


def _read(path: str) -> Counter[_Key]:
    try:
        with open(path, "rb") as stream:
            data = stream.read()
        document = json.loads(data)
    except FileNotFoundError as error:
        raise UsageError(f"{path}: no such baseline; `--write-baseline` creates it") from error
    except OSError as error:
        raise UsageError(f"{path}: the baseline cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        cause = f"not valid JSON: {error}" if data else "it is empty; `--write-baseline` fills it"
        cause = "it has merge conflict markers" if b"\n<<<<<<< " in data else cause
        raise UsageError(f"{path}: not a gradsight baseline: {cause}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UsageError(f"{path}: not a gradsight baseline")
    if document.get("version") != VERSION:
        version = json.dumps(document.get("version"))
        raise UsageError(
            f"{path}: the baseline has version {version}, and this gradsight reads version {VERSION}"
        )
    counts: Counter[_Key] = Counter()
    for entry in _entries(document.get("findings"), path):
        counts[entry["path"], entry["rule"], entry["code"]] += entry["count"]
    return counts


def _entries(findings: object, path: str) -> list[_Entry]:
    from gradsight.project.validation import MISSING, Mismatch, validate  # cattrs is slow to import

    try:
        return validate(findings, list[_Entry], closed=False)
    except Mismatch as error:
        found = "missing" if error.found is MISSING else json.dumps(error.found)
        match error.keys:
            case (int(index), name):
                wanted = "text" if error.expected is str else "a whole number"
                problem = f"`{name}` of finding {index + 1} must be {wanted}, and is {found}"
            case (int(index),):
                problem = f"finding {index + 1} must be an object, and is {found}"
            case _:
                problem = "`findings` must be a list"
        raise UsageError(f"{path}: {problem}") from None
