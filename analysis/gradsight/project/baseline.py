"""The findings that a project accepts for now. An entry names code, not a line, so it survives moves."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable

from gradsight.project.errors import UsageError
from gradsight.results.findings import Finding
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
    entries = document.get("findings")
    if not isinstance(entries, list):
        raise UsageError(f"{path}: `findings` must be a list")
    counts: Counter[_Key] = Counter()
    for number, entry in enumerate(entries, 1):
        fields = entry if isinstance(entry, dict) else {}
        for name, kind in (*((name, str) for name in _FIELDS), ("count", int)):
            if type(fields.get(name)) is not kind:
                wanted = "text" if kind is str else "a whole number"
                found = json.dumps(fields[name]) if name in fields else "missing"
                raise UsageError(f"{path}: `{name}` of finding {number} must be {wanted}, and is {found}")
        counts[tuple(fields[name] for name in _FIELDS)] += fields["count"]
    return counts
