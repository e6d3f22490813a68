"""The hover request."""

from __future__ import annotations

import attrs
from lsprotocol import types

from gradsight.results.explanations import Explanation, TensorFacts
from gradsight_server.lsp.cursor import explanation_at
from gradsight_server.lsp.documents import Document
from gradsight_server.lsp.hover_markdown import hover_markdown
from gradsight_server.lsp.line_command import LineCommand
from gradsight_server.lsp.markup import code, plain, prose
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.session import Session


@attrs.define
class _Hover(types.Hover):
    on_tensor: bool = False  # tells the VS Code extension to add its links for tensors


def _under_cursor(
    found: tuple[Document, FileReport] | None, position: types.Position
) -> tuple[Document, FileReport, Explanation] | None:
    if found is None:
        return None
    document, report = found
    row = explanation_at(report.results.explanations, document.cell, *document.text.locate(position))
    return None if row is None else (document, report, row)


def _observed(row: Explanation, report: FileReport) -> str:
    """What the card owes to the last run."""
    run = report.results.run
    if run is None:
        return ""
    norm = run.gradient_norms.get(row.span)
    if (row.span, row.is_target) in run.explained:
        origin = f"**Observed** in a run of {code(run.name)}"
        return origin if norm is None else f"{origin} · gradient norm **{norm:.3g}**"
    return "" if norm is None else f"Gradient norm **{norm:.3g}**, observed in a run of {code(run.name)}"


def register(session: Session, probed: LineCommand) -> None:
    @session.server.feature(types.TEXT_DOCUMENT_HOVER)
    async def hover(params: types.HoverParams) -> types.Hover | None:
        uri, position = params.text_document.uri, params.position
        # A quick hover stops at its first answer, and so may miss a branch of the line.
        target = _under_cursor(await session.analysed(uri, urgent=True, only=position), position)
        target = target or _under_cursor(await session.analysed(uri, urgent=True), position)
        if target is None:
            return None
        document, report, row = target
        text = hover_markdown(row, lambda span: report.locations.link(span, document), _observed(row, report))
        if value := probed.value_at(row.span, report):
            text += f"\n\n**Probed**: {prose(value)}"
        content = types.MarkupContent(types.MarkupKind.Markdown, text)
        if content.kind not in (session.capability("text_document.hover.content_format") or ()):
            content = types.MarkupContent(types.MarkupKind.PlainText, plain(text))
        return _Hover(
            content,
            report.locations.range(row.span),
            on_tensor=session.has_flow_panel and isinstance(row.facts, TensorFacts),
        )
