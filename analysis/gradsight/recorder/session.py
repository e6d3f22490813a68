"""One recording: puts the observers in place, takes them away again, and hands over the trace."""

from __future__ import annotations

import gc
import os
import traceback
import weakref
from typing import Any, Callable

import torch
from torch import overrides

from gradsight.recorder import crashes
from gradsight.recorder.attributes import Attributes
from gradsight.recorder.backward import BackwardCalls
from gradsight.recorder.call_stack import USER, CallStack
from gradsight.recorder.exports import Exports
from gradsight.recorder.finite_differences import mismatches
from gradsight.recorder.functions import Functions
from gradsight.recorder.grad_modes import GradModes
from gradsight.recorder.gradients import Gradients, held_by
from gradsight.recorder.interception import Interceptor, is_compiling, is_traced, without_modes
from gradsight.recorder.log import EventLog
from gradsight.recorder.modules import Modules
from gradsight.recorder.names import Names
from gradsight.recorder.objects import Objects
from gradsight.recorder.operators import OperatorMode
from gradsight.recorder.optimizers import Optimizers, is_in_step_hook
from gradsight.recorder.retention import Retention
from gradsight.recorder.tensors import Graph, is_plain
from gradsight.recorder.values import Values
from gradsight.source.spans import Span
from gradsight.trace.graph import Object
from gradsight.trace.measurements import ParameterSummary, RunSummary
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace

_running: weakref.WeakSet[Recorder] = weakref.WeakSet()


def _stop_in_child() -> None:
    """A `DataLoader` worker inherits the recorder, whose work there would be lost."""
    for recorder in list(_running):
        recorder.interceptor.is_active = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)


