"""Follows values that leave torch as Python numbers or arrays, so that a cut through them has an edge."""

from __future__ import annotations

import ast
from collections import deque
from typing import Any

import torch

from gradsight.recorder.call_stack import CallStack, variables_of
from gradsight.recorder.log import EventLog
from gradsight.recorder.records import amend
from gradsight.recorder.tensors import UNRECORDED, Graph, TensorState
from gradsight.trace.graph import Cut, Node, Origin
from gradsight.trace.measurements import GraphCut
from gradsight.trace.paths import ancestry
from gradsight.trace.points import Frame

_REMEMBERED = 256
_IMPORTS = ("torch.tensor", "torch.as_tensor", "torch.asarray", UNRECORDED)  # `from_numpy` is not seen


def _arithmetic(expression: Any) -> list[Any]:
    """The operands of an expression that is made of arithmetic operators."""
    parts = [expression]
    for part in parts:
        if isinstance(part, (ast.BinOp, ast.UnaryOp, ast.AugAssign)):
            parts += [child for child in ast.iter_child_nodes(part) if isinstance(child, ast.expr)]
    return parts


class Exports:
    def __init__(self, stack: CallStack, graph: Graph, log: EventLog) -> None:
        self._stack, self._graph, self._log = stack, graph, log
        self._floats: dict[int, tuple[float, Node]] = {}  # each is kept alive, so its id stays its own
        self._exports: deque[Node] = deque(maxlen=_REMEMBERED)  # since the last backward
        self._terms: dict[tuple[Frame, Any], Node] = {}  # by a syntax node or a variable, since then too

    def add(self, label: str, is_number: bool, source: TensorState, value: Any) -> None:
        node = source.node
        if not (node.requires_grad or node.inputs):
            return
        cut = Cut.NUMBER if is_number else Cut.ARRAY
        made = self._graph.node(
            Origin.OPERATION, label, self._stack.now(of_operator=True), None, (node,), cut
        )
        if not made.at.by_framework:
            self._exports.append(made)
        if node.requires_grad and self._log.is_first((GraphCut, made.at.span)):
            self._log.add(GraphCut(made.at, made))
        if type(value) is float and node.requires_grad and not made.at.by_framework:
            self._note_term(made)
        if type(value) is float:
            self._floats[id(value)] = value, made
            if len(self._floats) > _REMEMBERED:
                del self._floats[next(iter(self._floats))]

    def _note_term(self, number: Node) -> None:
        """Notes the expression that gives the number, through `return`, and the variable that gets it."""
        if len(self._terms) > _REMEMBERED:
            self._terms.clear()
        for call in reversed(self._stack.calls):
            statement = call.site.statement
            self._terms[call.frame, call.site.node] = number
            if call.site.node not in _arithmetic(getattr(statement, "value", None)):
                return
            if not isinstance(statement, ast.Return):
                target = getattr(statement, "targets", [getattr(statement, "target", None)])[0]
                if isinstance(target, ast.Name):
                    self._terms[call.frame, target.id] = number
                return

    def terms_of(self, values: Any) -> list[Node]:
        """For a sum with a float, the export that the source computes it from, as in `w * x.item()`."""
        if not self._terms or not self._stack.calls or not any(type(value) is float for value in values):
            return []
        call = self._stack.current
        sides = [getattr(call.site.node, name, None) for name in ("left", "right", "value")]
        # The side that holds the tensor may have a number in it too, as a weight or an earlier term.
        variables = variables_of(self._stack.user_frames()[0][0])
        keys = (
            (call.frame, getattr(part, "id", part))
            for parts in map(_arithmetic, filter(None, sides))
            if not any(isinstance(variables.get(getattr(part, "id", "")), torch.Tensor) for part in parts)
            for part in parts
        )
        return [self._terms[key] for key in keys if key in self._terms][:1]

    def nodes_of(self, values: Any) -> list[Node]:
        """The nodes of those arguments that are the very floats that `item()` returned."""
        found = []
        for value in values if self._floats else ():
            if type(value) is float and id(value) in self._floats:
                found.append(self._floats[id(value)][1])
            elif type(value) is list and value and type(value[0]) is float:
                found += self.nodes_of(value)
        return found

    def connect(self, root: Node) -> None:
        """Gives a loss that has lost all its history the exports that it may have been computed from.

        Arithmetic in Python or numpy is not seen, so each source of the loss gets the last earlier export.
        """
        exports, self._exports = self._exports, deque(maxlen=_REMEMBERED)
        self._floats.clear()
        self._terms.clear()
        if not exports:
            return
        sources = []
        for node in ancestry([root]):
            if node.requires_grad and node.owner and (node.owner.is_parameter or node.owner.optimizers):
                return
            if not node.inputs and not node.requires_grad and node.label in _IMPORTS:
                sources.append(node)
        for source in sources:
            earlier = [export for export in exports if export.at.time < source.at.time]
            if earlier and earlier[-1].at.frame.started >= source.at.frame.started:
                amend(source, inputs=(earlier[-1],), live=(False,), origin=Origin.OPERATION)
