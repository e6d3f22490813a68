"""Edits of whole lines. They keep comments, and the file's own way of indenting."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from gradsight.rules.editing.budget import cached_in_search
from gradsight.rules.editing.expressions import Edits, joined, replace
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.source.file import SourceFile
from gradsight.source.lexing import indent_of
from gradsight.source.spans import Edit, Span


def _point(source: SourceFile, line: int, offset: int) -> Span:
    cell, own = source.cell_and_line(line)
    return Span(source.path, cell, own, offset + 1, own, offset + 1)


def _range(source: SourceFile, line: int, offset: int, end_line: int, end_offset: int) -> Span:
    start = _point(source, line, offset)
    return Span(
        source.path, start.cell, start.line, start.column, start.line + end_line - line, end_offset + 1
    )


def _bare(source: SourceFile, line: int) -> str:
    """Without the prompt that pasted code may have."""
    return source.lines[line - 1].removeprefix(source.prompt(line))


def _indent(statement: SyntaxNode) -> str:
    return indent_of(_bare(statement.source, statement.first_line))


def _has_own_lines(statement: SyntaxNode) -> bool:
    """Not so after `if x:` or beside a semicolon, nor as an `elif`."""
    lines, span = statement.source.lines, statement.span
    before = lines[statement.node.lineno - 1][
        len(statement.source.prompt(statement.node.lineno)) : span.column - 1
    ]
    after = lines[statement.node.end_lineno - 1][span.end_column - 1 :].strip()
    return not before.strip() and after[:1] in ("", "#") and not statement.text.startswith("elif")


def _can_shift(statements: Sequence[SyntaxNode]) -> bool:
    """Indenting would change a string that spans lines."""
    strings = (syntax.node for one in statements for syntax in one.walk((ast.Constant, ast.JoinedStr), True))
    one_cell = len({statement.span.cell for statement in statements}) == 1
    return (
        one_cell and all(map(_has_own_lines, statements)) and all(n.lineno == n.end_lineno for n in strings)
    )


def indent_unit(near: SyntaxNode) -> str:
    return _first_unit(near.outwards()) or _unit_of_file(near.source)


@cached_in_search
def _unit_of_file(source: SourceFile) -> str:
    return _first_unit(SyntaxNode.top(source).children()) or "    "


def _first_unit(nodes: Iterable[SyntaxNode]) -> str | None:
    for syntax in nodes:
        body = getattr(syntax.node, "body", None) if syntax.is_a(ast.stmt) else None
        if body and (unit := _indent(syntax.child(body[0])).removeprefix(_indent(syntax))):
            return unit
    return None


def _text(lines: Sequence[str], near: SyntaxNode) -> list[str]:
    """A leading tab in `lines` stands for one level."""
    unit, margin = indent_unit(near), near.source.prompt(near.first_line) + _indent(near)
    return [
        line and margin + unit * (len(line) - len(line.lstrip("\t"))) + line.lstrip("\t") for line in lines
    ]


def insert_before(syntax: SyntaxNode, *lines: str) -> Edits:
    """Above the comments that lead up to the statement."""
    statement = syntax.statement
    if not _has_own_lines(statement):
        return None
    source, line = statement.source, statement.first_line
    floor = previous.node.end_lineno if (previous := statement.previous) else line
    while line - 1 > floor and not source.starts_cell(line) and source.lines[line - 2].lstrip()[:1] == "#":
        line -= 1
    return [Edit(_point(source, line, 0), "".join(f"{text}\n" for text in _text(lines, statement)))]


def insert_after(syntax: SyntaxNode, *lines: str) -> Edits:
    statement = syntax.statement
    if not _has_own_lines(statement):
        return None
    source, line = statement.source, statement.node.end_lineno
    point = _point(source, line, len(source.lines[line - 1]))
    return [Edit(point, "".join(f"\n{text}" for text in _text(lines, statement)))]


def lines_of(statement: SyntaxNode) -> list[str] | None:
    """With its comments, in the form that the insertions take."""
    if not _can_shift([statement]):
        return None
    lines = [_bare(statement.source, n) for n in range(statement.first_line, statement.node.end_lineno + 1)]
    unit, result = indent_unit(statement), []
    for line in (line.removeprefix(_indent(statement)) for line in lines):
        depth = 0
        while line.startswith(unit):
            line, depth = line.removeprefix(unit), depth + 1
        result.append("\t" * depth + line)
    return result


def remove(syntax: SyntaxNode, keep_comment: bool = True) -> Edits:
    statement = syntax.statement
    parent, source = statement.parent, statement.source
    if len(statement.siblings) == 1 and parent is not None and not parent.is_a(ast.Module):
        is_bare_if = parent.is_a(ast.If) and not parent.node.orelse and "#" not in parent.text
        return remove(parent, keep_comment) if is_bare_if else replace(statement, "pass")
    if not _has_own_lines(statement):
        return None
    first, last = statement.first_line, statement.node.end_lineno
    tail = source.lines[last - 1][statement.span.end_column - 1 :]
    if keep_comment and tail.strip():
        comment = len(source.lines[last - 1]) - len(tail.lstrip())
        return [
            Edit(_range(source, first, len(source.prompt(first) + _indent(statement)), last, comment), "")
        ]
    if statement.later and source.cell_and_line(last + 1)[1] > 1:
        return [Edit(_range(source, first, 0, last + 1, 0), "")]
    if source.cell_and_line(first)[1] == 1:
        return [Edit(_range(source, first, 0, last, len(source.lines[last - 1])), "")]
    end = len(source.lines[last - 1])
    return [Edit(_range(source, first - 1, len(source.lines[first - 2]), last, end), "")]


def _suits(statement: SyntaxNode, anchor: SyntaxNode) -> bool:
    """Whether it means the same there: in its own function, or as a call on `self` in another method."""
    if anchor.scope == statement.scope:
        return True
    names = {one.name for one in statement.walk(ast.Name)}
    owner = statement.scope.parent
    is_method = owner is not None and owner.is_a(ast.ClassDef) and owner == anchor.scope.parent
    return is_method and statement.is_a(ast.Expr) and names == {"self"}


def move(syntax: SyntaxNode, *, before: SyntaxNode | None = None, after: SyntaxNode | None = None) -> Edits:
    lines = lines_of(syntax.statement)
    if lines is None or not all(_suits(syntax.statement, anchor) for anchor in (before, after) if anchor):
        return None
    placed = insert_before(before, *lines) if before else insert_after(after, *lines) if after else None
    return joined(remove(syntax, keep_comment=False), placed)


def _code_lines(statements: Sequence[SyntaxNode]) -> list[int]:
    source = statements[0].source
    numbers = range(statements[0].first_line, statements[-1].node.end_lineno + 1)
    return [number for number in numbers if _bare(source, number).strip()]


def enclose(statements: Sequence[SyntaxNode], header: str) -> Edits:
    """Puts neighbouring statements into a new block."""
    if not statements or not _can_shift(statements):
        return None
    source, indent, unit = statements[0].source, _indent(statements[0]), indent_unit(statements[0])
    first, *rest = _code_lines(statements)
    shifts = [Edit(_point(source, number, len(source.prompt(number))), unit) for number in rest]
    prompt = source.prompt(first)
    return [Edit(_point(source, first, len(prompt)), f"{indent}{header}\n{prompt}{unit}"), *shifts]


def lift(statements: Sequence[SyntaxNode]) -> Edits:
    """Takes the last statements of a block out of it. A block that is left empty loses its header."""
    block = statements[0].parent
    if block is None or not _can_shift(statements) or statements[-1].node.end_lineno != block.node.end_lineno:
        return None
    source, outer, inner = block.source, _indent(block), _indent(statements[0])
    numbers = _code_lines(statements)
    edits = []
    if not statements[0].earlier:
        header = block.node.lineno
        if not source.lines[header - 1].rstrip().endswith(":"):
            return None  # it has a comment, or spans lines
        edits.append(Edit(_range(source, header, 0, header + 1, 0), ""))
        numbers = [*range(header + 1, numbers[0]), *numbers]
    starts = {n: len(source.prompt(n)) for n in numbers if _bare(source, n).startswith(inner)}
    return edits + [
        Edit(_range(source, n, at + len(outer), n, at + len(inner)), "") for n, at in starts.items()
    ]


def hoist(statements: Sequence[SyntaxNode]) -> Edits:
    """Moves the first statements of a block, with their comments, to before its header."""
    block = statements[0].parent
    if block is None or statements[0].earlier or not statements[-1].later or not _can_shift(statements):
        return None
    source, header = block.source, block.node.lineno
    if not source.lines[header - 1].rstrip().endswith(":"):
        return None  # it has a comment, or spans lines
    last, inner = statements[-1].node.end_lineno, _indent(statements[0])
    if source.prompt(header):
        return None  # each line would need the prompt of its new place
    moved = [
        _indent(block) + line.removeprefix(inner) if line.startswith(inner) else line
        for line in source.lines[header:last]
    ]
    return [Edit(_range(source, header, 0, last + 1, 0), "\n".join([*moved, source.lines[header - 1], ""]))]
