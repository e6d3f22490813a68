"""Which module a value belongs to, and which of the user's names suits it best."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from gradsight.domain.graph import Node
from gradsight.domain.points import Frame, Site
from gradsight.domain.tensors import Tensor, owner_of
from gradsight.domain.values import Instance
from gradsight.engine.flow.watching import Binding, Seen
from gradsight.semantics.nn.registration import is_module
from gradsight.trace.graph import Origin


class Name(NamedTuple):
    text: str
    site: Site
    frame: Frame
    is_scratch: bool  # one of the many `x` of a `forward`


def module_frame(frame: Frame) -> Frame | None:
    """The innermost call of a module's method."""
    return next((outer for outer in frame.chain() if is_module(outer.receiver)), None)


def module_of(frame: Frame) -> Instance | None:
    outer = module_frame(frame)
    return outer.receiver if outer and isinstance(outer.receiver, Instance) else None


def helper_calls(frame: Frame) -> tuple[Site | None, ...]:
    """The calls that lead from the module's method to here. They tell two uses of a function apart."""
    calls, stop = [], module_frame(frame)
    for outer in frame.chain():
        if outer is stop:
            break
        calls.append(outer.call)
    return tuple(calls)


def trainable_of(node: Node) -> Tensor | None:
    """The parameter, or the tensor in an optimizer, that this node is a state of."""
    tensor = owner_of(node)
    if tensor is None or tensor.options or node.is_leaf is False:
        return None
    return tensor if tensor.is_parameter or tensor.optimizers else None


def layer_of(node: Node) -> Instance | None:
    """The built-in layer, or the module that is not followed, whose call this node is."""
    if node.origin not in (Origin.OPERATION, Origin.UNKNOWN) or trainable_of(node):
        return None
    for source in reversed(node.inputs):  # the layer's own parameters come last
        tensor = owner_of(source)
        for holder in tensor.holders() if tensor else ():
            is_summarised = tensor and tensor.summary and holder.cls.name in node.label
            if is_summarised or holder.is_a(node.label):
                return holder
    return None


class Names:
    def __init__(self, seen: Seen, nodes: Collection[Node], time: int) -> None:
        self._time = time
        self._bindings: defaultdict[Node | Instance, list[Binding]] = defaultdict(list)
        self._uses: defaultdict[tuple[Frame, str], set[Node]] = defaultdict(set)
        for value, binding in seen.named():
            if binding.name == "_":
                continue
            self._bindings[value].append(binding)
            if isinstance(value, Node) and value in nodes:
                self._uses[binding.frame, binding.name].add(value)

    def _is_scratch(self, binding: Binding) -> bool:
        return len(self._uses[binding.frame, binding.name]) > 1 and module_of(binding.frame) is not None

    def _rank(self, binding: Binding) -> tuple[bool, bool, int]:
        """The caller's name for a result says more than the callee's, unless it is given only afterwards."""
        return binding.time > self._time, binding.is_argument, binding.depth

    def of_node(self, node: Node) -> Name | None:
        bindings = self._bindings.get(node, [])
        assigned = [binding for binding in bindings if not binding.is_argument]
        if not assigned and node.origin is Origin.FLAG:
            return self.of_node(node.inputs[0])
        if not node.inputs:
            best = min(bindings, key=self._rank, default=None)
            return best and Name(best.name, best.site, best.frame, False)
        if lasting := [binding for binding in assigned if not self._is_scratch(binding)]:
            best = min(lasting, key=self._rank)
            return Name(best.name, best.site, best.frame, False)
        if not assigned:
            return None
        first = assigned[0]
        if module_of(first.frame) is module_of(node.at.frame):
            return Name(first.name, first.site, first.frame, True)
        return None  # as in `x = block(x)`, where one box for `x` would hide the order of the blocks

    def of_module(self, module: Instance) -> tuple[str, Site]:
        bindings = self._bindings.get(module, [])
        if module.holder is not None and module.name:
            stores = (binding.site for binding in bindings if binding.name.endswith(f".{module.name}"))
            return module.name, next(stores, module.at.site)
        best = min(bindings, key=self._rank, default=None)
        return (best.name, best.site) if best else (module.cls.name, module.at.site)
