"""Markdown in which the user's source stays text: it can make no link, image or HTML."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import accumulate

_QUOTED = re.compile(r"`([^`]+)`")
# Besides Markdown's own marks: what would start a bare link, an entity or a VS Code icon.
_MARKS = re.compile(r"[\\`*_\[\]<>&|~#!$@]|:(?=//)|(?<=www)\.")
_MARKUP = re.compile(
    r"\\(?P<escaped>.)|(?P<fence>`+) ?(?P<code>.+?) ?(?<!`)(?P=fence)(?!`)|\]\([^)]*\)|[*\[]| +$",
    re.MULTILINE,
)
_LONGEST_SOURCE = 60


def code(source: str) -> str:
    """Source on one line, as a code span whose fence is longer than any run of backticks inside."""
    source = " ".join(source.split())
    longest = max((len(run) for run in re.findall("`+", source)), default=0)
    fence, padding = "`" * (longest + 1), " " if longest or not source else ""
    return f"{fence}{padding}{source}{padding}{fence}"


def shortened(source: str) -> str:
    source = " ".join(source.split())
    return source if len(source) <= _LONGEST_SOURCE else source[: _LONGEST_SOURCE - 1] + "…"


def prose(message: str) -> str:
    """A message of the analysis, where backticks quote code and nothing else is markup."""
    parts = _QUOTED.split(" ".join(message.split()).replace("``", "` `"))
    return "".join(code(part) if index % 2 else escaped(part) for index, part in enumerate(parts))


def escaped(text: str) -> str:
    return _MARKS.sub(lambda mark: "\\" + mark.group(), " ".join(text.splitlines()))


def link(label: str, uri: str) -> str:
    return f"[{escaped(label)}]({uri.replace('(', '%28').replace(')', '%29').replace(' ', '%20')})"


def plain(markdown: str) -> str:
    """The text of Markdown that was written with these functions. A link leaves its label."""
    return _MARKUP.sub(lambda found: found["escaped"] or found["code"] or "", markdown)


def notice(message: str) -> str:
    """Plain text for a notification, where VS Code would turn `[x](command:…)` into a link."""
    return message.replace("](", "] (")


def listed(names: Sequence[str], width: int) -> str:
    """As many as fit in about `width` characters, and at least one."""
    fitting = max(1, sum(end <= width for end in accumulate(map(len, names))))
    shown = ", ".join(names[:fitting])
    return shown if len(names) <= fitting else f"{shown} and {len(names) - fitting} more"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
