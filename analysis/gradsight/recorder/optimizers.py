"""Records what optimizers are given, their steps, and the calls of a `GradScaler`."""

from __future__ import annotations

import importlib
import sys
import traceback
from collections import Counter
from types import FrameType
from typing import TYPE_CHECKING, Any, Callable

import torch

from gradsight.recorder.gradients import held_by, snapshot
from gradsight.recorder.interception import Observation, is_compiling
from gradsight.recorder.measures import sample_of
from gradsight.recorder.records import WeakTable, amend
from gradsight.recorder.tensors import TensorState, tensors_in, version_of
from gradsight.trace.events import Clip, ModuleCast, OptimizerGiven, ScalerCall, Step
from gradsight.trace.graph import Object
from gradsight.trace.labels import SCALE
from gradsight.trace.points import ProgramPoint, TimeRange

if TYPE_CHECKING:
    from gradsight.recorder.session import Recorder

_HALF = (torch.float16, torch.bfloat16)


class _RunningStep:
    def __init__(self, optimizer: Any, frame: FrameType, at: ProgramPoint) -> None:
        self.optimizer, self.frame, self.at = optimizer, frame, at
        self.tensors = held_by(optimizer)
        self.versions = [version_of(tensor) for tensor in self.tensors]
        self.samples: list[tuple[Any, Any]] = []
        self.is_noted = False
        self.event: Step | None = None
        self.restore_mode: Callable[[], None] = lambda: None


class _Scaling:
    """A scaler's calls since its last `update()`."""

    def __init__(self) -> None:
        self.calls: dict[tuple[str, int], TimeRange] = {}
        self.updated: TimeRange | None = None


def _once(at: ProgramPoint) -> TimeRange:
    return TimeRange(at.time, at.time, at)


