"""Decides the state of each tensor: above all, which leaves get a gradient from the subject."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gradsight.results.flow import State
from gradsight.trace.events import Backward
from gradsight.trace.graph import Cut, Node, Origin, Tensor
from gradsight.trace.paths import backward_reach
from gradsight.trace.trace import Trace
from gradsight.trace.tri import Tri, either
from gradsight.views.flow.subjects import Subject
from gradsight.views.parameters import parameter_reach


class NodeState(NamedTuple):
    state: State
    detail: str
    reached: Tri


_GETS_GRAD = NodeState(State.LEAF, "gets .grad", True)
_FROZEN = NodeState(State.FROZEN, "frozen", False)


class _BackwardPass:
    """The tensors whose `.grad` one backward pass fills. Without an event, the pass is hypothetical."""

    def __init__(self, reach: Mapping[Node, Tri], event: Backward | None) -> None:
        self.reach, self.event = reach, event
        self.expected = parameter_reach(event) if event else {}
        self._has_unknowns = any(node.origin is Origin.UNKNOWN for node in reach)
        self._trainable = set(event.trainable) if event else None
        self.filled: dict[Tensor, Tri] = {}
        if event and event.targets:
            self.filled = {target.tensor: target.reached for target in event.targets}
            return
        for node, certain in reach.items():
            if node.is_leaf is not False and (tensor := node.owner) and not self.is_frozen(tensor):
                sure = (certain and node.is_leaf and node.requires_grad) or None
                self.filled[tensor] = either(self.filled.get(tensor, False), sure)

    def is_frozen(self, tensor: Tensor) -> bool:
        return bool(tensor.is_parameter) and self._trainable is not None and tensor not in self._trainable

    def fills(self, tensor: Tensor) -> Tri:
        hidden = tensor.escaped and self._has_unknowns and not self.is_frozen(tensor)
        return self.filled.get(tensor, None if hidden else False)


def _model_of(tensor: Tensor) -> object:
    return [tensor, *tensor.holders()][-1]


class GradientStates:
    """The states to draw. Of the runs of a call in a loop, the one that trains most is drawn.

    A parameter that the other runs treat differently is unknown.
    """

    def __init__(self, subject: Subject, trace: Trace) -> None:
        if subject.node is not None:
            passes = [_BackwardPass(backward_reach([subject.node]), None)]
        else:
            passes = [_BackwardPass(event.reach, event) for event in subject.backwards]
        self._drawn = drawn = max(passes, key=lambda run: sum(v is not False for v in run.expected.values()))
        self._others = [(run, set(map(_model_of, run.expected))) for run in passes if run is not drawn]
        self.roots = drawn.event.roots if drawn.event else (subject.node,) if subject.node else ()
        self.time = (drawn.event or self.roots[0]).at.time
        # The parameters to show even if nothing connects them.
        self.expected = list(drawn.expected)
        self._trained_by: dict[Tensor | None, Backward] = {
            node.owner: event for event in reversed(trace.of(Backward)) for node in event.reach
        }
        self._is_partial = trace.partial

    def of_trainable(self, tensor: Tensor, states: list[Node]) -> NodeState:
        """`states` are the nodes as which the graph uses it."""
        answer = self._drawn.fills(tensor)
        model = _model_of(tensor)
        others = {run.fills(tensor) for run, models in self._others if model in models}
        if {True, False} <= {answer, *others}:
            return NodeState(State.UNKNOWN, "gets .grad in some passes", None)
        if answer is None or None in others:
            return NodeState(State.UNKNOWN, "may get .grad", None)
        if answer:
            return _GETS_GRAD
        if self._drawn.is_frozen(tensor) or {node.requires_grad for node in states} == {False}:
            return _FROZEN
        return self._missed(tensor)

    def _missed(self, tensor: Tensor) -> NodeState:
        if other := self._trained_by.get(tensor):
            here = self._drawn.event is not None and other.at.span == self._drawn.event.at.span
            where = "from here" if here else "here, trained elsewhere"
            return NodeState(State.IDLE, f"no gradient {where}", False)
        is_fully_known = not (tensor.outlives or tensor.escaped or self._is_partial)
        if tensor.optimizers and is_fully_known and (self._drawn.event or self._trained_by):
            return NodeState(State.UNREACHED, "in an optimizer, gets no gradient", False)
        if self._drawn.event and not self._drawn.reach:
            return NodeState(State.UNREACHED, "gets no gradient", False)
        return NodeState(State.IDLE, "no gradient from here", False)

    def of_value(self, node: Node) -> NodeState:
        reached = self._drawn.reach.get(node, False)
        if node.requires_grad is False or (node.cut is Cut.MODE and node.is_leaf):
            was_frozen = node.origin is Origin.FLAG and node.inputs[0].requires_grad
            return _FROZEN if was_frozen else NodeState(State.UNTRACKED, "untracked", False)
        if node.requires_grad is None or node.is_leaf is None:
            detail = "requires grad" if node.requires_grad else "unknown"
            return NodeState(State.UNKNOWN, detail, reached and None)
        if not node.is_leaf:
            return NodeState(State.NON_LEAF, "non-leaf", reached)
        tensor = node.owner
        if tensor is None or tensor.options:
            return NodeState(State.UNKNOWN, "one of several leaves", reached)
        return self.of_trainable(tensor, [node])
