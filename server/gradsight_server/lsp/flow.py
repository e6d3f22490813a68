"""`gradsight/flow`: the gradient flow at a position, for the VS Code panel to draw."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lsprotocol import types

from gradsight.project.errors import UsageError
from gradsight.project.file_rules import SYNTAX_ERROR
from gradsight.source.spans import Span
from gradsight_server.lsp.documents import Document
from gradsight_server.lsp.pointing import explanation_at
from gradsight_server.lsp.reports import Report
from gradsight_server.lsp.session import Session

if TYPE_CHECKING:
    from gradsight.model.flow import Box, Flow

FLOW = "gradsight/flow"
Json = dict[str, Any]


def register(session: Session) -> None:
    @session.server.feature(FLOW)
    async def flow(params: Any) -> Json | None:
        """With `orLast`, a line with no flow gives the last `backward()`. Null if an edit overtakes it."""
        found = await session.analysed(params.textDocument.uri, urgent=True)
        if found is None:
            return {"flow": None, "problem": "This is not an open Python document."}
        document, report = found
        position = types.Position(params.position.line, params.position.character)
        or_last = getattr(params, "orLast", False)
        return await session.analyses.on_worker(
            lambda cancelled: _answer(document, report, position, or_last, cancelled)
        )


def _answer(
    document: Document, report: Report, position: types.Position, or_last: bool, cancelled: Callable[[], bool]
) -> Json:
    from gradsight.model.flow import NoFlow  # slow to import, and no hover needs it

    line, column = document.text.locate(position)
    places: list[tuple[int, int | None, int | None]] = [(document.cell, line, None)]
    on_backward = any(
        reach.span.cell == document.cell and (reach.span.line, reach.span.column) == (line, column)
        for reach in report.backwards
    )
    if not on_backward and explanation_at(report.explanations, document.cell, line, column):
        places.insert(0, (document.cell, line, column))
    if or_last:
        places.append((0, None, None))
    workspace = report.snapshot.workspace(report.preferences, cancelled)
    for place in places:
        try:
            flow = workspace.flow(document.path, *place)
        except (NoFlow, UsageError) as error:
            problem = str(error)
        else:
            # The panel asks at `anchor` after an edit, so that it stays on what it found.
            anchor = (
                flow.span
                if place[1] is None
                else Span(document.path, document.cell, line, column, line, column)
            )
            return {
                "flow": _drawing(flow, document, report),
                "anchor": report.places.location(anchor),
                "problem": None,
            }
    return {"flow": None, "problem": problem}


def _drawing(flow: Flow, document: Document, report: Report) -> Json:
    def place(span: Span | None) -> Json | None:
        if span is None:
            return None
        location = report.places.location(span)
        return {"name": report.places.name(span, document), "uri": location.uri, "range": location.range}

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
