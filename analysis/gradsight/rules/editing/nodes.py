"""A syntax node that knows its file and its parents."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from gradsight.rules.editing.budget import cached_in_search, count_visits
from gradsight.source.file import SourceFile, first_line_of
from gradsight.source.spans import Span

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.While)
VARIABLES = (ast.Name, ast.Attribute)
_END = attrgetter("end_lineno", "end_col_offset")
Kind = type | tuple[type, ...]


@dataclass(frozen=True, slots=True)
class SyntaxNode:
    node: Any  # its kind is checked with `is_a` or a pattern
    source: SourceFile = field(compare=False)
    parent: SyntaxNode | None = field(default=None, compare=False)

    @classmethod
    def top(cls, source: SourceFile) -> SyntaxNode:
        return cls(source.tree, source)

    @classmethod
    def at(cls, source: SourceFile, span: Span) -> SyntaxNode | None:
        """The smallest statement, expression or keyword that covers the span."""
        line = source.tree_line(span.cell, span.line)
        found, waiting = None, [cls.top(source)]
        while waiting:
            for child in _children_near(waiting.pop(), line, span.column):
                if not child.is_a((ast.stmt, ast.expr, ast.keyword)):
                    waiting.append(child)
                elif child.first_line <= line <= child.node.end_lineno:
                    own = child.span
                    starts = line < child.node.lineno or (own.line, own.column) <= (span.line, span.column)
                    if starts and (span.end_line, span.end_column) <= (own.end_line, own.end_column):
                        found, waiting = child, [child]
                        break
        return found

    @property
    def span(self) -> Span:
        return self.source.span(self.node)

    @property
    def text(self) -> str:
        count_visits(1)
        return self.source.text(self.node)

    @property
    def normalised(self) -> str:
        """Its text without its own layout."""
        return unparsed(self.node)

    @property
    def quoted(self) -> str:
        """Its text in backticks, shortened for the title of a fix."""
        text = " ".join(self.text.split())
        return f"`{text if len(text) <= 40 else text[:39] + '…'}`"

    @property
    def first_line(self) -> int:
        return first_line_of(self.node)

    def is_a(self, kind: Kind) -> bool:
        return isinstance(self.node, kind)

    def child(self, node: Any) -> SyntaxNode:
        return SyntaxNode(node, self.source, self)

    def part(self, name: str) -> SyntaxNode:
        return self.child(getattr(self.node, name))

    def parts(self, name: str) -> list[SyntaxNode]:
        """Empty if the node has no such list."""
        nodes = getattr(self.node, name, None)
        return _counted([self.child(node) for node in nodes]) if isinstance(nodes, list) else []

    def children(self) -> Iterator[SyntaxNode]:
        return map(self.child, ast.iter_child_nodes(self.node))

    def walk(self, kind: Kind = ast.AST, into_functions: bool = False) -> Iterator[SyntaxNode]:
        """Itself and all below it, outer before inner."""
        found = _below(self, kind, into_functions)
        count_visits(1 + len(found))
        return iter(found)

    def outwards(self) -> Iterator[SyntaxNode]:
        syntax: SyntaxNode | None = self
        while syntax is not None:
            yield syntax
            syntax = syntax.parent

    def inside(self, kind: Kind) -> SyntaxNode | None:
        """The nearest of that kind around it, itself included."""
        count_visits(1)
        return next((syntax for syntax in self.outwards() if syntax.is_a(kind)), None)

    def contains(self, other: SyntaxNode) -> bool:
        return self in other.outwards()

    def precedes(self, other: SyntaxNode) -> bool:
        return self.source is other.source and self._start < other._start

    @property
    def _start(self) -> tuple[int, int]:
        return self.node.lineno, self.node.col_offset

    @property
    def statement(self) -> SyntaxNode:
        return self.inside(ast.stmt) or self

    @property
    def scope(self) -> SyntaxNode:
        """The function or the file."""
        return self.inside(FUNCTIONS) or SyntaxNode.top(self.source)

    @property
    def function_name(self) -> str:
        """Of the function around it; empty at the top level."""
        return str(getattr(self.scope.node, "name", ""))

    @property
    def loops(self) -> list[SyntaxNode]:
        """Those around it in its own scope, innermost first."""
        scope = self.scope
        return [
            syntax
            for syntax in self.outwards()
            if syntax.is_a(LOOPS) and syntax != self and syntax.scope == scope
        ]

    @property
    def siblings(self) -> list[SyntaxNode]:
        """The block of its statement."""
        return _counted(self._place[0][:])

    @property
    def _place(self) -> tuple[list[SyntaxNode], int]:
        statement = self.statement
        places = _places_in(statement.parent) if statement.parent else {}
        return places.get(statement.node) or ([statement], 0)

    @property
    def previous(self) -> SyntaxNode | None:
        block, index = self._place
        return block[index - 1] if index else None

    @property
    def earlier(self) -> list[SyntaxNode]:
        block, index = self._place
        return _counted(block[:index])

    @property
    def later(self) -> list[SyntaxNode]:
        block, index = self._place
        return _counted(block[index + 1 :])

    def beside(self, other: SyntaxNode) -> SyntaxNode | None:
        """The statement around it that shares a block with the other's statement."""
        block = other.siblings
        return next((syntax for syntax in self.outwards() if syntax in block), None)

    @property
    def name(self) -> str:
        """The last word of a name or an attribute, or of what a call calls."""
        node = self.node.func if self.is_a(ast.Call) else self.node
        return str(getattr(node, "attr", None) or getattr(node, "id", ""))

    @property
    def receiver(self) -> SyntaxNode | None:
        """`x` in `x.name` and `x.name(...)`."""
        syntax = self.part("func") if self.is_a(ast.Call) else self
        return syntax.part("value") if syntax.is_a(ast.Attribute) else None

    def is_call(self, *names: str) -> bool:
        return self.is_a(ast.Call) and self.name in names

    def calls(self, *names: str) -> list[SyntaxNode]:
        found = _calls(self, names)
        count_visits(1 + len(found))
        return found[:]

    def keyword(self, name: str) -> SyntaxNode | None:
        return next((keyword for keyword in self.parts("keywords") if keyword.node.arg == name), None)

    def is_constant(self, value: object) -> bool:
        return self.is_a(ast.Constant) and self.node.value is value

    def same_as(self, other: SyntaxNode) -> bool:
        return self.is_a(ast.expr) and unparsed(self.node) == unparsed(other.node)


