"""`gradsight/flow`: the gradient flow at a position, for the VS Code panel to draw."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from lsprotocol import types

from gradsight.source.spans import Span
from gradsight.workspace.rules import SYNTAX_ERROR
from gradsight_server.lsp.cursor import explanation_at
from gradsight_server.lsp.documents import Document, path_of
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.requests import FlowPosition, first_flow
from gradsight_server.lsp.session import Session

if TYPE_CHECKING:
    from gradsight.results.flow import Box, Flow

FLOW = "gradsight/flow"
Json = dict[str, Any]


def register(session: Session) -> None:
    @session.server.feature(FLOW)
    async def flow(params: Any) -> Json | None:
        """With `orLast`, a line with no flow gives the last `backward()`. Null if an edit overtakes it."""
        uri = params.textDocument.uri
        found = await session.analysed(uri, urgent=True) or await session.latest(uri, urgent=True)
        if found is None:
            is_gone = "The file has been moved or deleted."
            return {
                "flow": None,
                "problem": is_gone if path_of(uri) else "Open the document to see its flow.",
            }
        document, report = found
        position = types.Position(params.position.line, params.position.character)
        or_last = getattr(params, "orLast", False)
        line, column = document.text.locate(position)
        places = _places(document, report, line, column) + ([(0, None, None)] if or_last else [])
        answer = await session.analyses.follow_up(report, partial(first_flow, document.path, places))
        if answer is None or isinstance(answer, str):
            return None if answer is None else {"flow": None, "problem": answer}
        place, found_flow, observed_in = answer
        # The panel asks at `anchor` after an edit, so that it stays on what it found.
        cursor = Span(document.path, document.cell, line, column, line, column)
        return {
            "flow": _drawing(found_flow, document, report) | {"observedIn": observed_in},
            "anchor": report.locations.location(found_flow.span if place[1] is None else cursor),
            "problem": None,
        }


def _places(document: Document, report: FileReport, line: int, column: int) -> list[FlowPosition]:
    """The tensor under the cursor, then its line."""
    on_backward = any(
        reach.span.cell == document.cell and (reach.span.line, reach.span.column) == (line, column)
        for reach in report.results.backwards
    )
    if not on_backward and explanation_at(report.results.explanations, document.cell, line, column):
        return [(document.cell, line, column), (document.cell, line, None)]
    return [(document.cell, line, None)]


def _drawing(flow: Flow, document: Document, report: FileReport) -> Json:
    def place(span: Span | None) -> Json | None:
        return report.locations.place(span, document) if span else None

    def box(item: Box) -> Json:
        return {
            "id": item.id,
            "label": item.label,
            "detail": item.detail,
            "state": item.state.value,
            "parent": item.parent,
            "place": place(item.span),
            "findings": [
                {"rule": finding.rule, "severity": finding.severity.value, "message": finding.message}
                for finding in item.findings
                if finding.rule != SYNTAX_ERROR.name
            ],
        }

    return {
        "title": flow.title,
        "summary": flow.summary,
        "assumes": list(flow.assumes),
        "target": flow.target,
        "nodes": [box(node) for node in flow.nodes],
        "groups": [box(group) | {"open": group.open} for group in flow.groups],
        "edges": [
            {
                "source": edge.source,
                "target": edge.target,
                "kind": edge.kind.value,
                "reason": edge.reason,
                "place": place(edge.span),
            }
            for edge in flow.edges
        ],
    }
