"""Which module a value belongs to, and which of the user's names suits it best."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from gradsight.source.spans import Span
from gradsight.trace.graph import Node, Object, Origin, Tensor
from gradsight.trace.labels import MODULE
from gradsight.trace.observations import ModuleObserved, Observation, Role, TensorObserved
from gradsight.trace.points import Frame
from gradsight.trace.trace import Trace


class Name(NamedTuple):
    text: str
    span: Span
    frame: Frame
    is_reused: bool  # for several values, like the `x` of a `forward`


def module_frame(frame: Frame) -> Frame | None:
    """The innermost call of a module's method."""
    return next((outer for outer in frame.chain() if outer.receiver and outer.receiver.is_a(MODULE)), None)


def module_of(frame: Frame) -> Object | None:
    outer = module_frame(frame)
    return outer.receiver if outer else None


def helper_calls(frame: Frame) -> tuple[Span | None, ...]:
    """The calls that lead from the module's method to here. They tell two uses of a function apart."""
    calls, stop = [], module_frame(frame)
    for outer in frame.chain():
        if outer is stop:
            break
        calls.append(outer.call)
    return tuple(calls)


def trainable_of(node: Node) -> Tensor | None:
    """The parameter, or the tensor in an optimizer, that this node is a state of."""
    tensor = node.owner
    if tensor is None or tensor.options or node.is_leaf is False:
        return None
    return tensor if tensor.is_parameter or tensor.optimizers else None


def layer_of(node: Node) -> Object | None:
    """The built-in layer, or the module that is not followed, whose call this node is."""
    if node.origin not in (Origin.OPERATION, Origin.UNKNOWN) or trainable_of(node):
        return None
    for source in reversed(node.inputs):  # the layer's own parameters come last
        tensor = source.owner
        for holder in tensor.holders() if tensor else ():
            is_symbolic = tensor and tensor.is_group and holder.cls.name in node.label
            if is_symbolic or holder.is_a(node.label):
                return holder
    return None


def _is_binding(observation: Observation) -> bool:
    return observation.role is not Role.EXPRESSION and observation.name != "_"


class Names:
    """The names that the program gives to modules, and to the nodes of a diagram that is drawn at `time`."""

    def __init__(self, trace: Trace, nodes: Collection[Node], time: int) -> None:
        self._time = time
        self._bindings: defaultdict[Node | Object, list[Observation]] = defaultdict(list)
        self._uses: defaultdict[tuple[Frame, str], set[Node]] = defaultdict(set)
        for tensor in filter(_is_binding, trace.of(TensorObserved)):
            self._bindings[tensor.node].append(tensor)
            if tensor.node in nodes:
                self._uses[tensor.at.frame, tensor.name].add(tensor.node)
        for module in filter(_is_binding, trace.of(ModuleObserved)):
            self._bindings[module.module].append(module)

    def _is_reused(self, binding: Observation) -> bool:
        frame = binding.at.frame
        return len(self._uses[frame, binding.name]) > 1 and module_of(frame) is not None

    def _best(self, bindings: list[Observation]) -> Name | None:
        """The caller's name for a result says more than the callee's, unless it is given only afterwards."""

        def rank(binding: Observation) -> tuple[bool, bool, int]:
            depth = sum(1 for _ in binding.at.frame.chain())
            return binding.at.time > self._time, binding.role is Role.ARGUMENT, depth

        best = min(bindings, key=rank, default=None)
        return Name(best.name, best.at.span, best.at.frame, False) if best else None

    def of_node(self, node: Node) -> Name | None:
        bindings = self._bindings.get(node, [])
        assigned = [binding for binding in bindings if binding.role is Role.TARGET]
        if not assigned and node.origin is Origin.FLAG:
            return self.of_node(node.inputs[0])
        if not node.inputs:
            return self._best(bindings)
        if lasting := [binding for binding in assigned if not self._is_reused(binding)]:
            return self._best(lasting)
        if not assigned:
            return None
        first = assigned[0]
        if module_of(first.at.frame) is module_of(node.at.frame):
            return Name(first.name, first.at.span, first.at.frame, True)
        return None  # as in `x = block(x)`, where one box for `x` would hide the order of the blocks

    def of_module(self, module: Object) -> tuple[str, Span]:
        bindings = self._bindings.get(module, [])
        if module.holder is not None and module.name:
            stores = (binding.at.span for binding in bindings if binding.name.endswith(f".{module.name}"))
            return module.name, next(stores, module.at.span)
        best = self._best(bindings)
        return (best.text, best.span) if best else (module.cls.name, module.at.span)
