"""The flow as a tree of text, from the target back to what it is computed from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from gradsight.results.flow import Box, Edge, EdgeKind, State
from gradsight.source.spans import Span
from gradsight_server.cli.graphs.view import CUT_MARK, FINDING_MARK, LOOKS, View
from gradsight_server.cli.places import shown_place
from gradsight_server.cli.terminal import Style, printable

_ROLES: Final = {State.LEAF: "good", State.UNREACHED: "error", State.UNKNOWN: "warning"}
_ASCII: Final = str.maketrans("●○■□✕◌✂⚠├└│─╌…\N{MULTIPLICATION SIGN}", "*o#_x./!|`|- ~x")


def _line_of(span: Span | None) -> str:
    return shown_place(span).rpartition(":")[0] if span else ""


def _joint(edge: Edge, style: Style) -> str:
    if edge.kind is EdgeKind.CUT:
        return style(f"╌ {CUT_MARK} {printable(edge.reason)} ({_line_of(edge.span)}) ╌ ", "hint")
    return "─ " if edge.kind is EdgeKind.MUST else f"─ {style('maybe', 'dim')} ─ "


def _name(view: View, box: Box, style: Style) -> str:
    return style(f"{LOOKS[box.state].mark} {printable(view.full_name(box))}", _ROLES.get(box.state, "bold"))


def _branches(view: View, top: str, printed: set[str], style: Style) -> Iterator[str]:
    sources: defaultdict[str, list[Edge]] = defaultdict(list)
    for edge in view.edges:
        sources[edge.target].append(edge)
    pending = [(top, "", "")]  # not by recursion: a fully opened model is hundreds of levels deep
    while pending:
        key, lead, indent = pending.pop()
        box = view.boxes[key]
        if key in printed:
            yield f"{lead}{_name(view, box, style)}  {style('(above)', 'dim')}"
            continue
        printed.add(key)
        yield f"{lead}{_name(view, box, style)}  {printable(box.detail)}  {style(_line_of(box.span), 'dim')}"
        for finding in view.findings[key]:
            rule = style(f"{FINDING_MARK} {finding.rule}", finding.severity.value)
            yield f"{indent}{'│' if sources[key] else ' '} {rule}: {printable(finding.message)}"
        for index, edge in enumerate(reversed(sources[key])):
            corner, rail = ("├", "│  ") if index else ("└", "   ")
            pending.append((edge.source, indent + corner + _joint(edge, style), indent + rail))


def as_tree(view: View, style: Style) -> str:
    flow, printed = view.flow, set[str]()
    lines = [f"{style(printable(flow.title), 'bold')} at {_line_of(flow.span)}: {flow.summary}"]
    lines += [*(style(line, "dim") for line in view.assumptions), ""]
    lines += _branches(view, view.target, printed, style)
    if apart := [key for key in view.boxes if key not in printed]:
        lines += ["", "Not connected:"]
        for key in apart:
            lines += () if key in printed else _branches(view, key, printed, style)
    return "".join(f"{line}\n" for line in lines)


def fit_encoding(text: str, encoding: str | None) -> str:
    """In ASCII where the terminal has no box-drawing characters."""
    try:
        "●└✂".encode(encoding or "utf-8")
    except UnicodeEncodeError:
        return text.translate(_ASCII)
    return text
