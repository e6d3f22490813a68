"""Turns the spans of one analysis into the editor's URIs, ranges and links."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from lsprotocol import types

from gradsight.source.spans import Edit, Span
from gradsight.workspace.errors import UnreadableSource
from gradsight.workspace.files import SourceStore
from gradsight_server.lsp import markup
from gradsight_server.lsp.documents import Document, OpenFile
from gradsight_server.lsp.text import Text


class Locations:
    def __init__(self, files: Mapping[str, OpenFile], sources: SourceStore, encoding: str) -> None:
        self._files = files
        self._sources = sources
        self.encoding = encoding
        self._closed: dict[str, Text] = {}

    def document(self, span: Span) -> Document | None:
        file = self._files.get(span.path)
        return file.documents.get(span.cell) if file else None

    def range(self, span: Span) -> types.Range:
        text = self._text(span)
        return types.Range(
            text.position(span.line, span.column), text.position(span.end_line, span.end_column)
        )

    def location(self, span: Span) -> types.Location:
        return types.Location(self._uri(span), self.range(span))

    def name(self, span: Span, seen_from: Document) -> str:
        """The shortest unambiguous name of the span: "line 3", "cell 2, line 3", "model.py:3"."""
        file = "" if span.path == seen_from.path else os.path.basename(span.path)
        if span.cell and (file or span.cell != seen_from.cell):
            return f"{file} cell {span.cell}, line {span.line}".strip()
        return f"{file}:{span.line}" if file else f"line {span.line}"

    def place(self, span: Span, seen_from: Document) -> dict[str, object]:
        """For the VS Code extension."""
        return {"name": self.name(span, seen_from), "uri": self._uri(span), "range": self.range(span)}

    def link(self, span: Span, seen_from: Document) -> str:
        uri = self._uri(span)
        if not span.cell:  # a cell's URI uses its fragment to name the cell
            uri += f"#L{span.line},{self.range(span).start.character + 1}"
        return markup.link(self.name(span, seen_from), uri)

    def workspace_edit(self, edits: Iterable[Edit], versioned: bool) -> types.WorkspaceEdit:
        """With versions, the editor refuses the edit if a document has changed since this analysis."""
        changes: dict[str, list[types.TextEdit]] = {}
        versions: dict[str, int | None] = {}
        for edit in sorted(dict.fromkeys(edits), key=lambda edit: edit.span):
            uri, document = self._uri(edit.span), self.document(edit.span)
            versions[uri] = document.version if document else None
            new_text = edit.text.replace("\n", self._text(edit.span).line_end)
            changes.setdefault(uri, []).append(types.TextEdit(self.range(edit.span), new_text))
        if not versioned:
            return types.WorkspaceEdit(changes=changes)
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(uri, versions[uri]), own)
                for uri, own in changes.items()
            ]
        )

    def _uri(self, span: Span) -> str:
        document = self.document(span)
        return document.uri if document else Path(span.path).as_uri()

    def _text(self, span: Span) -> Text:
        if document := self.document(span):
            return document.text
        if span.path not in self._closed:
            try:
                content = self._sources.content(span.path)
            except UnreadableSource:
                content = ""
            # The protocol has no place inside a notebook that is not open; its start stands in.
            self._closed[span.path] = Text(content if isinstance(content, str) else "", self.encoding)
        return self._closed[span.path]
