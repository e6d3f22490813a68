"""Records the calls that count as one operator: custom Functions, checkpoints and distributions."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import torch
import torch.utils.checkpoint

from gradsight.recorder.finite_differences import Sample, take_sample
from gradsight.recorder.interception import Observation, is_traced
from gradsight.recorder.records import amend
from gradsight.recorder.tensors import TensorState, link, tensors_in, version_of
from gradsight.trace.events import Checkpointed, Recomputed
from gradsight.trace.graph import Cut, Node, Origin
from gradsight.trace.labels import BACKWARD_HOOK
from gradsight.trace.points import ProgramPoint

if TYPE_CHECKING:
    from gradsight.recorder.session import Recorder


def _subclasses(cls: type) -> list[type]:
    children: list[type] = cls.__subclasses__()
    return [cls, *(below for child in children for below in _subclasses(child))]


def _parameters_of(distribution: Any) -> list[Any]:
    parts = list(vars(distribution).values())
    inner = (part for part in parts if isinstance(part, torch.distributions.Distribution))
    return [*tensors_in(parts), *(tensor for part in inner for tensor in _parameters_of(part))]


class Functions:
    def __init__(self, recorder: Recorder, keeps_samples: bool) -> None:
        self._recorder, self._interceptor = recorder, recorder.interceptor
        self._stack, self._graph, self._log = recorder.stack, recorder.graph, recorder.log
        self._keeps_samples = keeps_samples
        self.samples: dict[type, Sample | None] = {}
        self._checkpoints: list[dict[Node, None]] = []  # the leaves that each running one has used

    def install(self) -> None:
        # The program may have bound `Function.apply` already, so the `apply` that it calls is wrapped.
        # Since torch 2.14 it calls none.
        owner: Any = torch.autograd.Function
        if isinstance(vars(owner)["apply"], classmethod):
            owner = torch.autograd.function._SingleLevelFunction
        real = vars(torch._C._FunctionBase)["apply"]
        self._interceptor.replace(owner, "apply", classmethod(self._interceptor.wrapper(real, self._apply)))
        for cls in dict.fromkeys(_subclasses(torch.distributions.Distribution)):
            for name, observer in (("sample", self._sample), ("log_prob", self._log_prob)):
                if name in vars(cls) and cls.__module__.startswith("torch."):
                    self._interceptor.wrap(cls, name, observer)

    def note_leaf(self, state: TensorState) -> None:
        if state.node.requires_grad:
            for leaves in self._checkpoints:
                leaves[state.node] = None

    def _apply(self, cls: Any, /, *args: Any, **kwargs: Any) -> Observation:
        if is_traced():
            return
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
        states = [self._graph.of(tensor) for tensor in tensors]
        operands = [(state.node, state.storage) for state in states]
        is_own = self._recorder.objects.path_of(cls) is not None if cls not in self.samples else False
        if cls not in self.samples and (not is_own or any(tensor.requires_grad for tensor in tensors)):
            is_wanted = is_own and self._keeps_samples and not kwargs
            self.samples[cls] = take_sample(self._stack.now(), args) if is_wanted else None
        if cls.__name__ == "CompiledFunction":
            self._recorder.unseen["code inside `torch.compile`"] = None
        is_checkpoint = cls.__name__ == "CheckpointFunction"  # libraries have copies of torch's
        if is_checkpoint:
            self._checkpoints.append({})
            try:
                result, error = yield None
            finally:
                used = tuple(self._checkpoints.pop())
        else:
            with self._interceptor.suspended():
                result, error = yield None
            used = ()
        if error is not None:
            return
        at = self._stack.now(of_operator=True)
        inputs = tuple(dict.fromkeys((*(node for node, _ in operands), *used)))
        label = "torch.utils.checkpoint.checkpoint" if is_checkpoint else f"{cls.__name__}.apply"
        outputs = list(tensors_in(result, depth=1))
        tracked = [output for output in outputs if output.grad_fn is not None]
        if cls.__name__ == "BackwardHookFunction":
            label, at = BACKWARD_HOOK, self._recorder.modules.hook_place(at)
        elif is_checkpoint and tracked:  # one node stands for all that its backward will run again
            inputs = (self._graph.node(Origin.OPERATION, label, at, tracked[0], inputs),)
            at = self._stack.now(of_operator=True)
        is_lost = bool(used) and at.mode.records and not any(output.requires_grad for output in outputs)
        for output in outputs:
            if output.grad_fn is None and any(output is tensor for tensor in tensors):
                continue
            cut = None
            if output.grad_fn is None and any(source.requires_grad for source in inputs):
                cut = Cut.CHECKPOINT if is_lost else Cut.DISCRETE if at.mode.records else Cut.MODE
            node = self._graph.node(Origin.OPERATION, label, at, output, inputs, cut)
            state = self._replace_node(output, node)
            if output._base is not None:
                amend(state.record, viewed=at)
            link(output, node, [*operands, (node, state.storage)])
            if is_lost:
                amend(node, at=self._switched_on(at))
                self._log.add(Checkpointed(node.at, node))
                is_lost = cut is None
        if is_checkpoint and tracked:
            made = tuple(self._graph.of(output).node for output in tracked)
            self._log.add(Recomputed(self._switched_on(at), tuple(node for node, _ in operands), made))

    def _switched_on(self, at: ProgramPoint) -> ProgramPoint:
        """Where a library checkpoints, the user's part is the call that has switched that on."""
        modules = self._recorder.modules
        for module in reversed(modules.running) if at.by_framework else ():
            for name, stored in (modules.stores.get(module) or {}).items():
                value = vars(module).get(name)
                if isinstance(value, functools.partial) and value.func is torch.utils.checkpoint.checkpoint:
                    return at._replace(span=stored.span, frame=stored.frame)
        return at

    def _replace_node(self, tensor: Any, node: Node) -> TensorState:
        state = self._graph.states.get(tensor)
        if state is None:
            base = None if tensor._base is None else self._graph.states.get(tensor._base)
            return self._graph.add(tensor, node, base.storage if base else None)
        state.move_to(node)
        state.version = version_of(tensor)
        return state

    def _sample(self, distribution: Any, *shape: Any, **__: Any) -> Observation:
        inputs = tuple(self._graph.of(tensor).node for tensor in _parameters_of(distribution))
        with self._interceptor.suspended():
            drawn, _ = yield None
        if isinstance(drawn, torch.Tensor):
            at, label = self._stack.now(of_operator=True), type(distribution).__name__
            cut = Cut.SAMPLE if distribution.has_rsample else Cut.DISCRETE
            is_cut = drawn.grad_fn is None and any(source.requires_grad for source in inputs)
            node = self._graph.node(
                Origin.OPERATION, f"{label}.sample", at, drawn, inputs, cut if is_cut else None
            )
            self._replace_node(drawn, node)

    def _log_prob(self, distribution: Any, value: Any) -> Observation:
        if not isinstance(value, torch.Tensor):
            return
        states = [self._graph.of(tensor) for tensor in (*_parameters_of(distribution), value)]
        with self._interceptor.suspended():
            score, _ = yield None
        if isinstance(score, torch.Tensor):
            at, label = self._stack.now(of_operator=True), type(distribution).__name__
            inputs = tuple(state.node for state in states)
            is_cut = not at.mode.records and any(source.requires_grad for source in inputs)
            node = self._graph.node(
                Origin.OPERATION, f"{label}.log_prob", at, score, inputs, Cut.MODE if is_cut else None
            )
            self._replace_node(score, node)
            link(score, node, [(state.node, state.storage) for state in states])
