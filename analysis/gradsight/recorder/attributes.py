"""Records the uses of `.grad`, `.data` and `requires_grad`, hooks on tensors, and updates by hand."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from gradsight.recorder import crashes
from gradsight.recorder.call_stack import TORCH, USER
from gradsight.recorder.interception import Observation, Observer
from gradsight.recorder.records import amend
from gradsight.recorder.syntax import is_displayed
from gradsight.recorder.tensors import TensorState, dtype_of
from gradsight.trace.events import FlagWrite, GradRead, HookRegistered
from gradsight.trace.graph import Cut, Node, Origin
from gradsight.trace.labels import PEFT
from gradsight.trace.paths import differentiated
from gradsight.trace.points import ProgramPoint

if TYPE_CHECKING:
    from gradsight.recorder.session import Recorder


class Attributes:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._stack, self._graph, self._log = recorder.stack, recorder.graph, recorder.log
        self.missing_gradient: GradRead | None = None  # the program's last read, if it gave None
        self._handed_on = 0  # the time up to which copies of gradients have been traced
        self.observers: dict[str, Observer] = {
            "grad": self._read_grad,
            "grad=": self._assign_grad,
            "data=": self._assign_data,
            "requires_grad=": lambda tensor, value: self._set_flag(tensor, value, "attribute"),
            "requires_grad_": lambda tensor, requires_grad=True: self._set_flag(
                tensor, requires_grad, "method"
            ),
            "retain_grad": lambda tensor: self._register(tensor, "retain_grad"),
            "register_hook": lambda tensor, hook: self._register(tensor, "register_hook"),
            "register_post_accumulate_grad_hook": self._register_late_hook,
        }

    def _read_grad(self, tensor: Any) -> Observation:
        caller = self._stack.caller()
        if caller is TORCH:
            return
        value, _ = yield None
        state, at = self._recorder.gradients.state_of(tensor, value), self._stack.now()
        if caller is USER:
            call = self._stack.current
            guarded = not is_displayed(call.function.file, call.site.node)
            read = GradRead(at, state.record, state.node, state.grad, state.retains, guarded, None)
            self.missing_gradient = read if value is None else None
            self._log.add(read)
        if value is not None:
            state.grad = state.grad.after_read()
            node = self._graph.node(Origin.GRADIENT, "torch.Tensor.grad", at, value, (state.node,))
            gradient = self._graph.states.get(value)
            if gradient is None:
                gradient = self._graph.add(value, node)
            else:
                gradient.move_to(node)
            gradient.storage.gradient_of, gradient.from_gradient = state, True

    def _assign_grad(self, tensor: Any, value: Any = None) -> Observation:
        state = self._graph.of(tensor)
        is_same = value is not None and tensor.is_leaf and value is tensor.grad  # as in `p.grad *= 2`
        outcome = yield None
        if outcome.error is None and not is_same:
            at = self._stack.now()
            is_cleared = value is None or not value.any()
            cleared = state.grad.after_clear(at, to_none=value is None)
            state.grad = cleared if is_cleared else state.grad.after_assignment(at, True)
            if not is_cleared and self._graph.of(value).from_gradient:
                self._note_handed_on(self._graph.of(value).node)

    def _note_handed_on(self, copy: Node) -> None:
        """A library may apply gradients through copies, as with master weights or a flat buffer."""
        if self._stack.current.library and not copy.scalar:
            # Each write to a flat buffer leads on to the one before.
            for leaf in differentiated([copy], self._handed_on):
                amend(leaf.owner, escaped=True)
            self._handed_on = copy.at.time + 1

    def _assign_data(self, tensor: Any, value: Any) -> Observation:
        state, dtype = self._graph.of(tensor), tensor.dtype
        outcome = yield None
        if outcome.error is None:
            at = self._stack.now()
            if tensor.dtype != dtype:
                state.converted = at
            elif state.record.holder is not None and self._stack.caller() is USER:
                amend(state.record.holder, marks=state.record.holder.marks | {"loaded"})
            source = self._graph.of(value)
            if source.node.requires_grad and not tensor.requires_grad:
                state.move_to(
                    self._graph.node(
                        Origin.OPERATION, "torch.Tensor.data", at, tensor, (source.node,), Cut.DATA
                    )
                )
            if source.from_gradient and state.storage.leaf is state and source.storage is not state.storage:
                self._recorder.gradients.update_by_hand(at, state)

    def note_write(
        self, at: ProgramPoint, name: str, args: Any, state: TensorState, from_gradient: bool
    ) -> None:
        """After an in-place operator, which may have changed a gradient or applied one."""
        owner, leaf = state.storage.gradient_of, state.storage.leaf
        if owner is not None:
            is_zeroed = "zero" in name or (
                name in ("fill_", "mul_") and type(args[-1]) in (int, float) and not args[-1]
            )
            owner.grad = owner.grad.after_clear(at, to_none=False) if is_zeroed else owner.grad.after_write()
        elif leaf is not None and from_gradient:
            self._recorder.gradients.update_by_hand(at, leaf)
        elif from_gradient:
            self._note_handed_on(state.node)
        elif leaf is not None and name == "copy_" and (holder := leaf.record.holder) is not None:
            amend(holder, marks=holder.marks | {"loaded"})

    def _set_flag(self, tensor: Any, value: Any, spelling: str) -> Observation:
        state = self._graph.of(tensor)
        outcome = yield None
        at = self._stack.now()
        if self._stack.current.library == PEFT:
            at = self._stack.now(of_operator=True)
        write = FlagWrite(at, state.record, state.node, dtype_of(tensor), bool(value), spelling)
        if outcome.error is not None:
            self._log.add_on_error(outcome.error, write)
            crashes.note_refusal(self._recorder, outcome.error, "requires_grad", [state])
        elif tensor.is_leaf:
            if tensor.requires_grad is not state.node.requires_grad:
                self._graph.set_flag(state, tensor, at)
                self._log.add(write)
            elif self._stack.caller() is USER:
                self._log.add(write)

    def _register(self, tensor: Any, method: str) -> Observation:
        state = self._graph.of(tensor)
        outcome = yield None
        event = HookRegistered(self._stack.now(), method, state.record, state.node)
        if outcome.error is not None:
            self._log.add_on_error(outcome.error, event)
            return
        state.retains = state.retains or method == "retain_grad"
        if not self._stack.current.library and self._stack.torch_entry() in ("", method):
            self._log.add(event)

    def _register_late_hook(self, tensor: Any, hook: Any) -> Observation:
        """Such a hook runs inside the backward, where it may apply the gradient unseen."""
        amend(self._graph.of(tensor).record, escaped=True)
        yield None

    def install(self) -> None:
        self._recorder.interceptor.replace(
            type(torch.autograd.Variable),
            "__call__",
            self._recorder.interceptor.wrapper(type.__call__, self._wrap_in_variable),
        )
        if hasattr(torch.utils, "swap_tensors"):
            self._recorder.interceptor.wrap(torch.utils, "swap_tensors", self._swap, while_suspended=True)

    def _wrap_in_variable(self, cls: Any, data: Any = None, *flags: Any, **__: Any) -> Observation:
        source = self._graph.of(data).node if isinstance(data, torch.Tensor) else None
        made, error = yield None
        if error is None and source is not None:
            at = self._stack.now(of_operator=True)
            node = self._graph.node(
                Origin.OPERATION, "torch.autograd.Variable", at, made, (source,), Cut.COPY
            )
            amend(node, requires_grad=False, name=self._stack.current.site.target)
            state = self._graph.add(made, node)
            if made.requires_grad:
                self._graph.set_flag(state, made, self._stack.now(of_operator=True))

    def _swap(self, t1: Any, t2: Any) -> Observation:
        """torch refuses to swap a tensor that has a weak reference."""
        states = self._graph.states.pop(t1), self._graph.states.pop(t2)
        yield None
        for tensor, state in zip((t1, t2), states):
            if state is not None:
                self._graph.states.put(tensor, state)
