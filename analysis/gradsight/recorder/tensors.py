"""The trace's tensor and node for each live tensor of the program."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import torch

from gradsight.recorder.call_stack import CallStack
from gradsight.recorder.log import EventLog
from gradsight.recorder.records import WeakTable, amend, make
from gradsight.source.spans import Span
from gradsight.trace.events import Grad
from gradsight.trace.gradients import GradState
from gradsight.trace.graph import Cut, Node, Origin, Tensor
from gradsight.trace.points import ProgramPoint, TimeRange

LINK = "gradsight"  # the key in an autograd node's metadata
UNRECORDED = "code that is not recorded"
_NO_GRAD: Grad = GradState()
_KEPT_WRITES = 8
_WORK_PER_NODE = 10_000  # a call costs about as much as computing this many elements


class Storage:
    """What a tensor shares with its views and detached aliases."""

    __slots__ = ("gradient_of", "leaf", "writes")

    def __init__(self) -> None:
        self.writes: Sequence[TimeRange] = ()
        self.leaf: TensorState | None = None  # the trainable tensor whose values these are
        self.gradient_of: TensorState | None = None

    def note_write(self, at: ProgramPoint, label: str) -> None:
        self.writes = (*self.writes[1 - _KEPT_WRITES :], TimeRange(at.time, at.time, at, label))


class Link:
    """Leads from a node of torch's graph to the recorded call that made it."""

    __slots__ = ("following", "freed", "node", "operands")

    def __init__(self, function: Any, node: Node, operands: Sequence[tuple[Node, Storage]]) -> None:
        self.node, self.operands = node, operands
        self.freed: ProgramPoint | None = None  # by this backward
        # torch frees the nodes that Python has seen by recursion, which overflows the stack in a deep graph.
        # With these last references in tuples, Python frees them in turns.
        self.following = function.next_functions


def link(tensor: Any, node: Node, operands: Sequence[tuple[Node, Storage]] = ()) -> None:
    function = tensor.grad_fn
    if function is not None:
        function.metadata[LINK] = Link(function, node, operands)


class TensorState:
    # Most tensors never get a value of their own for these.
    grad = _NO_GRAD
    retains = False
    from_gradient = False  # it was computed from some `.grad`
    last_use: Node | None = None
    converted: ProgramPoint | None = None
    places: Mapping[Span, ProgramPoint] = MappingProxyType({})  # where it was observed

    def __init__(self, tensor: Any, record: Tensor, storage: Storage) -> None:
        self.record, self.node, self.storage = record, record.node, storage
        self.identity, self.version = id(tensor), version_of(tensor)

    def move_to(self, node: Node) -> None:
        self.node = node
        amend(node, owner=self.record, name=node.name or self.record.name)
        amend(self.record, node=node)


def version_of(tensor: Any) -> int:
    return -1 if tensor.is_inference() else int(tensor._version)


def is_plain(value: Any) -> bool:
    """Whether it is a tensor, other than a lazy parameter or a wrapper of `torch.func`."""
    if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value):
        return False
    return not torch._C._functorch.is_functorch_wrapped_tensor(value)


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def tensors_in(value: Any, depth: int = 3) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, torch.Tensor):
                yield item
            elif isinstance(item, (list, tuple, dict)):
                yield from tensors_in(item, depth - 1)


class Graph:
    def __init__(self, stack: CallStack, log: EventLog) -> None:
        self._stack, self._log = stack, log
        self.states: WeakTable[TensorState] = WeakTable()
        self.work = 0  # what the program has computed so far; unlike a time, it is the same in each run

    def node(
        self,
        origin: Origin,
        label: str,
        at: ProgramPoint,
        tensor: Any,
        inputs: tuple[Node, ...] = (),
        cut: Cut | None = None,
    ) -> Node:
        """With the flags that the tensor has now. `tensor` is None for a number or an array."""
        grad_fn = None if tensor is None else tensor.grad_fn
        size = 1 if tensor is None else tensor.numel()
        fields = {
            "origin": origin,
            "label": label,
            "at": at,
            "requires_grad": tensor is not None and tensor.requires_grad,
            "is_leaf": grad_fn is None,
            "inputs": inputs,
            "live": tuple([grad_fn is not None and source.requires_grad for source in inputs]),
            "grad_fn": grad_fn and type(grad_fn).__name__,
            "cut": cut,
            "zero_gradient": False,
            "conversion": None,
            "constants": (),
            "keywords": (),
            "scalar": size == 1,
            "owner": None,
            "name": None,
        }
        node = make(Node, fields)
        self.work += _WORK_PER_NODE + size
        if inputs and grad_fn is None and origin is not Origin.FLAG:
            self._log.add_untracked(node)
        return node

    def add(self, tensor: Any, node: Node, storage: Storage | None = None) -> TensorState:
        fields = {
            "name": node.name,
            "created": node,
            "node": node,
            "is_parameter": isinstance(tensor, torch.nn.Parameter),
            "is_group": False,
            "options": (),
            "viewed": None,
            "holder": None,
            "optimizers": (),
            "escaped": False,
            "outlives": False,
            "dtype": dtype_of(tensor),
            "shape": None if tensor.is_nested or torch.nn.parameter.is_lazy(tensor) else tuple(tensor.shape),
        }
        record = node.__dict__["owner"] = make(Tensor, fields)
        state = TensorState(tensor, record, storage or Storage())
        if storage is None and node.is_leaf and (node.requires_grad or record.is_parameter):
            state.storage.leaf = state
        return self.states.put(tensor, state)

    def of(self, tensor: Any) -> TensorState:
        """Its state, brought up to date with whatever happened to it out of the recorder's view."""
        state = self.states.values.get(id(tensor))
        if state is None:
            base = tensor._base
            shared = None if base is None else self.of(base).storage
            return self.add(tensor, self._unrecorded(tensor, ()), shared)
        node = state.node
        if node.requires_grad is not tensor.requires_grad:
            if tensor.grad_fn is None:
                self.set_flag(state, tensor, self._stack.now())
            else:
                state.move_to(self._unrecorded(tensor, (node,)))
        elif not node.is_leaf and state.version != (version := tensor._version):  # through another view
            state.version = version
            state.move_to(self._unrecorded(tensor, (node,)))
        return state

    def set_flag(self, state: TensorState, tensor: Any, at: ProgramPoint) -> None:
        state.move_to(self.node(Origin.FLAG, "requires_grad", at, tensor, (state.node,)))
        if tensor.requires_grad and state.storage.leaf is None:
            state.storage.leaf = state

    def _unrecorded(self, tensor: Any, earlier: tuple[Node, ...]) -> Node:
        """One node for all that torch's graph holds between the tensor and recorded nodes."""
        inputs = dict.fromkeys(earlier)
        pending = deque([tensor.grad_fn] if tensor.grad_fn is not None else [])
        seen = set(pending)
        while pending:
            function = pending.popleft()
            if hasattr(function, "variable"):
                inputs[self.of(function.variable).node] = None
            elif known := function.metadata.get(LINK):
                inputs[known.node] = None
            else:
                following = [other for other, _ in function.next_functions if other is not None]
                pending += [other for other in following if other not in seen]
                seen.update(following)
        origin = Origin.OPERATION if seen else Origin.CREATED
        node = self.node(origin, UNRECORDED, self._stack.now(of_operator=True), tensor, tuple(inputs))
        if seen and LINK not in tensor.grad_fn.metadata:
            link(tensor, node)
        return node
