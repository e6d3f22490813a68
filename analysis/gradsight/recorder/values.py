"""Records the values that instrumented code shows to the recorder, and the gradient that each one gets."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Callable

import torch

from gradsight.recorder.interception import without_modes
from gradsight.recorder.measures import gradient_norms
from gradsight.recorder.tensors import TensorState, dtype_of, is_plain
from gradsight.source.spans import Span
from gradsight.trace.measurements import GradientMeasured, ValueWatched
from gradsight.trace.observations import ModuleObserved, Role, TensorObserved
from gradsight.trace.points import ProgramPoint

if TYPE_CHECKING:
    from gradsight.recorder.session import Recorder

_MOST_SAMPLES = 128  # of one place in one round, unless its state is new


class Values:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._stack, self._graph, self._log = recorder.stack, recorder.graph, recorder.log
        self._states: set[tuple[object, ...]] = set()
        self._gradients: dict[Span, GradientMeasured] = {}
        self.device_of: Callable[[Any], str] = lambda tensor: str(tensor.device.type)

    def see(self, span: Span, role: Role, name: str, value: Any) -> None:
        """`value` is a tensor or a module."""
        at = self._stack.now()._replace(span=span)
        if isinstance(value, torch.nn.Module):
            record = self._recorder.objects.of(value)
            if role is Role.TARGET and self._log.is_first((ModuleObserved, span)):
                self._log.add(ModuleObserved(at, role, name, record, None))
        elif is_plain(value):
            self._see_tensor(at, role, name, value)

    def _see_tensor(self, at: ProgramPoint, role: Role, name: str, tensor: Any) -> None:
        state = self._graph.of(tensor)
        node, dtype, device = state.node, dtype_of(tensor), self.device_of(tensor)
        shape = None if tensor.is_nested else tuple(map(int, tensor.shape))
        has_grad = (node.is_leaf or tensor.retains_grad) and tensor.grad is not None
        key = at.span, node.requires_grad, node.grad_fn, has_grad, dtype, device
        # Two shapes are enough to show that the shape varies.
        shapes = [one for one in ((*key, "first"), (*key, "other")) if one not in self._states]
        if shapes and (*key, shape) not in self._states:
            self._states.update([(*key, shape), shapes[0]])
            self._log.round.is_news = True
        elif self._log.count(at.span) > _MOST_SAMPLES:
            return
        facts = dtype, shape, device, has_grad, tensor.retains_grad
        self._log.add(TensorObserved(at, role, name, node, state.record, True, *facts, None))
        self.await_gradient(at, tensor, state)
        if node.scalar and role is Role.TARGET:
            self._recorder.retention.add(tensor, at, name)

    def add_watched(self, event: ValueWatched) -> None:
        flags = frozenset((node.requires_grad, node.is_leaf) for node in event.nodes)
        key = ValueWatched, event.at.span, flags, event.is_none, event.is_empty, event.has_grad
        if key not in self._states:
            self._states.add(key)
            self._log.round.is_news = True
        elif self._log.count(ValueWatched) > _MOST_SAMPLES:
            return
        self._log.add(event)

    def await_gradient(self, at: ProgramPoint, tensor: Any, state: TensorState) -> None:
        if tensor.requires_grad or state.record.is_parameter:
            state.places = {**state.places, at.span: at}
        if tensor.grad_fn is not None:
            tensor.grad_fn.register_prehook(functools.partial(self._arrive, at, tensor.output_nr))

    def _arrive(self, at: ProgramPoint, index: int, gradients: Any) -> None:
        if self._recorder.interceptor.is_active and is_plain(gradients[index]):
            with without_modes():
                self._measure(at, gradient_norms([gradients[index]])[0])

    def add_gradient(self, state: TensorState, norm: float) -> None:
        """For a leaf or a target of `autograd.grad`, whose node does not run."""
        for at in state.places.values():
            self._measure(at, norm)

    def _measure(self, at: ProgramPoint, norm: float) -> None:
        earlier = self._gradients.get(at.span)
        nonzero = norm != 0 or (earlier is not None and earlier.nonzero)
        self._gradients[at.span] = GradientMeasured(at, norm / self._recorder.backward.scale, nonzero)

    def measurements(self) -> Iterator[GradientMeasured]:
        return iter(self._gradients.values())
