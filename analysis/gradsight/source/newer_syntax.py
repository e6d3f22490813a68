"""Recognises syntax that is newer than the running Python, which can only call it invalid."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from gradsight.source.lexing import logical_lines

# Each is searched for in a statement that does not parse.
_FORMS = (
    (11, "`except*`", r"^\s*except\s*\*"),
    (11, "`*` in a subscript", r"[\w)\]]\[(?:[^\[\]()]*,)?\s*\*\w"),
    (11, "`*` in an annotation", r"\*\w+\s*:\s*\*\w"),
    (12, "a list of type parameters", r"^\s*(?:async\s+)?(?:def|class)\s+\w+\s*\["),
    (12, "a `type` statement", r"^\s*type\s+\w+\s*[\[=]"),
    (
        12,
        "a quote, backslash, comment or line break inside an f-string's braces",
        r"""(?i:\b(?:f|rf|fr))(\"\"\"|'''|["'])(?:(?!\1).)*?\{(?:(?!\1)[^{}])*(?:\1|[\\#]|\n)""",
    ),
    (
        13,
        "a default for a type parameter",
        r"^\s*(?:(?:async\s+)?def|class|type)\s+\w+\s*\[(?:[^\[\]()=]|\[[^\[\]]*\])*=",
    ),
    (14, "a template string", r"""(?<![\w'"\\%{])(?i:t|rt|tr)["']"""),
    (14, "`except` with several types and no brackets", r"^\s*except\*?\s+[\w.]+(?:\s*,\s*[\w.]+)+\s*:"),
    (15, "a lazy import", r"^\s*lazy\s+(?:import|from)\s"),
    (15, "unpacking in a comprehension", r"[\[({]\s*\*\*?[\w.]+\s+for\s"),
)
_LONGEST = 2000  # characters of a statement that are searched


def newer_syntax_note(lines: Sequence[str], row: int) -> str:
    """A suffix for a syntax error's message that names the newer feature in that row; may be empty."""
    first = next((line.first for line in logical_lines(lines) if line.last >= row), row)
    statement = "\n".join([*lines[min(first, row) : row + 1], ""])[-_LONGEST:]
    major, minor = sys.version_info[:2]
    for since, form, pattern in reversed(_FORMS):
        if (major, minor) < (3, since) and re.search(pattern, statement, re.DOTALL):
            cause = f"{form} needs Python 3.{since}, and gradsight runs on {major}.{minor}"
            return f" (newer syntax may be the cause: {cause})"
    return ""