class Recorder:
    """Records the calling thread between `start` and `finish`.

    `on_step` is called after each update. With `checks_functions`, custom Functions are run again at the end.
    With `compares`, the trace has what it takes to compare every leaf's gradients with another run's.
    """

    def __init__(
        self, path: str, on_step: Callable[[], None], checks_functions: bool = False, compares: bool = False
    ) -> None:
        self.compares = compares
        self.most_steps: int | None = None  # after which it stops
        self.is_capped = False
        self.path, self.after_step = path, on_step
        self.fault = ""  # the traceback of an error in the recorder itself
        self.unseen: dict[str, None] = {}
        self.interceptor = Interceptor(self._on_fault)
        self.log = EventLog()
        self.stack = CallStack(Span(path, 0, 1, 1, 1, 1), self._receiver)
        self.graph = Graph(self.stack, self.log)
        self.objects = Objects(self.stack)
        self.names = Names(self)
        self.exports = Exports(self.stack, self.graph, self.log)
        self.retention = Retention(self)
        self.gradients = Gradients(self)
        self.attributes = Attributes(self)
        self.modules = Modules(self)
        self.optimizers = Optimizers(self)
        self.functions = Functions(self, checks_functions)
        self.backward = BackwardCalls(self)
        self.values = Values(self)
        self._mode: OperatorMode | None = None
        self._summaries: list[ParameterSummary] = []

    def _receiver(self, value: Any) -> Object | None:
        return self.objects.records.get(value)

    @property
    def steps(self) -> int:
        return max(self.optimizers.steps, self.gradients.updates_by_hand)

    def is_recording(self) -> bool:
        """Whether the program's operators are recorded just now."""
        return not is_compiling() and self.interceptor.is_listening() and not is_traced()

    @staticmethod
    def is_running() -> bool:
        return any(recorder.interceptor.is_active for recorder in _running)

    def start(self, adopts: bool = False) -> None:
        """With `adopts`, the modules and optimizers that exist already are looked for."""
        _running.add(self)
        parts: list[Any] = [self.gradients, self.attributes, self.modules, self.optimizers, self.functions]
        try:
            if adopts:
                with without_modes():
                    self._adopt()
            for part in (*parts, self.backward, GradModes(self.stack, self.interceptor)):
                part.install()
            self._mode = OperatorMode(self)
            self._mode.__enter__()
            self.interceptor.is_active = True
        except Exception as fault:
            self._on_fault(fault)
        self.interceptor.on_idle = self._release_if_possible

    def _adopt(self) -> None:
        gc.collect()  # an optimizer that is garbage must not count as holding its parameters
        live = [
            one for one in gc.get_objects() if issubclass(type(one), (torch.nn.Module, torch.optim.Optimizer))
        ]
        modules = [one for one in live if "_parameters" in vars(one)]
        optimizers = [one for one in live if "param_groups" in vars(one)]
        at = self.stack.now()
        for module in modules:
            self.objects.of(module, at)
        own = (tensor for module in modules for tensor in vars(module)["_parameters"].values())
        for tensor in filter(is_plain, (*own, *(tensor for one in optimizers for tensor in held_by(one)))):
            state = self.graph.of(tensor)
            if tensor.is_leaf and tensor.grad is not None:
                state.grad = state.grad.after_assignment(at, True)
        for optimizer in optimizers:
            self.optimizers.adopt(optimizer)

    def _on_fault(self, fault: Exception) -> None:
        self.fault = self.fault or "".join(
            traceback.format_exception(type(fault), fault, fault.__traceback__)
        )
        self.interceptor.is_active = False

    def stops_here(self) -> bool:
        """Before a forward or a backward pass, when all the optimizers of the last pass have stepped."""
        if self.most_steps is None or self.steps < self.most_steps:
            return False
        self.optimizers.excuse_unstepped()
        self._summarise()
        self.interceptor.is_active, self.is_capped = False, True
        self._release_if_possible()
        return True

    def _release_if_possible(self) -> None:
        """torch takes the mode off its stack while that handles a call, and puts it back afterwards."""
        if self._mode in overrides._get_current_function_mode_stack() and not is_in_step_hook():
            self._release()

    def _release(self) -> None:
        self.interceptor.is_active = False
        self.interceptor.restore()
        self.optimizers.remove_hooks()
        self.graph.states.clear()
        if self._mode in overrides._get_current_function_mode_stack():
            for mode in reversed(list(iter(overrides._pop_mode, self._mode))):
                overrides._push_mode(mode)
        self._mode = None

    def lift_mode(self) -> Callable[[], None]:
        """Takes the mode off torch's stack if it is on top. Returns the function that puts it back."""
        mode = self._mode
        if mode is None or overrides._get_current_function_mode() is not mode:
            return lambda: None
        overrides._pop_mode()
        return lambda: overrides._push_mode(mode) if self._mode is mode else None

    def _name_all(self, error: BaseException | None) -> None:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)] if error else []
        self.modules.update_owners()
        self.names.search([frame for frame in frames if self.stack.owner(frame) is USER])

    def _run_summary(self, at: ProgramPoint) -> RunSummary:
        backward, optimizers = self.backward, self.optimizers
        return RunSummary(
            at,
            self.stack.backwards,
            self.steps,
            self.stack.reached,
            tuple(self.unseen),
            backward.attempts,
            backward.accumulations,
            optimizers.updates + self.gradients.updates_by_hand,
            self.gradients.backwards_updated,
            optimizers.skipped_steps,
            optimizers.has_idle_scaler,
            tuple(backward.losses),
        )

    def _summarise(self) -> None:
        self.modules.update_owners()
        at = self.stack.now()
        self._summaries = list(self.gradients.summaries(at))

    def finish(self, error: BaseException | None = None, is_cut_off: bool = False) -> Trace:
        """`error` has ended the program. `is_cut_off` says that something else has ended it too soon."""
        if error is not None and self.interceptor.is_active:
            self.interceptor.safely(crashes.note_crash, self, error)
        if self.interceptor.is_active:
            self.interceptor.safely(self._name_all, error)
            self.interceptor.safely(self._summarise)
        self._release()
        at = self.stack.now()
        with without_modes():
            for function, sample in self.functions.samples.items():
                for mismatch in (
                    mismatches(function, self.objects.class_of(function), sample) if sample else ()
                ):
                    self.log.add(mismatch)
        for event in (*self._summaries, *self.values.measurements()):
            self.log.add(event)
        self.log.add(self._run_summary(at))
        parameters = tuple(summary.tensor for summary in self._summaries if summary.tensor.is_parameter)
        # After two steps, what has not happened yet is as telling as in a run that goes on.
        is_partial = bool(self.fault) or ((error is not None or is_cut_off) and self.steps < 2)
        major, minor = map(int, torch.__version__.split(".")[:2])
        events, nothing = self.log.by_kind(), frozenset[Any]()
        return Trace(self.path, events, parameters, nothing, nothing, is_partial, False, {}, (major, minor))
