"""Loops over a model's parameters, as for a gradient norm, a moving average or a custom optimizer.

A pass that touches only its own tensors and some totals is run once for each kind of item, and its effects
are repeated for the others. Where it looks each item up, as in `state[p]`, the loop's first run takes them
all, and the paths that they took then tell their kinds apart.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable
from typing import Final

from gradsight.domain.tensors import Tensor
from gradsight.domain.values import PossiblyUnbound, Series, Tuple, Value, present
from gradsight.interp.context import Context
from gradsight.interp.parameter_effects import PassEffects
from gradsight.semantics.tensors.state import grad_of
from gradsight.source.file import SourceFile, cached_on_file

_LEAST_ITEMS: Final = 12
_LOOKUPS: Final = frozenset({"get", "index", "pop", "setdefault", "data_ptr"})
_LOGGING: Final = frozenset({"debug", "info", "warning", "add_histogram", "add_scalar"})

Path = frozenset[ast.AST]  # the statements that a pass ran


def _parts(item: Value) -> list[Value]:
    item = present(item)
    return [part for one in item.items.values for part in _parts(one)] if type(item) is Tuple else [item]


def _named_parts(target: ast.expr, item: Value) -> list[tuple[str, Value]]:
    item = present(item)
    if type(target) is ast.Tuple and type(item) is Tuple and len(target.elts) == len(item.items.values):
        pairs = zip(target.elts, item.items.values, strict=True)
        return [part for pair in pairs for part in _named_parts(*pair)]
    return [(getattr(target, "id", ""), part) for part in _parts(item)]


def _labels(node: ast.AST) -> Iterable[ast.AST | None]:
    """The parts in which an item's name only labels a value, or is respelled to do so."""
    match node:
        case ast.Subscript(slice=key):
            return [key]
        case ast.Dict(keys=keys):
            return keys
        case ast.Call(func=ast.Name(id="print"), args=printed):
            return printed
        case ast.Call(func=ast.Attribute(attr=method), args=[label, *_]) if method in _LOGGING:
            return [label]
        case ast.Assign(
            targets=[ast.Name(id=target)],
            value=ast.Call(func=ast.Attribute(value=ast.Name(id=source) as name, attr="replace")),
        ) if target == source:
            return [name]
    return ()


@cached_on_file
def _read_beyond_labels(file: SourceFile, code: ast.AST) -> set[str]:
    """The names that it reads for more. The empty name stands for any other target."""
    labels = {part for node in ast.walk(code) for one in _labels(node) if one for part in ast.walk(one)}
    names = (node for node in ast.walk(code) if type(node) is ast.Name and type(node.ctx) is ast.Load)
    return {name.id for name in names if name not in labels} | {""}


@cached_on_file
def _nodes_in(file: SourceFile, code: ast.AST) -> frozenset[ast.AST]:
    return frozenset(ast.walk(code))


def _tests_identity(node: ast.AST) -> bool:
    match node:
        case ast.Compare(left=ast.Constant()) | ast.Compare(comparators=[ast.Constant()]):
            return False
        case ast.Compare(ops=[ast.In() | ast.NotIn() | ast.Is() | ast.IsNot()]) | ast.Name(id="id" | "next"):
            return True
    return False


def _looks_up(node: ast.AST) -> bool:
    is_indexed = type(node) is ast.Subscript and type(node.slice) is not ast.Constant
    return is_indexed or (type(node) is ast.Attribute and node.attr in _LOOKUPS)


class ParameterLoop:
    def __init__(
        self, cx: Context, target: ast.expr, code: ast.AST, key: object, dead: Collection[str]
    ) -> None:
        self.cx, self.target, self.code, self.dead = cx, target, code, dead
        self.read = _read_beyond_labels(cx.activation.scope.file, code)
        self.paths = cx.program.parameter_paths.setdefault(key, {})  # of each item, when it was last met
        self.is_first_run = not self.paths
        self.passes: dict[object, tuple[Path, PassEffects] | None] = {}  # by the kind of item
        self.verdicts: dict[Path, bool] = {}

    @staticmethod
    def over(
        cx: Context, series: Series, target: ast.expr, code: ast.AST, dead: Collection[str]
    ) -> ParameterLoop | None:
        """`code` is the loop, or the whole comprehension."""
        if series.distinct < _LEAST_ITEMS or (cx.observer is not None and cx.observer.needs_every_pass):
            return None
        first = next((one for one in _parts(series.at(0)) if type(one) is Tensor and one.is_parameter), None)
        return ParameterLoop(cx, target, code, (target, first, series.distinct), dead) if first else None

    def _kind(self, index: int, item: Value, parts: list[tuple[str, Value]]) -> object:
        kind: list[object] = [
            type(item) is PossiblyUnbound,
            self.is_first_run or self.paths.get(index, index),
        ]
        for name, part in parts:
            if type(part) is Tensor and not (part.options or part.is_group):
                grad, node = grad_of(self.cx, part), part.node
                kind += (
                    node.requires_grad,
                    node.is_leaf,
                    grad.flags,
                    id(grad.filled),
                    part.escaped,
                    part.meta[:2],
                )
            elif name in self.read or type(part) is Tensor:
                kind.append(part)
        return tuple(kind)

    def _stands_for_others(self, path: Path) -> bool:
        if path not in self.verdicts:
            own = _nodes_in(self.cx.activation.scope.file, self.code)
            nodes = own.union(*map(ast.walk, path - own))
            is_sorted = not self.is_first_run and isinstance(self.code, ast.stmt)
            may_differ = any(map(_tests_identity, nodes)) or (not is_sorted and any(map(_looks_up, nodes)))
            self.verdicts[path] = not may_differ
        return self.verdicts[path]

    def run_pass(self, index: int, item: Value, run: Callable[[], Path | None]) -> bool:
        """`run` gives None if no path goes on after it."""
        cx, log = self.cx, self.cx.log
        parts = _named_parts(self.target, item)
        kind, own = self._kind(index, item, parts), [part for _, part in parts if type(part) is Tensor]
        if (known := self.passes.get(kind)) is not None:
            self.paths[index] = known[0]
            known[1].repeat(cx, own)
            return True
        start, exits, escaped = cx.heap.checkpoint(), cx.activation.pending, len(log.escaped_nodes)
        counts = log.counts()
        if (path := run()) is None:
            return False
        self.paths[index] = path
        if kind not in self.passes:
            self.passes[kind] = None
            has_lost = self.is_first_run and len(log.escaped_nodes) > escaped
            if cx.activation.pending == exits and not has_lost and self._stands_for_others(path):
                if (effects := PassEffects.since(cx, start, own, log.since(counts), self.dead)) is not None:
                    self.passes[kind] = path, effects
        return True
