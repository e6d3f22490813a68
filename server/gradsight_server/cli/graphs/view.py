"""What is visible of a flow, given which groups are open, and the words and colours of each box."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Final, NamedTuple

from gradsight.results.findings import Finding
from gradsight.results.flow import Box, Edge, EdgeKind, Flow, FlowNode, Group, State
from gradsight.source.spans import Span
from gradsight.workspace.errors import UsageError, suggestion


class Look(NamedTuple):
    mark: str  # so that colour is never the only sign
    fill: str
    stroke: str


LOOKS: Final = {
    State.LEAF: Look("●", "#dafbe1", "#1a7f37"),
    State.NON_LEAF: Look("○", "#ddf4ff", "#0969da"),
    State.FROZEN: Look("■", "#d8dee4", "#57606a"),
    State.UNTRACKED: Look("□", "#ffffff", "#8c959f"),
    State.UNKNOWN: Look("?", "#fff8c5", "#9a6700"),
    State.UNREACHED: Look("✕", "#ffebe9", "#cf222e"),
    State.IDLE: Look("◌", "#f6f8fa", "#8c959f"),
}
CUT_MARK: Final = "✂"
FINDING_MARK: Final = "⚠"
CUT_COLOUR: Final = "#8250df"
FRAME_COLOUR: Final = "#8c959f"
ALARM_COLOUR: Final = "#cf222e"


class _Hierarchy:
    def __init__(self, flow: Flow) -> None:
        self._groups = {group.id: group for group in flow.groups}

    def around(self, box: Box) -> list[Group]:
        """Outermost first."""
        parent = self._groups[box.parent] if box.parent else None
        return [*self.around(parent), parent] if parent else []

    def full_name(self, box: Box) -> str:
        """Such as "model.encoder.0", or for a variable "x in model.encoder"."""
        modules = [group.label for group in self.around(box) if group.is_module]
        if modules and isinstance(box, FlowNode) and box.parameter is None:
            return f"{box.label} in {'.'.join(modules)}"
        return ".".join([*modules, box.label])


def expanded(flow: Flow, names: Collection[str], everything: bool) -> Flow:
    """With the named modules open, and the way to them."""
    hierarchy = _Hierarchy(flow)
    known = {group: hierarchy.full_name(group) for group in flow.groups if group.is_module}
    opened = set(flow.groups) if everything else set()
    for name in names:
        meant = [group for group, dotted in known.items() if f".{dotted}".endswith(f".{name}")]
        if not meant:
            raise UsageError(f"--expand: this flow has no module `{name}`{suggestion(name, known.values())}")
        opened.update(meant, *map(hierarchy.around, meant))
    return replace(flow, groups=tuple(replace(g, open=True) if g in opened else g for g in flow.groups))


class View:
    """A closed group stands for all that is in it, and takes over their edges and findings."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        hierarchy = _Hierarchy(flow)
        self.assumptions = [f"assumes: {assumption}" for assumption in flow.assumes]
        self.full_name = hierarchy.full_name
        self.boxes: dict[str, Box] = {}
        self.findings: defaultdict[str, dict[Finding, None]] = defaultdict(dict)
        shown_as = {}
        for node in flow.nodes:
            box = next((group for group in hierarchy.around(node) if not group.open), node)
            self.boxes[box.id], shown_as[node.id] = box, box.id
            self.findings[box.id].update(dict.fromkeys(node.findings))
        self.target = shown_as[flow.target]
        edges: dict[tuple[str, str, str], Edge] = {}
        for edge in flow.edges:
            key = source, target, _ = shown_as[edge.source], shown_as[edge.target], edge.reason
            if source != target and (key not in edges or edges[key].kind is EdgeKind.MAY):
                edges[key] = replace(edge, source=source, target=target)
        self.edges = list(edges.values())
        self.keys = {box.id: f"n{index}" for index, box in enumerate((*self.boxes.values(), *flow.groups))}

    def nested(self, parent: str | None = None, depth: int = 1) -> Iterator[tuple[int, Box | None]]:
        """Each box with its depth. An open group comes before its boxes, and None after them."""
        yield from ((depth, box) for box in self.boxes.values() if box.parent == parent)
        for group in self.flow.groups:
            if group.open and group.parent == parent:
                yield depth, group
                yield from self.nested(group.id, depth + 1)
                yield depth, None

    def where(self, span: Span | None) -> str:
        """Short, since most boxes are in the file that was asked for."""
        if span is None:
            return ""
        file = "" if span.path == self.flow.span.path else f"{os.path.basename(span.path)} "
        return f"{file}{f'cell {span.cell} ' if span.cell else ''}line {span.line}"

    def lines(self, box: Box) -> list[str]:
        """The text of a box in a picture."""
        rules = dict.fromkeys(finding.rule for finding in self.findings[box.id])
        return [
            f"{LOOKS[box.state].mark} {box.label}",
            " · ".join(filter(None, (box.detail, self.where(box.span)))),
            *(f"{FINDING_MARK} {rule}" for rule in rules),
        ]

    def has_alarm(self, box: Box) -> bool:
        return any(finding.severity.value != "hint" for finding in self.findings[box.id])
