"""A syntax node that knows its file and its parents."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gradsight.source.file import SourceFile, first_line_of
from gradsight.source.spans import Span

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.While)
Kind = type | tuple[type, ...]


@dataclass(frozen=True, slots=True)
class Spot:
    node: Any  # its kind is checked with `is_a` or a pattern
    source: SourceFile = field(compare=False)
    parent: Spot | None = field(default=None, compare=False)

    @classmethod
    def top(cls, source: SourceFile) -> Spot:
        return cls(source.tree, source)

    @classmethod
    def at(cls, source: SourceFile, span: Span) -> Spot | None:
        """The smallest statement, expression or keyword that covers the span."""
        line = source.tree_line(span.cell, span.line)
        found, waiting = None, [cls.top(source)]
        while waiting:
            for child in waiting.pop().children():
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
        return self.source.text(self.node)

    @property
    def first_line(self) -> int:
        return first_line_of(self.node)

    def is_a(self, kind: Kind) -> bool:
        return isinstance(self.node, kind)

    def child(self, node: Any) -> Spot:
        return Spot(node, self.source, self)

    def part(self, name: str) -> Spot:
        return self.child(getattr(self.node, name))

    def parts(self, name: str) -> list[Spot]:
        """Empty if the node has no such list."""
        nodes = getattr(self.node, name, None)
        return [self.child(node) for node in nodes] if isinstance(nodes, list) else []

    def children(self) -> Iterator[Spot]:
        return map(self.child, ast.iter_child_nodes(self.node))

    def walk(self, kind: Kind = ast.AST, into_functions: bool = False) -> Iterator[Spot]:
        """Itself and all below it, outer before inner."""
        if self.is_a(kind):
            yield self
        for child in self.children():
            if into_functions or not child.is_a((*FUNCTIONS, ast.ClassDef)):
                yield from child.walk(kind, into_functions)

    def outwards(self) -> Iterator[Spot]:
        spot: Spot | None = self
        while spot is not None:
            yield spot
            spot = spot.parent

    def inside(self, kind: Kind) -> Spot | None:
        """The nearest of that kind around it, itself included."""
        return next((spot for spot in self.outwards() if spot.is_a(kind)), None)

    def contains(self, other: Spot) -> bool:
        return self in other.outwards()

    def precedes(self, other: Spot) -> bool:
        return self.source is other.source and self._start < other._start

    @property
    def _start(self) -> tuple[int, int]:
        return self.node.lineno, self.node.col_offset

    @property
    def statement(self) -> Spot:
        return self.inside(ast.stmt) or self

    @property
    def scope(self) -> Spot:
        """The function or the file."""
        return self.inside(FUNCTIONS) or Spot.top(self.source)

    @property
    def loops(self) -> list[Spot]:
        """Those around it in its own scope, innermost first."""
        scope = self.scope
        return [spot for spot in self.outwards() if spot.is_a(LOOPS) and spot != self and spot.scope == scope]

    @property
    def siblings(self) -> list[Spot]:
        """The block of its statement."""
        statement = self.statement
        if statement.parent is not None:
            for name in ("body", "orelse", "finalbody"):
                if statement in (block := statement.parent.parts(name)):
                    return block
        return [statement]

    @property
    def earlier(self) -> list[Spot]:
        block = self.siblings
        return block[: block.index(self.statement)]

    @property
    def later(self) -> list[Spot]:
        block = self.siblings
        return block[block.index(self.statement) + 1 :]

    def beside(self, other: Spot) -> Spot | None:
        """The statement around it that shares a block with the other's statement."""
        block = other.siblings
        return next((spot for spot in self.outwards() if spot in block), None)

    @property
    def name(self) -> str:
        """The last word of a name or an attribute, or of what a call calls."""
        node = self.node.func if self.is_a(ast.Call) else self.node
        return str(getattr(node, "attr", None) or getattr(node, "id", ""))

    @property
    def receiver(self) -> Spot | None:
        """`x` in `x.name` and `x.name(...)`."""
        spot = self.part("func") if self.is_a(ast.Call) else self
        return spot.part("value") if spot.is_a(ast.Attribute) else None

    def is_call(self, *names: str) -> bool:
        return self.is_a(ast.Call) and self.name in names

    def calls(self, *names: str) -> list[Spot]:
        return [spot for spot in self.walk(ast.Call) if spot.name in names]

    def keyword(self, name: str) -> Spot | None:
        return next((keyword for keyword in self.parts("keywords") if keyword.node.arg == name), None)

    def is_constant(self, value: object) -> bool:
        return self.is_a(ast.Constant) and self.node.value is value

    def same_as(self, other: Spot) -> bool:
        return self.is_a(ast.expr) and ast.unparse(self.node) == ast.unparse(other.node)
