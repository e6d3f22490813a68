"""Finds the explained expression under the cursor."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterable

from gradsight.results.explanations import Explanation


def explanation_at(rows: Iterable[Explanation], cell: int, line: int, column: int) -> Explanation | None:
    """The innermost expression, if the cursor is on its own name, operator or brackets.

    In `w - lr * g` the cursor on `lr` is inside two tensor expressions, yet it points at a number.
    """
    around = [row for row in rows if row.span.cell == cell and row.span.contains(line, column)]
    if not around:
        return None
    innermost = max(
        around,
        key=lambda row: (
            row.span.line,
            row.span.column,
            -row.span.end_line,
            -row.span.end_column,
            row.is_target,
        ),
    )
    return innermost if _is_on_own_text(innermost, line, column) else None


def _is_on_own_text(row: Explanation, line: int, column: int) -> bool:
    lines = row.text.split("\n")
    index = line - row.span.line
    offset = column - (row.span.column if index == 0 else 1)
    if index >= len(lines) or not lines[index][offset : offset + 1].strip():
        return False
    try:
        with warnings.catch_warnings(record=True):
            expression = ast.parse(f"(\n{row.text}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return True  # a parameter with its annotation
    cursor = index + 2, len(lines[index][:offset].encode())
    return not any(
        (part.lineno, part.col_offset) <= cursor < (part.end_lineno or 0, part.end_col_offset or 0)
        for part in _operands(expression)
    )


def _operands(expression: ast.expr) -> list[ast.expr | ast.keyword]:
    """The parts that have a value of their own. The name of a called function stands for its result."""
    if isinstance(expression, ast.Call) and isinstance(expression.func, ast.Name | ast.Attribute):
        return [*_operands(expression.func), *expression.args, *expression.keywords]
    return [part for part in ast.iter_child_nodes(expression) if isinstance(part, ast.expr | ast.keyword)]
