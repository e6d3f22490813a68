"""The whole flow as JSON, with what is inside closed groups too."""

from __future__ import annotations

from gradsight.results.flow import Box, Edge, Flow
from gradsight_server.cli.formats.data import dumped, finding_row
from gradsight_server.cli.places import json_place


def _box(box: Box) -> dict[str, object]:
    return {
        "id": box.id,
        "label": box.label,
        "state": box.state.value,
        "detail": box.detail,
        "parent": box.parent,
        **(json_place(box.span) if box.span else {}),
    }


def _edge(edge: Edge) -> dict[str, object]:
    cut = {"reason": edge.reason, **json_place(edge.span)} if edge.span else {}
    return {"source": edge.source, "target": edge.target, "kind": edge.kind.value, **cut}


def as_json(flow: Flow) -> str:
    nodes = [
        {
            **_box(node),
            "parameter": node.parameter,
            "reached": node.reached,
            "findings": [finding_row(finding) for finding in node.findings],
        }
        for node in flow.nodes
    ]
    return dumped(
        {
            "title": flow.title,
            "summary": flow.summary,
            **json_place(flow.span),
            "assumes": list(flow.assumes),
            "target": flow.target,
            "nodes": nodes,
            "groups": [{**_box(group), "open": group.open} for group in flow.groups],
            "edges": [_edge(edge) for edge in flow.edges],
        }
    )
