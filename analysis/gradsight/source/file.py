"""A parsed script or notebook."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from gradsight.source.spans import Span

Located = ast.expr | ast.stmt | ast.arg | ast.keyword | ast.alias


@dataclass(eq=False)
class SourceFile:
    """One program. A notebook's code cells are joined in document order."""

    path: str
    lines: list[str]  # without their line ends, numbered as `tree` numbers them
    tree: ast.Module  # always present: statements that do not parse are left out

    def span(self, node: Located) -> Span:
        end_line = node.end_lineno or node.lineno
        return Span(
            self.path,
            0,
            node.lineno,
            self._column(node.lineno, node.col_offset),
            end_line,
            self._column(end_line, node.end_col_offset or 0),
        )

    def text(self, node: Located) -> str:
        """The node's source as written, with "\\n" between lines."""
        end_line = node.end_lineno or node.lineno
        lines = self.lines[node.lineno - 1 : end_line]
        lines[-1] = lines[-1][: self._column(end_line, node.end_col_offset or 0) - 1]
        lines[0] = lines[0][self._column(node.lineno, node.col_offset) - 1 :]
        return "\n".join(lines)

    def _column(self, line: int, byte_offset: int) -> int:
        text = self.lines[line - 1]
        return 1 + (byte_offset if text.isascii() else len(text.encode()[:byte_offset].decode()))
