"""The lines that spans point at, without the cost of a parse."""

from __future__ import annotations

from gradsight.source.editing import inserted_text
from gradsight.source.errors import UnreadableSource
from gradsight.source.file import code_cells
from gradsight.source.lexing import Lexer
from gradsight.source.spans import Edit, Span
from gradsight.source.store import SourceStore


class Excerpts:
    def __init__(self, sources: SourceStore) -> None:
        self._sources = sources
        self._cells: dict[str, dict[int, list[str]]] = {}

    def line(self, span: Span) -> str | None:
        """The span's first line as written, if the file can be read."""
        if span.path not in self._cells:
            try:
                self._cells[span.path] = code_cells(self._sources.content(span.path))
            except UnreadableSource:
                self._cells[span.path] = {}
        lines = self._cells[span.path].get(span.cell, [])
        return lines[span.line - 1] if 1 <= span.line <= len(lines) else None

    def code(self, span: Span) -> str:
        """That line without its comment and extra spaces: it stays the same when the line moves."""
        line = self.line(span) or ""
        return " ".join(line[: Lexer().feed(line)].split())

    def inserted(self, edit: Edit) -> str:
        return inserted_text(self._sources, edit)
