"""The limits on a file's size and nesting, which keep time and memory bounded."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from itertools import accumulate

from gradsight.source.errors import SourceTooLarge

MAX_CODE_MB = 5
MAX_NOTEBOOK_MB = 200  # with its outputs
MAX_DEPTH = 1000


def check_size(size: int, limit_mb: int) -> None:
    if size > limit_mb * 2**20:
        raise SourceTooLarge(f"its size is over the limit of {limit_mb} MB")


def too_deep() -> SourceTooLarge:
    return SourceTooLarge(f"its code nests or chains deeper than the limit of {MAX_DEPTH} levels")


def check_depth(tree: ast.Module, lines: Sequence[str]) -> None:
    """Refuses deep nesting at a fixed depth, since Python's own limit varies with its version and stack."""
    offsets = [0, *accumulate(map(len, lines))]
    pending: list[tuple[ast.AST, int]] = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise too_deep()
        if isinstance(node, ast.expr | ast.stmt) and not getattr(node, "decorator_list", None):
            # Each level takes a character at least, so short code needs no visit.
            end_line = min(node.end_lineno or node.lineno, len(lines))
            if depth + offsets[end_line] - offsets[node.lineno - 1] < MAX_DEPTH:
                continue
        pending.extend((child, depth + 1) for child in ast.iter_child_nodes(node))
