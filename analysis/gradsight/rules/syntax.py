"""The syntax at the places that a trace names."""

from __future__ import annotations

import ast

from gradsight.rules.editing.nodes import FUNCTIONS, SyntaxNode
from gradsight.source.file import SourceFile, cached_on_file
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.trace.points import ProgramPoint


@cached_on_file
def _attributes(file: SourceFile) -> dict[str, list[SyntaxNode]]:
    found: dict[str, list[SyntaxNode]] = {}
    for use in SyntaxNode.top(file).walk(ast.Attribute, into_functions=True):
        found.setdefault(use.name, []).append(use)
    return found


class Code:
    def __init__(self, sources: SourceStore) -> None:
        self._sources = sources
        self._found: dict[Span, SyntaxNode] = {}

    def file(self, span: Span) -> SourceFile:
        return self._sources.read(span.path)

    def config_text(self, path: str) -> str | None:
        content = self._sources.content(path) if self._sources.exists(path) else None
        return content if isinstance(content, str) else None

    def text(self, span: Span) -> str:
        return self.file(span).text_at(span)

    def at(self, span: Span) -> SyntaxNode:
        """The smallest statement or expression that covers the span."""
        if span not in self._found:
            self._found[span] = SyntaxNode.at(self.file(span), span) or SyntaxNode.top(self.file(span))
        return self._found[span]

    def definition(self, header: Span) -> SyntaxNode:
        start = self.at(header._replace(end_line=header.line, end_column=header.column + 1))
        return start.inside((*FUNCTIONS, ast.ClassDef, ast.Lambda)) or start

    def receiver(self, span: Span) -> Span:
        """The `x` of `x.grad` or `x.backward()`."""
        found = self.at(span).receiver
        return found.span if found else span

    def in_scope(self, at: ProgramPoint, scope: SyntaxNode) -> SyntaxNode | None:
        """The place itself if it lies in the function or file, else the call there that leads to it."""
        spans = (at.span, *(frame.call for frame in at.frame.chain() if frame.call))
        return next((found for found in map(self.at, spans) if found.scope == scope), None)

    def attributes(self, within: Span, name: str) -> list[SyntaxNode]:
        """Each `x.name` in the span's file."""
        return _attributes(self.file(within)).get(name, [])
