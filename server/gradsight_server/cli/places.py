"""Paths and spans as the output spells them."""

from __future__ import annotations

import os

from gradsight.results.findings import Label
from gradsight.source.spans import Span
from gradsight_server.cli.terminal import printable


def shown_path(path: str, base: str | None = None) -> str:
    """Relative to `base`, by default the working directory, if it lies there; else absolute."""
    return path.removeprefix(os.path.join(base or os.getcwd(), ""))


def shown_place(span: Span) -> str:
    cell = f"cell {span.cell}:" if span.cell else ""
    return f"{printable(shown_path(span.path))}:{cell}{span.line}:{span.column}"


def json_place(span: Span) -> dict[str, object]:
    return {
        "path": shown_path(span.path),
        **({"cell": span.cell} if span.cell else {}),
        "line": span.line,
        "column": span.column,
        "end_line": span.end_line,
        "end_column": span.end_column,
    }


def json_label(label: Label) -> dict[str, object]:
    return {**json_place(label.span), "message": label.message}
