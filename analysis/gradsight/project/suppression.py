"""`# gradsight: ignore[rule]` and `# gradsight: ignore-file[rule]` comments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gradsight.project.errors import suggestion
from gradsight.project.file_rules import UNCHECKED_CELL, UNUSED_SUPPRESSION, known_rules
from gradsight.results.findings import Finding, Label
from gradsight.source.content import Content
from gradsight.source.errors import UnreadableSource
from gradsight.source.file import code_cells
from gradsight.source.lexing import Lexer
from gradsight.source.spans import Edit, Span
from gradsight.source.store import SourceStore

_DIRECTIVE = re.compile(r"#\s*gradsight:\s*ignore(?P<file>-file)?(?![\w-])(?:\s*\[(?P<rules>[^\]#]*)\]?)?")
_RULE_LIST = re.compile(r"#\s*gradsight:\s*ignore\s*\[([^\]#]*?)[\s,]*\]")


@dataclass(slots=True)
class _Comment:
    span: Span
    whole_file: bool
    rules: tuple[str, ...] | None  # None: every rule
    used_for: set[str] = field(default_factory=set)

    def covers(self, rule: str, span: Span) -> bool:
        if self.rules is not None and rule not in self.rules:
            return False
        return self.whole_file or (
            span.cell == self.span.cell and self.span.line in (span.line, span.end_line)
        )


class Suppressions:
    """Applies the suppression comments, and remembers which of them silenced something."""

    def __init__(self, sources: SourceStore) -> None:
        self._sources = sources
        self._comments: dict[str, list[_Comment]] = {}

    def silence(self, finding: Finding) -> bool:
        """Whether a comment at the finding or at its cause silences it."""
        silenced = False
        for label in (finding.primary, *finding.related):
            for comment in self._comments_in(label.span.path):
                if comment.covers(finding.rule, label.span):
                    comment.used_for.add(finding.rule)
                    silenced = True
        return silenced

    def unused(self, path: str) -> Iterator[Finding]:
        """Findings for the file's unused comments. Call it after `silence` has seen every finding."""
        rule = UNUSED_SUPPRESSION
        comments = self._comments_in(path)
        waivers = [comment for comment in comments if rule.name in (comment.rules or ())]
        for comment in comments:
            if not any(waiver.covers(rule.name, comment.span) for waiver in waivers):
                for message, advice in _complaints(comment):
                    yield Finding(rule.name, rule.severity, message, Label(comment.span, ""), advice)

    def _comments_in(self, path: str) -> list[_Comment]:
        if path not in self._comments:
            try:
                self._comments[path] = list(_find_comments(path, self._sources.content(path)))
            except UnreadableSource:
                self._comments[path] = []
        return self._comments[path]


def suppression_edit(rule: str, span: Span, lines: Sequence[str]) -> Edit | None:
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


def _complaints(comment: _Comment) -> Iterator[tuple[str, str]]:
    if not comment.rules and not comment.used_for:
        yield "this comment silences nothing", "remove it"
    for name in comment.rules or ():
        if name not in known_rules():
            yield (
                f"unknown rule `{name}`{suggestion(name, known_rules())}",
                "`gradsight rule` lists the rules",
            )
        elif name not in comment.used_for and not known_rules()[name].needs_run:
            where = "in this file" if comment.whole_file else "on this line"
            yield f"there is no `{name}` to silence {where}", "remove the rule, or the whole comment"


def _find_comments(path: str, content: Content) -> Iterator[_Comment]:
    if not any(
        text and "gradsight:" in text for text in ([content] if isinstance(content, str) else content)
    ):
        return
    for cell, lines in code_cells(content).items():
        lexer = Lexer()
        for number, line in enumerate(lines, 1):
            for match in _DIRECTIVE.finditer(line, lexer.feed(line)):
                span = Span(path, cell, number, match.start() + 1, number, match.end() + 1)
                rules = None if match["rules"] is None else tuple(re.findall(r"[^\s,]+", match["rules"]))
                yield _Comment(span, bool(match["file"]), rules)
