"""The flow as a Mermaid flowchart."""

from __future__ import annotations

import re
from typing import Final

from gradsight.results.flow import Box, Edge, EdgeKind, Group, State
from gradsight_server.cli.graphs.view import ALARM_COLOUR, CUT_COLOUR, CUT_MARK, FRAME_COLOUR, LOOKS, View
from gradsight_server.cli.terminal import printable

# Mermaid reads Markdown, HTML and some of its own keywords even inside quotes, so little is left as it is.
_SPECIAL: Final = re.compile(
    r"[^A-Za-z0-9 .,()_-]|(?<![A-Za-z0-9])[_-]|_(?![A-Za-z0-9])|(?<=direction) |(?<=www)\.|(?<=\d)[.)](?= )"
)
_SHAPES: Final = {
    State.LEAF: ("([", "])"),
    State.IDLE: ("([", "])"),
    State.NON_LEAF: ("(", ")"),
    State.UNKNOWN: ("{{", "}}"),
}


def _quoted(*lines: str) -> str:
    escaped = (_SPECIAL.sub(lambda match: f"#{ord(match[0])};", printable(line)) for line in lines)
    # Mermaid 11 looks for `$$` mathematics and `fa:fa-` icons after it has read the entities.
    text = "<br>".join(escaped).replace("#36;", "#36;#8203;").replace("#58;fa", "#58;#8203;fa")
    return f'"{text or " "}"'


def _class_name(state: State) -> str:
    return state.name.lower()


def _node(view: View, box: Box) -> str:
    left, right = ("[[", "]]") if isinstance(box, Group) else _SHAPES.get(box.state, ("[", "]"))
    return f"{view.keys[box.id]}{left}{_quoted(*view.lines(box))}{right}:::{_class_name(box.state)}"


def _edge(view: View, edge: Edge) -> str:
    arrow = "-->" if edge.kind is EdgeKind.MUST else '-->|"maybe"|'
    if edge.kind is EdgeKind.CUT:
        arrow = f"-.->|{_quoted(f'{CUT_MARK} {edge.reason}', view.where(edge.span))}|"
    return f"{view.keys[edge.source]} {arrow} {view.keys[edge.target]}"


def _styles(view: View) -> list[str]:
    states = {box.state for box in view.boxes.values()}
    lines = [
        f"classDef {_class_name(state)} fill:{look.fill},stroke:{look.stroke},color:#1f2328"
        for state, look in LOOKS.items()
        if state in states
    ]
    lines += [
        f"style {view.keys[key]} stroke:{ALARM_COLOUR},stroke-width:3px"
        for key, box in view.boxes.items()
        if view.has_alarm(box)
    ]
    frames = (group for _, group in view.nested() if isinstance(group, Group) and group.open)
    lines += [f"style {view.keys[group.id]} fill:none,stroke:{FRAME_COLOUR}" for group in frames]
    if cuts := [str(index) for index, edge in enumerate(view.edges) if edge.kind is EdgeKind.CUT]:
        lines.append(f"linkStyle {','.join(cuts)} stroke:{CUT_COLOUR},stroke-width:2px")
    return [*lines, "style caption fill:none,stroke:none"]


def as_mermaid(view: View) -> str:
    lines = ["flowchart TB", '  %%{init: {"flowchart": {"wrappingWidth": 400}}}%%']
    for depth, box in view.nested():
        if box is None:
            line = "end"
        elif isinstance(box, Group) and box.open:
            line = f"subgraph {view.keys[box.id]}[{_quoted(box.label)}]"
        else:
            line = _node(view, box)
        lines.append("  " * depth + line)
    title = _quoted(view.flow.title, view.flow.summary, *view.assumptions)
    caption = f"{view.keys[view.target]} ~~~ caption[{title}]"
    lines += [f"  {line}" for line in (*(_edge(view, edge) for edge in view.edges), caption, *_styles(view))]
    return "".join(f"{line}\n" for line in lines)
