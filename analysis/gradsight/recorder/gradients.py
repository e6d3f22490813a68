"""Drives each leaf's `GradState` through clearing, clipping and updates, and measures its gradient."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Callable

import torch

from gradsight.recorder.interception import Observation
from gradsight.recorder.measures import fingerprint, gradient_norms
from gradsight.recorder.records import WeakTable, amend
from gradsight.recorder.tensors import TensorState, dtype_of, is_plain
from gradsight.trace.events import Clear, Clip, Grad, Step
from gradsight.trace.graph import Node, Tensor
from gradsight.trace.measurements import ParameterSummary
from gradsight.trace.points import ProgramPoint

if TYPE_CHECKING:
    from gradsight.recorder.session import Recorder

_MOST_REACHED, _MOST_FINGERPRINTS = 64, 4
_MOST_DEAD = 4096  # histories of parameters that no longer exist, as when `forward` builds a layer


class History:
    """The totals of one parameter, or of another tensor that is updated."""

    def __init__(self, state: TensorState, tensor: Any) -> None:
        self.state = state
        self.dtype, self.size = dtype_of(tensor), tensor.numel()
        self.was_trainable = self.nonzero = self.not_finite = False
        self.gradients = self.updates = 0
        self.norm: float | None = None
        self.has_moved: bool | None = None  # None until an update in half precision is measured
        self.reached: list[int] = []
        self.updated_after = -1  # backward calls, by hand
        self.first = 0.0
        self.computed: list[tuple[float, ...]] = []  # fingerprints
        self.applied: list[tuple[float, ...]] = []

    @property
    def is_parameter(self) -> bool:
        record = self.state.record
        return bool(record.is_parameter or record.optimizers or self.updates)

    def summary(self, at: ProgramPoint) -> ParameterSummary:
        state = self.state
        return ParameterSummary(
            at,
            state.record,
            self.dtype,
            self.size,
            self.was_trainable,
            self.gradients,
            self.norm,
            self.nonzero,
            self.not_finite,
            self.updates,
            self.has_moved is False,
            state.last_use,
            state.converted,
            tuple(self.reached),
            self.first,
            tuple(self.applied or self.computed),
        )


def held_by(optimizer: Any) -> list[Any]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


class Gradients:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._stack, self._graph, self._log = recorder.stack, recorder.graph, recorder.log
        self.live: WeakTable[History] = WeakTable()
        self._histories: dict[TensorState, History] = {}  # also of the dead, once they have met a backward
        self.is_clipping = False
        self.updates_by_hand = self.backwards_updated = 0

    def install(self) -> None:
        interceptor = self._recorder.interceptor
        interceptor.wrap(torch.nn.Module, "zero_grad", self._clear, while_suspended=True)
        interceptor.wrap(torch.optim.Optimizer, "zero_grad", self._clear, while_suspended=True)
        for name in ("clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_"):
            if hasattr(torch.nn.utils, name):
                interceptor.wrap_function(torch.nn.utils, name, self.observe_clip)

    def follow(self, tensor: Any) -> History:
        return self.live.get(tensor) or self.live.put(tensor, History(self._graph.of(tensor), tensor))

    def note_reached(self, leaves: list[Any]) -> None:
        """Before a backward, in a run that is compared with another."""
        for history in self.remember(leaves):
            history.reached[_MOST_REACHED:] = [self._recorder.backward.attempts]

    def remember(self, leaves: list[Any]) -> list[History]:
        """Names them, and keeps their histories even if they die before the run ends."""
        histories = [self.follow(leaf) for leaf in leaves if leaf.is_leaf and is_plain(leaf)]
        if any(not history.state.record.name for history in histories) or not histories:
            self._recorder.names.search()
        for history in histories:
            if len(self._histories) < len(self.live.values) + _MOST_DEAD:
                self._histories[history.state] = history
        return histories

    def add_fingerprint(self, prints: list[tuple[float, ...]], gradient: Any, scale: float) -> None:
        if self._recorder.compares and len(prints) < _MOST_FINGERPRINTS and gradient is not None:
            prints.append(fingerprint(gradient, scale))

    def trainable(self) -> tuple[Tensor, ...]:
        """At a backward: the parameters that require grad."""
        found = []
        for tensor, history in self.live.items():
            if (
                history.state not in self._histories
                and len(self._histories) < len(self.live.values) + _MOST_DEAD
            ):
                self._histories[history.state] = history
            if tensor.requires_grad and history.is_parameter:
                history.was_trainable = True
                found.append(history.state.record)
        return tuple(found)

    def summaries(self, at: ProgramPoint) -> Iterator[ParameterSummary]:
        for tensor, history in self.live.items():
            self._graph.of(tensor)
            history.dtype, history.size = dtype_of(tensor), tensor.numel()
            self._histories[history.state] = history
        return (history.summary(at) for history in self._histories.values())

    def has_open_questions(self) -> bool:
        """Whether some optimizer holds a trainable tensor that no step has changed yet."""
        held = (h for h in list(self.live.values.values()) if h.state.record.optimizers)
        return any(h.state.node.requires_grad and not (h.nonzero and h.updates) for h in held)

    def state_of(self, tensor: Any, gradient: Any) -> TensorState:
        """The tensor's state, corrected by what its `.grad` really is."""
        state = self._graph.of(tensor)
        if gradient is None and state.grad.present is not False:
            state.grad = state.grad.after_clear(None, to_none=True)
        elif gradient is not None and state.grad.present is False:
            state.grad = state.grad.after_assignment(self._stack.now(), True)
            amend(state.record, escaped=True)  # as FSDP fills the gradients of its shards
        return state

    def states(self, tensors: Iterable[Any]) -> list[TensorState]:
        return [self.state_of(t, t.grad if t.is_leaf or t.retains_grad else None) for t in tensors]

    def measure(
        self,
        tensors: list[Any],
        may_overflow: bool,
        known_norm: Callable[[Any], float | None] = lambda _: None,
    ) -> list[Any]:
        """Adds their gradients to their histories. Returns those whose gradient is not finite."""
        filled = [tensor for tensor in tensors if tensor.is_leaf and tensor.grad is not None]
        # Hooks and DDP may change a gradient on its way, so `.grad` itself is read until it was not zero.
        settled = (t for t in filled if (history := self.live.get(t)) and history.nonzero)
        norms = {
            id(tensor): norm for tensor in settled if (norm := known_norm(tensor)) and math.isfinite(norm)
        }
        rest = [tensor for tensor in filled if id(tensor) not in norms]
        norms.update(zip(map(id, rest), gradient_norms([tensor.grad for tensor in rest])))
        bad = []
        for tensor, norm in ((tensor, norms[id(tensor)]) for tensor in filled):
            self._recorder.values.add_gradient(self._graph.of(tensor), norm)
            if not math.isfinite(norm):
                bad.append(tensor)
            if history := self.live.get(tensor):
                self.add_gradient(history, norm, may_overflow)
                self.add_fingerprint(history.computed, tensor.grad, self._recorder.backward.scale)
                history.first = history.first or norm / self._recorder.backward.scale
        return bad

    def add_gradient(self, history: History, norm: float, may_overflow: bool) -> None:
        before = history.gradients > 0, history.nonzero, history.not_finite
        history.gradients += 1
        history.norm = norm / self._recorder.backward.scale
        history.nonzero = history.nonzero or (norm != 0 and math.isfinite(norm))
        history.not_finite = history.not_finite or not (may_overflow or math.isfinite(norm))
        if history.state.record.optimizers and before != (True, history.nonzero, history.not_finite):
            self._log.round.is_news = True

    def update_by_hand(self, at: ProgramPoint, state: TensorState) -> None:
        self._log.add(Step(at, snapshot([state]), True, None, False))
        state.grad = state.grad.after_step(at)
        history = self._histories.get(state) or self._by_hand(state)
        if (
            history and history.updated_after != self._recorder.backward.attempts
        ):  # it may take several writes
            history.updated_after = self._recorder.backward.attempts
            history.updates += 1
            self.updates_by_hand = max(self.updates_by_hand, history.updates)
            if (tensor := self._graph.states.key_of(state.identity)) is not None:
                self.add_fingerprint(history.applied, tensor.grad, 1.0)
        self.backwards_updated = self._recorder.backward.attempts
        self._recorder.after_step()

    def _by_hand(self, state: TensorState) -> History | None:
        """The history of a plain tensor, which counts as a parameter from its first update on."""
        tensor = self._graph.states.key_of(state.identity)
        if tensor is not None:
            self._histories[state] = self.follow(tensor)
        return self._histories.get(state)

    def _clear(self, owner: Any, set_to_none: bool = True) -> Observation:
        self._recorder.optimizers.recover()
        if not isinstance(owner, torch.nn.Module):
            self._recorder.optimizers.meet(owner)
        tensors = list(owner.parameters()) if isinstance(owner, torch.nn.Module) else held_by(owner)
        states, at = self.states(tensors), self._stack.now()
        self._log.add(Clear(at, snapshot(states), True, self._recorder.objects.of(owner)))
        with self._recorder.interceptor.suspended():
            yield None
        for state in states:
            state.grad = state.grad.after_clear(at, bool(set_to_none))

    def observe_clip(self, parameters: Any, *args: Any, **kwargs: Any) -> Observation:
        if self.is_clipping:
            return
        tensors = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        limit = args[0] if args else kwargs.get("max_norm")
        if not (isinstance(limit, float) and math.isinf(limit)):  # else it only measures the norm
            clip = Clip(self._stack.now(), snapshot(self.states(tensors)), True)
            self._log.add(self._recorder.optimizers.before_update(clip))
        self.is_clipping = True
        try:
            with self._recorder.interceptor.suspended():
                yield None
        finally:
            self.is_clipping = False


def snapshot(states: Iterable[TensorState]) -> tuple[tuple[Tensor, Node, Grad], ...]:
    return tuple([(state.record, state.node, state.grad) for state in states])
