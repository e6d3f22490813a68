"""Puts the findings on a diagram, and turns it into a `Flow`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Final

from gradsight.results.findings import Finding
from gradsight.results.flow import Edge, Flow, FlowNode, Group, State
from gradsight.source.spans import Span
from gradsight.views.flow.diagram import Cluster, Diagram, Part, Vertex
from gradsight.views.flow.first_view import choose_first_view, order_parts

# A group takes the first of these states that one of its parameters has; without any, one of its tensors.
_PRECEDENCE: Final = (
    State.UNREACHED,
    State.LEAF,
    State.UNKNOWN,
    State.IDLE,
    State.FROZEN,
    State.NON_LEAF,
    State.UNTRACKED,
)
_COUNTED: Final = {
    State.UNREACHED: "unreached",
    State.LEAF: "reached",
    State.UNKNOWN: "unknown",
    State.IDLE: "not trained here",
    State.FROZEN: "frozen",
}


def _vertices_of(finding: Finding, vertices: list[Vertex]) -> list[Vertex]:
    """The boxes to show a finding on: at its root cause, else at its other places, else on its line."""
    spans = [label.span for label in (*finding.related[:1], finding.primary, *finding.related[1:])]
    for span in spans:
        if exact := [vertex for vertex in vertices if span == vertex.span or span in vertex.covers]:
            return exact

    def line(span: Span | None) -> object:
        return span and (span.path, span.cell, span.line)

    return [vertex for vertex in vertices if line(vertex.span) == line(finding.primary.span)]


def _assign_ids(root: Cluster) -> None:
    for cluster in root.clusters():
        taken: Counter[str] = Counter()
        for part in cluster.parts:
            label = part.label.replace("%", "%25").replace("/", "%2F").replace("#", "%23").replace("…", "%85")
            taken[label] += 1
            part.id = f"{cluster.id}/{label}" + (f"#{taken[label]}" if taken[label] > 1 else "")


def _tally(parameters: list[Vertex]) -> str:
    """Such as "6 parameters: 4 reached, 2 frozen"."""
    states = Counter(vertex.state for vertex in parameters)
    total = f"{len(parameters)} parameter{'' if len(parameters) == 1 else 's'}"
    if any(vertex.parameter and vertex.parameter.endswith(".*") for vertex in parameters):
        return "parameters " + " or ".join(word for state, word in _COUNTED.items() if states[state])
    if len(states) == 1:
        return f"{total} {_COUNTED[parameters[0].state]}"
    return f"{total}: " + ", ".join(
        f"{states[state]} {word}" for state, word in _COUNTED.items() if states[state]
    )


def _parent_id(part: Part) -> str | None:
    return (part.parent and part.parent.id) or None


def _group(cluster: Cluster, diagram: Diagram) -> Group:
    inside = set(cluster.vertices())
    parameters = [vertex for vertex in inside if vertex.parameter is not None]
    states = {vertex.state for vertex in parameters or inside}
    cuts = len(
        {cut for source, target, cut in diagram.links if cut and source in inside and target in inside}
    )
    words = [cluster.kind, parameters and _tally(parameters), cuts and f"{cuts} cut{'s' * (cuts > 1)} inside"]
    return Group(
        id=cluster.id,
        label=cluster.label,
        detail=", ".join(str(word) for word in words if word and word != cluster.label),
        state=next(state for state in _PRECEDENCE if state in states),
        parent=_parent_id(cluster),
        span=cluster.span,
        open=cluster.is_open,
        is_module=not cluster.is_run,
    )


def _node(vertex: Vertex) -> FlowNode:
    is_cut_off = vertex.state is State.NON_LEAF and vertex.reached is False
    return FlowNode(
        id=vertex.id,
        label=vertex.label,
        detail=vertex.detail + (", behind a cut" if is_cut_off else ""),
        state=vertex.state,
        parent=_parent_id(vertex),
        span=vertex.span,
        findings=tuple(vertex.findings),
        parameter=vertex.parameter,
        reached=vertex.reached,
    )


def _summary(diagram: Diagram) -> str:
    parameters = [vertex for vertex in diagram.root.vertices() if vertex.parameter is not None]
    if parameters:
        return _tally(parameters)
    return "no parameter requires grad" if diagram.target.reached is False else "no parameter is known"


def to_flow(diagram: Diagram, findings: Iterable[Finding]) -> Flow:
    order_parts(diagram.root)
    _assign_ids(diagram.root)
    vertices = list(diagram.root.vertices())
    for finding in findings:
        for vertex in _vertices_of(finding, vertices):
            vertex.findings.append(finding)
    choose_first_view(diagram)
    return Flow(
        diagram.anchor.text,
        _summary(diagram),
        diagram.anchor.span,
        diagram.target.id,
        tuple(map(_node, vertices)),
        tuple(_group(cluster, diagram) for cluster in diagram.root.clusters() if cluster.parent),
        tuple(
            Edge(source.id, target.id, kind, *(cut or ("", None)))
            for (source, target, cut), kind in diagram.links.items()
        ),
        diagram.assumes,
    )
