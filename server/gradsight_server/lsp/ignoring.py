"""The edit behind "ignore here"."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gradsight.project.file_rules import UNCHECKED_CELL
from gradsight.source.lexing import Lexer
from gradsight.source.spans import Edit, Span

_RULE_LIST = re.compile(r"#\s*gradsight:\s*ignore\s*\[([^\]#]*?)[\s,]*\]")


def ignoring_edit(rule: str, span: Span, lines: Sequence[str]) -> Edit | None:
    """Adds the rule to the span's first or last line; `None` if neither can take a comment."""
    if rule == UNCHECKED_CELL.name:  # its line is a magic or not Python, where a comment would do harm
        return None
    lexer = Lexer()
    for number, line in enumerate(lines[: span.end_line], 1):
        comment = lexer.feed(line)
        if number not in (span.line, span.end_line) or lexer.quote or lexer.joined:
            continue
        if listed := _RULE_LIST.search(line, comment):
            start = end = listed.end(1)
            text = f", {rule}" if listed[1].strip() else rule
        else:
            start, end = len(line.rstrip()), len(line)
            text = f"  # gradsight: ignore[{rule}]"
        return Edit(Span(span.path, span.cell, number, start + 1, number, end + 1), text)
    return None
