"""Cuts a failing program down to the bone.

Hypothesis shrinks towards the grammar's fixed skeleton and stops at one failure; this removes the
skeleton too, and lets a long run go on.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterator

from tests.differential.properties import replaced
from tests.harness.syntax import first_line


def shrink(source: str, still_fails: Callable[[str], bool]) -> str:
    before = ""
    while source != before:
        before = source
        for variants_of in (_with_fewer_statements, _with_simpler_values):
            tried = 0
            while candidate := next(itertools.islice(variants_of(source), tried, None), None):
                if len(candidate) < len(source) and _parses(candidate) and still_fails(candidate):
                    source = candidate
                else:
                    tried += 1
    return source


def _with_fewer_statements(source: str) -> Iterator[str]:
    """Last first, so that a name's uses go before its definition."""
    lines = source.splitlines(keepends=True)
    found = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt))
    for node in sorted(found, key=lambda node: (-node.end_lineno, node.lineno)):
        before, after = lines[: first_line(node) - 1], lines[node.end_lineno :]
        if not (isinstance(node, ast.ImportFrom) and node.module == "outside"):
            yield "".join(before + after)
        if isinstance(node, ast.If | ast.For | ast.With):
            body = lines[node.body[0].lineno - 1 : node.body[-1].end_lineno]
            yield "".join(before + [line[4:] for line in body] + after)


def _with_simpler_values(source: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp | ast.Subscript | ast.IfExp):
            parts = (part for part in ast.walk(node) if isinstance(part, ast.Call | ast.BinOp | ast.Name))
            for part in parts:
                text = f"({ast.unparse(part)})" if isinstance(part, ast.BinOp) else ast.unparse(part)
                if part is not node and text not in ("torch", "nn", "F"):
                    yield replaced(source, node, text)


def _parses(source: str) -> bool:
    try:
        compile(source, "", "exec")
    except SyntaxError:
        return False
    return True
