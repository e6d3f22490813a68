"""The flow in Graphviz's language."""

from __future__ import annotations

import re
from typing import Final

from gradsight.results.flow import Box, Edge, EdgeKind, Group, State
from gradsight_server.cli.graphs.view import ALARM_COLOUR, CUT_COLOUR, CUT_MARK, FRAME_COLOUR, LOOKS, View
from gradsight_server.cli.terminal import printable

# Graphviz reads entities in plain strings too, but only of 16 bits. No console's encoding spoils them.
_AS_ENTITY: Final = re.compile("[&\x80-\uffff]")
_FONT: Final = 'fontname="Helvetica", fontsize=11'
_STYLES: Final = {State.LEAF: ",rounded", State.IDLE: ",rounded", State.UNKNOWN: ",dashed"}


def _quoted(*lines: str) -> str:
    escaped = (printable(line).replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"{}"'.format(_AS_ENTITY.sub(lambda match: f"&#{ord(match[0])};", "\\n".join(escaped)))


def _node(view: View, box: Box) -> str:
    look, alarm = LOOKS[box.state], view.has_alarm(box)
    shape = "box3d" if isinstance(box, Group) else "box"
    style = "filled" + ("" if isinstance(box, Group) else _STYLES.get(box.state, ""))
    width = 3 if alarm or box.state is State.UNREACHED else 2 if box.id == view.target else 1
    colours = f'fillcolor="{look.fill}", color="{ALARM_COLOUR if alarm else look.stroke}", penwidth={width}'
    return (
        f'{view.keys[box.id]} [label={_quoted(*view.lines(box))}, shape={shape}, style="{style}", {colours}];'
    )


def _edge(view: View, edge: Edge) -> str:
    look = " [style=dotted]" if edge.kind is EdgeKind.MAY else ""
    if edge.kind is EdgeKind.CUT:
        label = _quoted(f" {CUT_MARK} {edge.reason} ", view.where(edge.span))
        look = f' [style=dashed, penwidth=2, label={label}, color="{CUT_COLOUR}", fontcolor="{CUT_COLOUR}"]'
    return f"{view.keys[edge.source]} -> {view.keys[edge.target]}{look};"


def as_dot(view: View) -> str:
    title = _quoted(view.flow.title, view.flow.summary, *view.assumptions, " ")
    lines = [
        "digraph flow {",
        f"  graph [label={title}, labelloc=t, ranksep=0.3, {_FONT}];",
        f"  node [{_FONT}];",
        f'  edge [color="#57606a", arrowsize=0.7, {_FONT}];',
    ]
    for depth, box in view.nested():
        if box is None:
            line = "}"
        elif isinstance(box, Group) and box.open:
            frame = f'label={_quoted(box.label)}; labeljust=l; style=rounded; color="{FRAME_COLOUR}";'
            line = f"subgraph cluster_{view.keys[box.id]} {{ {frame}"
        else:
            line = _node(view, box)
        lines.append("  " * depth + line)
    lines += [f"  {_edge(view, edge)}" for edge in view.edges]
    return "\n".join([*lines, "}\n"])
