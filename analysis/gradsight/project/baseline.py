"""The findings that a project accepts for now. An entry names code, not a line, so it survives moves."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable

from gradsight.model.findings import Finding
from gradsight.project.errors import UsageError
from gradsight.source.atomic import write_file
from gradsight.source.excerpts import Excerpts

FORMAT = "gradsight-baseline"
VERSION = 1

_FIELDS = ("path", "rule", "code")
_Key = tuple[str, ...]


class Baseline:
    """Raises `UsageError` for a file that is missing or is not a baseline."""

    def __init__(self, path: str, excerpts: Excerpts) -> None:
        self._path = path
        self._excerpts = excerpts
        self._left = _read(path)

    def accepts(self, finding: Finding) -> bool:
        """Uses up an entry, so a further copy of an accepted line is reported."""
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
        {**dict(zip(_FIELDS, key, strict=True)), "count": count} for key, count in sorted(counts.items())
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
            document = json.load(stream)
    except FileNotFoundError as error:
        raise UsageError(f"{path}: no such baseline; `--write-baseline` creates it") from error
    except OSError as error:
        raise UsageError(f"{path}: the baseline cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not a gradsight baseline: {error}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UsageError(f"{path}: not a gradsight baseline")
    if document.get("version") != VERSION:
        version = document.get("version")
        raise UsageError(
            f"{path}: the baseline has version {version}, and this gradsight reads version {VERSION}"
        )
    counts: Counter[_Key] = Counter()
    try:
        for entry in document["findings"]:
            counts[tuple(str(entry[name]) for name in _FIELDS)] += entry["count"]
    except (KeyError, TypeError) as error:
        raise UsageError(f"{path}: each of `findings` needs `path`, `rule`, `code` and `count`") from error
    return counts