@cached_in_search
def unparsed(node: ast.AST) -> str:
    return ast.unparse(node)


def _counted(block: list[SyntaxNode]) -> list[SyntaxNode]:
    count_visits(1 + len(block) // 8)  # most callers only compare its statements, or take one
    return block


@cached_in_search
def _below(root: SyntaxNode, kind: Kind, into_functions: bool) -> list[SyntaxNode]:
    found, pending = [], [root]
    while pending:
        syntax = pending.pop()
        if isinstance(syntax.node, kind):
            found.append(syntax)
        pending += [
            syntax.child(node)
            for node in reversed(list(ast.iter_child_nodes(syntax.node)))
            if into_functions or not isinstance(node, (*FUNCTIONS, ast.ClassDef))
            if not isinstance(node, ast.expr_context)
        ]
    return found


@cached_in_search
def _calls(root: SyntaxNode, names: tuple[str, ...]) -> list[SyntaxNode]:
    return [syntax for syntax in _below(root, ast.Call, False) if syntax.name in names]


@cached_in_search
def _places_in(parent: SyntaxNode) -> dict[ast.AST, tuple[list[SyntaxNode], int]]:
    """The block of each of its statements, and the index there."""
    blocks = map(parent.parts, ("body", "orelse", "finalbody"))
    return {syntax.node: (block, index) for block in blocks for index, syntax in enumerate(block)}


def _children_near(parent: SyntaxNode, line: int, column: int) -> Iterator[SyntaxNode]:
    """Without the statements that end before the place or start after its line."""
    for _, held in ast.iter_fields(parent.node):
        nodes = held if isinstance(held, list) else [held]
        is_block = bool(nodes) and isinstance(nodes[0], ast.stmt)
        start = bisect_left(nodes, (line, column - 1), key=_END) if is_block else 0
        for index in range(start, len(nodes)):
            if is_block and first_line_of(nodes[index]) > line:
                break
            if isinstance(nodes[index], ast.AST):
                yield parent.child(nodes[index])
