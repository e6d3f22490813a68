"""Compiles one line of a `.gitignore`.

pathspec does not do: its patterns also match all below a match, so `!*/` takes back every file in a folder.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

_TOKEN = re.compile(
    rb"\[(?P<not>[!^]|(?![!^]))(?P<set>(?:\]|(?!\]))(?:\[:[^\]]*:\]|\\.|(?!\[:[^\]]*:\])[^\]\\])*)\]|\\?.",
    re.DOTALL,
)
_MEMBER = re.compile(rb"\[:([^\]]*):\]|(\\.|.)(?:-(\\.|.))?", re.DOTALL)
_CLASSES = {
    b"alnum": rb"0-9A-Za-z",
    b"alpha": rb"A-Za-z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9A-Fa-f",
}
_STAR = b"*"


class Glob(NamedTuple):
    regex: re.Pattern[bytes]  # for the whole of a name, or of a path, with `/` after each part
    negated: bool
    folders_only: bool
    anchored: bool  # it matches the path, not only its last part


def compile_glob(line: str) -> Glob | None:
    """None for a comment or a blank line. Raises `ValueError` for a line that can match nothing."""
    text = line.encode(errors="surrogateescape")  # git compares bytes
    stripped = text.rstrip(b" ")
    escapes_space = (len(stripped) - len(stripped.rstrip(b"\\"))) % 2
    text = text[: len(stripped) + escapes_space]
    if not text or text.startswith(b"#"):
        return None
    body = text.removeprefix(b"!").removesuffix(b"/")
    if not text.removeprefix(b"!"):
        raise ValueError("an empty pattern")
    parts: list[list[bytes]] = [[]]
    for token in _TOKEN.finditer(body.removeprefix(b"/")):
        if token[0] in (b"/", b"\\/"):
            parts.append([])
        else:
            parts[-1].append(_translated(token))
    regex = re.compile(_path_regex(parts))
    return Glob(regex, text.startswith(b"!"), text.endswith(b"/"), b"/" in body)


def _translated(token: re.Match[bytes]) -> bytes:
    if token["set"] is not None:
        members = b"".join(map(_member, _MEMBER.finditer(token["set"])))
        return b"(?!/)[%s%s]" % (b"^" if token["not"] else b"", members)
    if token[0] in (b"[", b"\\"):
        raise ValueError("an open bracket, or a backslash at the end")
    return {b"*": _STAR, b"?": b"[^/]"}.get(token[0]) or re.escape(token[0][-1:])


def _member(match: re.Match[bytes]) -> bytes:
    name, first, last = match.groups()
    if name is None:
        return rb"\x%02x-\x%02x" % (first[-1], max(first[-1], (last or first)[-1]))
    if name not in _CLASSES:
        raise ValueError("an unknown character class")
    return _CLASSES[name]


def _path_regex(parts: list[list[bytes]]) -> bytes:
    groups = count()
    pieces = [
        _STAR if len(part) > 1 and set(part) == {_STAR} else _joined([*part, b"/"], b"[^/]", groups)
        for part in parts
    ]
    if pieces[-1] == _STAR:  # `data/**` matches what is inside, not `data` itself
        pieces.append(b"[^/]+/")
    return _joined(pieces, b"(?:[^/]+/)", groups)


def _joined(pieces: list[bytes], repeated: bytes, groups: Iterator[int]) -> bytes:
    """Each star but the last takes the shortest match and never retries, so many stars stay fast."""
    runs = [b""]
    for piece in pieces:
        if piece == _STAR:
            runs.append(b"")
        else:
            runs[-1] += piece
    regex, *later = runs
    for run in later[:-1]:
        group = next(groups)
        regex += b"(?=(?P<g%d>%s*?%s))(?P=g%d)" % (group, repeated, run, group)
    return regex + b"%s*%s" % (repeated, later[-1]) if later else regex
