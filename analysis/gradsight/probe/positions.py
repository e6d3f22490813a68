"""Maps source positions through edits, and finds the syntax node at a position."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from gradsight.probe.runner.protocol import STATEMENT, Watchpoint
from gradsight.source.file import SourceFile
from gradsight.source.spans import Edit, Span
from gradsight.source.store import SourceStore

Point = tuple[int, int]


def _start(span: Span) -> Point:
    return span.line, span.column


def _end(span: Span) -> Point:
    return span.end_line, span.end_column


def _after(edit: Edit) -> Point:
    """Where the edit's text ends, if no edit precedes it."""
    *full, last = edit.text.split("\n")
    return edit.span.line + len(full), (1 if full else edit.span.column) + len(last)


def _past(edit: Edit, point: Point) -> Point:
    """Where the edit pushes a point that lies after it."""
    (line, column), end = _after(edit), _end(edit.span)
    return point[0] + line - end[0], point[1] + column - end[1] if point[0] == end[0] else point[1]


def _shifted(point: Point, edits: Sequence[Edit], is_end: bool) -> Point:
    """Text that is put at a span's edge, within its line, becomes part of it."""
    for edit in reversed(edits):
        start, end = _start(edit.span), _end(edit.span)
        inline = "\n" not in edit.text and edit.text.strip()
        at_insertion = start == end == point
        if point < start or (point == start and (not at_insertion or is_end != bool(inline))):
            continue
        point = _past(edit, point) if point >= end else _after(edit) if is_end else start
    return point


def shift(span: Span, edits: Iterable[Edit]) -> Span:
    """Where the span lies once the edits are applied."""
    own = [edit for edit in edits if (edit.span.path, edit.span.cell) == (span.path, span.cell)]
    own.sort(key=lambda edit: edit.span)
    return Span(span.path, span.cell, *_shifted(_start(span), own, False), *_shifted(_end(span), own, True))


def follow(span: Span, text: str, edits: Sequence[Edit]) -> Span:
    """Like `shift`, but it finds a line's text again where the edits have moved it."""
    shifted = shift(span, edits)
    if _start(shifted) < _end(shifted) or "\n" in text:
        return shifted
    for edit in edits:
        if edit.span.path == span.path and text in edit.text:
            start = _placed(edit, edits)
            line, column = _after(Edit(start, edit.text[: edit.text.index(text)]))
            return Span(span.path, start.cell, line, column, line, column + len(text))
    return shifted


def _placed(edit: Edit, edits: Sequence[Edit]) -> Span:
    """The point at which the edit's text starts once all the edits are applied."""
    span = edit.span
    ordered = sorted(edits, key=lambda other: other.span)
    line, column = _start(span)
    for other in reversed(ordered[: ordered.index(edit)]):
        if (other.span.path, other.span.cell) == (span.path, span.cell):
            line, column = _past(other, (line, column))
    return Span(span.path, span.cell, line, column, line, column)


def edited_spans(edits: Sequence[Edit]) -> list[Span]:
    """Where the new text lies once the edits are applied."""
    spans = []
    for edit in edits:
        if edit.text.strip():
            start = _placed(edit, edits)
            first = start.line + edit.text.startswith("\n")
            last = start.line + edit.text.rstrip().count("\n")
            spans.append(Span(start.path, start.cell, first, 1, last, 1))
    return spans


def tree_lines(source: SourceFile, span: Span) -> range:
    return range(source.tree_line(span.cell, span.line), source.tree_line(span.cell, span.end_line) + 1)


def enclosing(source: SourceFile, span: Span) -> list[ast.stmt | ast.expr]:
    """The statements and expressions that cover the span, outermost first."""
    lines = tree_lines(source, span)
    found: list[ast.stmt | ast.expr] = []
    waiting: list[ast.AST] = [source.tree]
    while waiting:
        for node in ast.iter_child_nodes(waiting.pop()):
            if not isinstance(node, ast.stmt | ast.expr):
                waiting.append(node)
            elif node.lineno <= lines.start <= (node.end_lineno or 0):
                own = source.span(node)
                if _start(own) <= _start(span) and _end(span) <= _end(own):
                    found.append(node)
                    waiting = [node]
                    break
    return found


def watchpoint_at(source: SourceFile, span: Span, kind: str) -> Watchpoint | None:
    """A watchpoint on the smallest statement or expression that covers the span."""
    wanted = ast.stmt if kind == STATEMENT else ast.expr
    nodes = [node for node in enclosing(source, span) if isinstance(node, wanted)]
    return watchpoint_of(source, nodes[-1], kind) if nodes and _start(span) < _end(span) else None


def watchpoint_of(source: SourceFile, node: ast.stmt | ast.expr, kind: str) -> Watchpoint:
    position = [node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0]
    return Watchpoint(path=source.path, position=position, kind=kind)


def span_of(watchpoint: Watchpoint, sources: SourceStore) -> Span:
    line, column, end_line, end_column = watchpoint["position"]
    node = ast.Pass(lineno=line, col_offset=column, end_lineno=end_line, end_col_offset=end_column)
    return sources.read(watchpoint["path"]).span(node)


def definition_at(source: SourceFile, span: Span) -> str:
    """The name of the enclosing definition, such as `Net.forward`; empty at the top level."""
    names = []
    for node in enclosing(source, span):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            names.append(node.name)
            if isinstance(node, ast.FunctionDef):
                break
    return ".".join(names[:2])