def is_in_step_hook() -> bool:
    """Whether torch may be iterating over its table of hooks, which must then not change."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(frame.f_globals.get("__name__") == "torch.optim.optimizer" for frame in frames)


class Optimizers:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._interceptor = recorder, recorder.interceptor
        self._stack, self._graph, self._log = recorder.stack, recorder.graph, recorder.log
        self._gradients, self._objects = recorder.gradients, recorder.objects
        self._running: list[_RunningStep] = []
        self._counts: Counter[Object] = Counter()  # of steps
        self._updates: Counter[Object] = Counter()  # of those that were not skipped
        self._scalers: WeakTable[_Scaling] = WeakTable()
        self._unused: set[Object] = set()
        self._in_scaler_step = False
        self._hooks: list[Any] = []
        self._has_wrapped_accelerate = False
        self.steps = 0  # the most that one optimizer has taken
        self.updates = self.skipped_steps = 0
        self.has_idle_scaler = False

    def install(self) -> None:
        interceptor = self._interceptor
        interceptor.wrap(torch.optim.Optimizer, "__init__", self._construct)
        interceptor.wrap(torch.optim.Optimizer, "add_param_group", self._add_group)
        scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
        interceptor.wrap(scaler, "scale", self._scale)
        interceptor.wrap(scaler, "unscale_", self._unscale, while_suspended=True)
        interceptor.wrap(scaler, "step", self._scaler_step)
        interceptor.wrap(scaler, "update", self._update)
        hooks = importlib.import_module("torch.optim.optimizer")  # `torch.optim` deletes the attribute
        self._hooks = [
            hooks.register_optimizer_step_pre_hook(self._before_step),
            hooks.register_optimizer_step_post_hook(self._after_step),
        ]
        self._wrap_accelerate()

    @property
    def exist(self) -> bool:
        return any(history.state.record.optimizers for history in list(self._gradients.live.values.values()))

    @property
    def await_steps(self) -> bool:
        """Whether one has had gradients, and not yet the two steps between which lies a whole cycle."""
        fed = (history for history in list(self._gradients.live.values.values()) if history.gradients)
        waiting = (one for history in fed for one in history.state.record.optimizers if not one.escaped)
        return any(self._updates[optimizer] < 2 for optimizer in waiting)

    def before_update(self, clip: Clip) -> Clip:
        """A `step` is recorded as it begins, so a clip inside it is moved in front of it."""
        step = next((running.event for running in self._running if running.event), None)
        if step is None or not self._interceptor.suspensions:
            return clip
        earlier = {row[0]: row for row in step.grads}
        rows = tuple(earlier.get(row[0], row) for row in clip.grads)
        return Clip(clip.at._replace(time=step.at.time - 1), rows, True)

    def remove_hooks(self) -> None:
        """Not from within one of them, since torch is then iterating over its table."""
        while self._hooks:
            self._hooks.pop().remove()
        self._running.clear()

    def _wrap_accelerate(self) -> None:
        """accelerate calls torch's clip only if there are gradients, so a clip of none would go unseen."""
        accelerator = vars(sys.modules.get("accelerate", sys)).get("Accelerator")
        if accelerator is not None and not self._has_wrapped_accelerate:
            self._has_wrapped_accelerate = True
            self._interceptor.wrap(accelerator, "clip_grad_norm_", self._accelerate_clip, lists=True)

    def _accelerate_clip(self, accelerator: Any, parameters: Any, *args: Any, **kwargs: Any) -> Observation:
        tensors = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        if any(tensor.grad is not None for tensor in tensors):
            with self._interceptor.suspended():
                yield None
        else:
            yield from self._gradients.observe_clip(tensors, *args, **kwargs)

    def _construct(self, optimizer: Any, /, *_: Any, **__: Any) -> Observation:
        record = self._objects.of(optimizer)
        amend(record, name=None if record.at.by_framework else self._stack.current.site.target)
        self._wrap_accelerate()
        _, error = yield None
        if isinstance(error, ValueError) and not getattr(optimizer, "param_groups", None):
            if "empty parameter list" in str(error):
                self._log.add_on_error(error, OptimizerGiven(record.at, record, (), True, True))

    def _add_group(self, optimizer: Any, param_group: Any) -> Observation:
        _, error = yield None
        tensors = list(tensors_in(param_group.get("params"))) if isinstance(param_group, dict) else []
        if error is None:
            self._log.add(self._given(optimizer, tensors))
        else:
            self._log.add_on_error(error, self._given(optimizer, tensors))

    def _hold(self, optimizer: Any, tensors: list[Any]) -> list[TensorState]:
        record, states = self._objects.of(optimizer), [self._graph.of(tensor) for tensor in tensors]
        for tensor, state in zip(tensors, states):
            self._gradients.follow(tensor)
            if record not in state.record.optimizers:
                amend(state.record, optimizers=(*state.record.optimizers, record))
        return states

    def adopt(self, optimizer: Any) -> None:
        """One that is older than the recording enters the trace where it is first used."""
        self._hold(optimizer, held_by(optimizer))
        self._unused.add(self._objects.of(optimizer))

    def excuse_unstepped(self) -> None:
        """The recording ends in the middle of the training, so their turn may yet come."""
        for optimizer, record in self._objects.records.items():
            if isinstance(optimizer, torch.optim.Optimizer) and not self._counts[record]:
                amend(record, outlives=True)

    def _given(self, optimizer: Any, tensors: list[Any]) -> OptimizerGiven:
        record, states = self._objects.of(optimizer), self._hold(optimizer, tensors)
        self._recorder.modules.update_owners()
        held = tuple((state.record, state.node, state.retains) for state in states)
        return OptimizerGiven(self._stack.now(), record, held, True, False)

    def meet(self, optimizer: Any) -> None:
        """For an optimizer that is older than the recording, or whose groups were changed by hand."""
        record, new = self._objects.of(optimizer), held_by(optimizer)
        if record in self._unused:
            self._unused.remove(record)
        else:
            new = [tensor for tensor in new if record not in self._graph.of(tensor).record.optimizers]
        if new:
            self._log.add(self._given(optimizer, new))

    def recover(self) -> bool:
        """Closes the steps that have raised, which torch tells no hook. Returns whether recording goes on."""
        if self._running and not self._interceptor.in_backward:
            frames = {id(frame) for frame, _ in traceback.walk_stack(sys._getframe())}
            while self._running and id(self._running[-1].frame) not in frames:
                self._interceptor.suspensions -= 1
                self._running.pop().restore_mode()
        return not self._interceptor.suspensions

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        if is_compiling() or not self._interceptor.is_listening(while_suspended=True):
            return None
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        step = self._interceptor.safely(self._begin, optimizer, sys._getframe(1), callable(closure))
        if not isinstance(step, _RunningStep) or not callable(closure):
            return None

        def evaluate(*given: Any, **named: Any) -> Any:
            outer, self._interceptor.suspensions = self._interceptor.suspensions, 0
            try:
                loss = closure(*given, **named)
            finally:
                self._interceptor.suspensions = outer
            if self._interceptor.is_active:
                self._interceptor.safely(self._note, step)
            return loss

        if "closure" in kwargs:
            return args, {**kwargs, "closure": evaluate}
        return (args[0], evaluate, *args[2:]), kwargs

    def _begin(self, optimizer: Any, frame: FrameType, has_closure: bool) -> _RunningStep:
        self.recover()
        self.meet(optimizer)
        step = _RunningStep(optimizer, frame, self._stack.now())
        is_inner_call = any(outer.optimizer is optimizer for outer in self._running)  # of `super().step()`
        if any(isinstance(part, torch.optim.Optimizer) for part in vars(optimizer).values()):
            amend(self._objects.of(optimizer), escaped=True)  # it leaves the step to the one that it wraps
            step.is_noted = True
        elif is_inner_call:
            step.is_noted = True
        elif not has_closure:
            self._note(step)
        if not has_closure:  # a step has thousands of operators, none of which is recorded
            step.restore_mode = self._recorder.lift_mode()
        self._running.append(step)
        self._interceptor.suspensions += 1
        return step

    def _note(self, step: _RunningStep) -> None:
        """The optimizer is about to use the gradients."""
        if step.is_noted and not any(state.grad.fresh for state in self._gradients.states(step.tensors)):
            return
        self._stack.time += 1  # for `before_update`
        step.is_noted, step.at = True, self._stack.now()
        step.event = self._apply(step.optimizer, step.at)
        if bool(getattr(step.optimizer, "found_inf", False)):  # a fused step skips itself
            self.skipped_steps += 1
            return
        if self._recorder.compares and not self._recorder.backward.attempts:
            self._gradients.remember(step.tensors)
        self.updates += 1
        self._updates[self._objects.of(step.optimizer)] += 1
        self._gradients.backwards_updated = self._recorder.backward.attempts
        scale = getattr(step.optimizer, "grad_scale", None)  # a fused step unscales for itself
        unmeasured = []
        for tensor in step.tensors:
            if tensor.is_leaf and tensor.grad is not None:
                history = self._gradients.follow(tensor)
                history.updates += 1
                self._gradients.add_fingerprint(
                    history.applied, tensor.grad, 1.0 if scale is None else float(scale)
                )
                if not history.nonzero:
                    unmeasured.append(tensor)
                if tensor.dtype in _HALF and not history.has_moved and sample_of(tensor.grad).any():
                    step.samples.append((tensor, sample_of(tensor).clone()))
        self._gradients.measure(unmeasured, may_overflow=True)

    def _apply(self, optimizer: Any, at: ProgramPoint) -> Step:
        states, record = self._gradients.states(held_by(optimizer)), self._objects.of(optimizer)
        event = Step(at, snapshot(states), True, record, self._in_scaler_step)
        self._log.add(event)
        for state in states:
            if state.grad.present is not False:
                state.grad = state.grad.after_step(at)
        self._counts[record] += 1
        self.steps = max(self.steps, self._counts[record])
        return event

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if not is_compiling() and self._running and self._interceptor.is_listening(while_suspended=True):
            self._interceptor.safely(self._end, optimizer)

    def _end(self, optimizer: Any) -> None:
        while self._running:
            step = self._running.pop()
            step.restore_mode()
            self._interceptor.suspensions -= 1
            if step.optimizer is optimizer:
                break
        if not step.is_noted:  # it has ignored its closure
            self._note(step)
        for tensor, version in zip(step.tensors, step.versions):
            if version_of(tensor) != version:
                self._graph.of(tensor).storage.note_write(step.at, "step")
        if all(group.get("lr", 1) for group in optimizer.param_groups):  # a warm-up may start at zero
            for tensor, before in step.samples:
                self._gradients.follow(tensor).has_moved = not torch.equal(sample_of(tensor), before)
        if not self._running and not self._in_scaler_step:
            self._recorder.after_step()

    def _scaling(self, scaler: Any) -> _Scaling:
        return self._scalers.get(scaler) or self._scalers.put(scaler, _Scaling())

    def _scale(self, scaler: Any, outputs: Any) -> Observation:
        scaled, _ = yield None
        self.has_idle_scaler = self.has_idle_scaler or not scaler.is_enabled()
        if scaler.is_enabled():
            for tensor in tensors_in(scaled):
                node = self._graph.of(tensor).node
                at = node.at._replace(frame=self._stack.now().frame)
                constants = True, scaler.get_scale()
                amend(
                    node, label=SCALE, constants=constants, inputs=node.inputs[:1], live=node.live[:1], at=at
                )

    def _call_of(self, scaler: Any, optimizer: Any, method: str) -> Observation:
        scaling, at = self._scaling(scaler), self._stack.now()
        unscaled, stepped = (scaling.calls.get((name, id(optimizer))) for name in ("unscale_", "step"))
        event = ScalerCall(at, method, unscaled, stepped, scaling.updated, scaler._scale is not None)
        for state in self._gradients.states(held_by(optimizer)):
            state.grad = state.grad.after_unscale()
        _, error = yield None
        scaling.calls[method, id(optimizer)] = _once(at)
        if error is None:
            self._log.add(event)
            return
        if "unscale FP16 gradients" in str(error):
            states = [
                self._graph.of(t) for t in held_by(optimizer) if t.grad is not None and t.dtype is torch.half
            ]
            amend(event, refused=tuple(state.record for state in states))
            if states and states[0].converted and states[0].record.holder:
                self._log.add_on_error(error, ModuleCast(states[0].converted, states[0].record.holder))
        self._log.add_on_error(error, event)

    def _unscale(self, scaler: Any, optimizer: Any) -> Observation:
        if scaler.is_enabled() and not self._in_scaler_step:
            with self._interceptor.suspended():
                yield from self._call_of(scaler, optimizer, "unscale_")

    def _scaler_step(self, scaler: Any, optimizer: Any, *_: Any, **__: Any) -> Observation:
        if not scaler.is_enabled():
            return
        self._in_scaler_step = True
        try:
            with self._interceptor.suspended():
                yield from self._call_of(scaler, optimizer, "step")
            state = getattr(scaler, "_per_optimizer_states", {}).get(id(optimizer), {})
            has_overflowed = any(map(bool, state.get("found_inf_per_device", {}).values()))
            if has_overflowed and any(one.grad.fresh for one in self._gradients.states(held_by(optimizer))):
                self.skipped_steps += 1
                self._apply(optimizer, self._stack.now())  # skipped for an overflow, which spends them too
        finally:
            self._in_scaler_step = False
        self._recorder.after_step()

    def _update(self, scaler: Any, *_: Any, **__: Any) -> Observation:
        with self._interceptor.suspended():
            yield None
        scaling = self._scaling(scaler)
        scaling.calls.clear()
        scaling.updated = _once(self._stack.now())
