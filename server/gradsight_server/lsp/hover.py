"""The hover request."""

from __future__ import annotations

import attrs
from lsprotocol import types

from gradsight.results.explanations import Explanation, TensorFacts
from gradsight_server.lsp.cards import card
from gradsight_server.lsp.documents import Document
from gradsight_server.lsp.markup import prose
from gradsight_server.lsp.pointing import explanation_at
from gradsight_server.lsp.probing import Prober
from gradsight_server.lsp.reports import Report
from gradsight_server.lsp.session import Session


@attrs.define
class _Hover(types.Hover):
    on_tensor: bool = False  # tells the VS Code extension to add its links for tensors


def _pointed(
    found: tuple[Document, Report] | None, position: types.Position
) -> tuple[Document, Report, Explanation] | None:
    if found is None:
        return None
    document, report = found
    row = explanation_at(report.results.explanations, document.cell, *document.text.locate(position))
    return None if row is None else (document, report, row)


def register(session: Session, prober: Prober) -> None:
    @session.server.feature(types.TEXT_DOCUMENT_HOVER)
    async def hover(params: types.HoverParams) -> types.Hover | None:
        uri, position = params.text_document.uri, params.position
        # A glance is quicker, but stops at its first answer, and so may miss a branch of the line.
        pointed = _pointed(await session.analysed(uri, urgent=True, only=position), position)
        pointed = pointed or _pointed(await session.analysed(uri, urgent=True), position)
        if pointed is None:
            return None
        document, report, row = pointed
        text = card(row, lambda span: report.places.link(span, document))
        if observed := prober.observed(row.span, report):
            text += f"\n\n**Probed**: {prose(observed)}"
        return _Hover(
            types.MarkupContent(types.MarkupKind.Markdown, text),
            report.places.range(row.span),
            on_tensor=session.has_flow_panel and isinstance(row.facts, TensorFacts),
        )
