"""Which variables carry no value from one pass of a loop to the next."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Final

from gradsight.source.file import SourceFile, cached_on_file, trait
from gradsight.source.usage import free_names, usage_of

_JUMPS: Final = (ast.Return, ast.Raise, ast.Break, ast.Continue)


def target_names(target: ast.expr | None) -> list[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for part in target.elts for name in target_names(part)]
    return [target.id] if isinstance(target, ast.Name) else []


class _Reads:
    """Collects the names that some path through a block reads before it assigns them."""

    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self.live: set[str] = set()

    def read(self, nodes: Iterable[ast.AST], assigned: frozenset[str]) -> None:
        for node in nodes:
            self.live |= usage_of(self.file, node).names.keys() - assigned

    def block(self, body: list[ast.stmt], assigned: frozenset[str]) -> frozenset[str]:
        """Gives the names that are certainly assigned at its end."""
        for statement in body:
            assigned = self.statement(statement, assigned)
        return assigned

    def statement(self, node: ast.stmt, assigned: frozenset[str]) -> frozenset[str]:
        match node:
            case ast.Assign():
                self.read([node], assigned)
                return assigned.union(*map(target_names, node.targets))
            case ast.AnnAssign(value=ast.expr()):
                self.read([node], assigned)
                return assigned.union(target_names(node.target))
            case ast.If():
                self.read([node.test], assigned)
                ends = [(self.block(arm, assigned), arm) for arm in (node.body, node.orelse)]
                going_on = [end for end, arm in ends if not (arm and isinstance(arm[-1], _JUMPS))]
                return going_on[0] & going_on[-1] if going_on else assigned
            case ast.For():
                self.read([node.iter, node.target], assigned)
                self.block(node.body, assigned.union(target_names(node.target)))
                self.block(node.orelse, assigned)
            case ast.While():
                self.read([node.test], assigned)
                self.block(node.body, assigned)
                self.block(node.orelse, assigned)
            case ast.With():
                self.read(node.items, assigned)
                entered = (target_names(item.optional_vars) for item in node.items)
                return self.block(node.body, assigned.union(*entered))
            case _:  # such as `total += x`, which reads what it binds
                usage = usage_of(self.file, node)
                self.live |= (usage.names.keys() | usage.bound) - assigned
        return assigned


@trait
def _captured_names(file: SourceFile, scope: ast.AST) -> list[str]:
    closures = usage_of(file, scope).closures
    return sorted({name for closure in closures for name in free_names(file, closure)})


@cached_on_file
def dead_names(file: SourceFile, loop: ast.For | ast.AsyncFor | ast.While, scope: ast.AST) -> frozenset[str]:
    """Those that no pass reads before it has assigned them. `scope` is the function or the module."""
    reads = _Reads(file)
    targets = frozenset(() if isinstance(loop, ast.While) else target_names(loop.target))
    reads.read([loop.test] if isinstance(loop, ast.While) else [], targets)
    reads.block(loop.body, targets)
    return targets | usage_of(file, loop).bound.difference(reads.live, _captured_names(file, scope))


@cached_on_file
def _places_read(file: SourceFile, function: ast.AST) -> dict[str, list[tuple[int, int]]]:
    places: dict[str, list[tuple[int, int]]] = {}
    for node in ast.walk(function):
        name = node.target if type(node) is ast.AugAssign else node
        if type(name) is ast.Name and (name is not node or type(name.ctx) is not ast.Store):
            places.setdefault(name.id, []).append((name.lineno, name.col_offset))
    return places


@cached_on_file
def temporaries(file: SourceFile, loop: ast.For | ast.AsyncFor | ast.While, function: ast.AST) -> list[str]:
    """The dead variables that the function reads nowhere but in the loop's body."""
    usage, places = usage_of(file, function), _places_read(file, function)
    if not usage.calls.isdisjoint(("locals", "vars", "eval", "exec")):
        return []
    first, last = loop.body[0], loop.body[-1]
    start, end = (first.lineno, first.col_offset), (last.end_lineno or 0, last.end_col_offset or 0)
    names = dead_names(file, loop, function).difference(usage.outer, _captured_names(file, function))
    return sorted(name for name in names if all(start <= place < end for place in places.get(name, ())))
