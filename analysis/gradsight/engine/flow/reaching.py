"""Decides the state of each tensor: above all, which leaves get a gradient from the subject."""

from __future__ import annotations

from typing import NamedTuple

from gradsight.domain.events import Backward, EventLog
from gradsight.domain.graph import Node
from gradsight.domain.tensors import Tensor, owner_of
from gradsight.engine.flow.locating import Subject
from gradsight.engine.inventory import parameter_reach
from gradsight.results.flow import State
from gradsight.semantics.autograd.walk import walk
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.tri import Tri, either


class Verdict(NamedTuple):
    state: State
    detail: str
    reached: Tri


_GETS_GRAD = Verdict(State.LEAF, "gets .grad", True)
_FROZEN = Verdict(State.FROZEN, "frozen", False)


class _Pass:
    """What one backward pass, run or imagined, gives a gradient."""

    def __init__(self, reach: dict[Node, Tri], event: Backward | None) -> None:
        self.reach, self.event = reach, event
        self.expected = parameter_reach(event) if event else {}
        self._has_unknowns = any(node.origin is Origin.UNKNOWN for node in reach)
        self._trainable = set(event.trainable) if event else None
        self.filled: dict[Tensor, Tri] = {}
        if event and event.targets:
            self.filled = {target.tensor: target.reached for target in event.targets}
            return
        for node, certain in reach.items():
            if node.is_leaf is not False and (tensor := owner_of(node)) and not self.is_frozen(tensor):
                sure = (certain and node.is_leaf and node.requires_grad) or None
                self.filled[tensor] = either(self.filled.get(tensor, False), sure)

    def is_frozen(self, tensor: Tensor) -> bool:
        return bool(tensor.is_parameter) and self._trainable is not None and tensor not in self._trainable

    def fills(self, tensor: Tensor) -> Tri:
        hidden = tensor.escaped and self._has_unknowns and not self.is_frozen(tensor)
        return self.filled.get(tensor, None if hidden else False)


def _model_of(tensor: Tensor) -> object:
    return [tensor, *tensor.holders()][-1]


class Reach:
    """A call in a loop runs many times. The pass that trains most is drawn, and the others qualify it."""

    def __init__(self, subject: Subject, log: EventLog) -> None:
        if subject.node is not None:
            passes = [_Pass(walk([subject.node]).reach, None)]
        else:
            passes = [_Pass(event.reach, event) for event in subject.backwards]
        self._drawn = drawn = max(passes, key=lambda run: sum(v is not False for v in run.expected.values()))
        self._others = [(run, set(map(_model_of, run.expected))) for run in passes if run is not drawn]
        self.roots = drawn.event.roots if drawn.event else (subject.node,) if subject.node else ()
        self.time = (drawn.event or self.roots[0]).at.time
        # The parameters to show even if nothing connects them.
        self.expected = list(drawn.expected)
        self._trained_by: dict[Tensor | None, Backward] = {
            owner_of(node): event for event in reversed(log.of(Backward)) for node in event.reach
        }
        self._is_partial = log.partial

    def of_trainable(self, tensor: Tensor, states: list[Node]) -> Verdict:
        """`states` are the nodes as which the graph uses it."""
        answer = self._drawn.fills(tensor)
        model = _model_of(tensor)
        others = {run.fills(tensor) for run, models in self._others if model in models}
        if {True, False} <= {answer, *others}:
            return Verdict(State.UNKNOWN, "gets .grad in some passes", None)
        if answer is None or None in others:
            return Verdict(State.UNKNOWN, "may get .grad", None)
        if answer:
            return _GETS_GRAD
        if self._drawn.is_frozen(tensor) or {node.requires_grad for node in states} == {False}:
            return _FROZEN
        return self._missed(tensor)

    def _missed(self, tensor: Tensor) -> Verdict:
        if other := self._trained_by.get(tensor):
            here = self._drawn.event is not None and other.at.site == self._drawn.event.at.site
            where = "from here" if here else "here, trained elsewhere"
            return Verdict(State.IDLE, f"no gradient {where}", False)
        in_sight = not (tensor.outlives or tensor.escaped or self._is_partial)
        if tensor.optimizers and in_sight and (self._drawn.event or self._trained_by):
            return Verdict(State.UNREACHED, "in an optimizer, gets no gradient", False)
        if self._drawn.event and not self._drawn.reach:
            return Verdict(State.UNREACHED, "gets no gradient", False)
        return Verdict(State.IDLE, "no gradient from here", False)

    def of_value(self, node: Node) -> Verdict:
        reached = self._drawn.reach.get(node, False)
        if node.requires_grad is False or (node.cut is Cut.MODE and node.is_leaf):
            was_frozen = node.origin is Origin.FLAG and node.inputs[0].requires_grad
            return _FROZEN if was_frozen else Verdict(State.UNTRACKED, "untracked", False)
        if node.requires_grad is None or node.is_leaf is None:
            detail = "requires grad" if node.requires_grad else "unknown"
            return Verdict(State.UNKNOWN, detail, reached and None)
        if not node.is_leaf:
            return Verdict(State.NON_LEAF, "non-leaf", reached)
        tensor = owner_of(node)
        if tensor is None or tensor.options:
            return Verdict(State.UNKNOWN, "one of several leaves", reached)
        return self.of_trainable(tensor, [node])
