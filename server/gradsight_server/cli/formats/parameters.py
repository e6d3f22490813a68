"""The table of parameters, as text, HTML and JSON."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence

from gradsight.results.runs import ParameterRow, ParameterState
from gradsight.workspace.runs import folded
from gradsight_server.cli.formats.data import dumped
from gradsight_server.cli.places import json_place, shown_place
from gradsight_server.cli.terminal import Style, printable

_HEADINGS = ("", "tensors", "state", "", "")
_WIDEST_NAME = 60  # a longer one gets a line of its own


def _cells(rows: Sequence[ParameterRow]) -> list[tuple[str, ...]]:
    return [
        (
            printable(group.pattern),
            str(group.tensors),
            group.state.value,
            shown_place(group.span).rpartition(":")[0] if group.span else "",
            printable(group.reason),
        )
        for group in folded(rows)
    ]


def as_text(rows: Sequence[ParameterRow], style: Style) -> str:
    table = [_HEADINGS, *_cells(rows)]
    names = max(len(row[0]) for row in table if len(row[0]) <= _WIDEST_NAME)
    states, places = (max(len(row[column]) for row in table) for column in (2, 3))
    lines = []
    for name, count, state, place, reason in table if rows else ():
        start = name.ljust(names) if len(name) <= names else f"{name}\n{'':{names}}"
        is_fine = state in ("state", ParameterState.TRAINS, ParameterState.FROZEN)
        shown = state if is_fine else style(state, "warning")
        padding = " " * (states - len(state))
        lines.append(f"{start}  {count:>7}   {shown}{padding}   {place:{places}}  {reason}".rstrip() + "\n")
    return "".join(lines)


def as_html(rows: Sequence[ParameterRow]) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:left">{html.escape(c)}</{tag}>' for c in cells)
            + "</tr>"
        )

    return f"<table>{line(_HEADINGS, 'th')}{''.join(line(cells, 'td') for cells in _cells(rows))}</table>"


def as_json(rows: Sequence[ParameterRow]) -> str:
    return dumped(
        [
            {
                "name": row.name,
                "elements": row.size,
                "dtype": row.dtype,
                "state": row.state.value,
                "reason": row.reason,
                "place": json_place(row.span) if row.span else None,
                "gradient_norm": norm if (norm := row.gradient_norm) is None or math.isfinite(norm) else None,
            }
            for row in rows
        ]
    )
