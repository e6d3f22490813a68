"""The observers that note the interpreter's values for the views.

An observer keeps its events until the entry point ends, since only then is it known which unknown values the
program used as tensors.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from gradsight.domain.events import EventLog, FlagWrite, Store
from gradsight.domain.graph import Node
from gradsight.domain.observations import (
    Member,
    ModuleContents,
    ModuleObserved,
    OptimizerObserved,
    TensorObserved,
)
from gradsight.domain.points import ProgramPoint, Site
from gradsight.domain.tensors import RETAINS, UNKNOWN_META, Tensor, owner_of
from gradsight.domain.values import Instance, Kind, Union, Unknown, Value
from gradsight.semantics.data import LOADED
from gradsight.semantics.host import Host, as_str
from gradsight.semantics.nn.registration import is_module, modules, tensors
from gradsight.semantics.nn.unregistered import unregistered_members
from gradsight.semantics.optim.optimizers import held_by
from gradsight.semantics.tensors.state import grad_of, may_be_tensor, node_of, provenance
from gradsight.source.file import Located, SourceFile
from gradsight.trace.graph import Origin
from gradsight.trace.labels import OPTIMIZER
from gradsight.trace.observations import Role
from gradsight.trace.tri import both, either

_MOST_SAMPLES: Final = 12  # of one place; after these, only a value in a new state is noted
_NO_TENSOR_HAS: Final = frozenset({"step", "zero_grad", "param_groups", "state_dict", "load_state_dict"})


def _header(cx: Host, site: Site, is_target: bool) -> tuple[ProgramPoint, Role, str]:
    """The fields that every observation starts with."""
    at, node = ProgramPoint(site, *cx.now()[1:]), site.node
    if type(node) is ast.arg:
        return at, Role.ARGUMENT, node.arg
    if is_target:
        return at, Role.TARGET, node.id if type(node) is ast.Name else site.text
    return at, Role.EXPRESSION, ""


def _is_tensor(value: Tensor | Unknown) -> bool:
    """Whether the program shows it to be one."""
    if isinstance(value, Tensor) or value.tensor is not None:
        return True
    if not _NO_TENSOR_HAS.isdisjoint(value.slots):
        return False
    if value.attribute is not None and (value.node is None or value.node.requires_grad is None):
        return False
    if value.node is None:
        return value.kind is Kind.BATCH and value.reason == LOADED
    inputs = (owner_of(source) for source in value.node.inputs)
    return value.node.requires_grad is not None or any(
        not (tensor and tensor.is_parameter) for tensor in inputs
    )


def _placeholder_node(value: Unknown, at: ProgramPoint) -> Node:
    """For a value that has no node yet. Giving it one would make the analysis depend on what is observed."""
    if value.kind is Kind.BATCH:
        return Node(0, Origin.CREATED, value.reason or "loaded data", at, False, True)
    node = Node(0, Origin.UNKNOWN, value.reason or "it comes from code that is not followed", at, None, None)
    node.source = value.source
    return node


def _unregistered(module: Instance) -> Iterator[Member]:
    for part, prefix in modules(module).names.items():
        dotted = f"{prefix}." if prefix else ""
        for name, value in part.slots.items():
            if type(name) is str and type(value) is Tensor and value.is_parameter is False:
                built_with_it = any(frame.method == "__init__" for frame in value.created.at.frame.chain())
                if value.node.requires_grad and built_with_it:
                    yield Member(dotted + name, value, True)
        for kept in unregistered_members(part):
            for tensor in kept.parameters if kept.member.holder is None else ():
                name = f"{dotted}{kept.attribute}[…].{tensor.name or ''}".rstrip(".")
                yield Member(name, tensor, tensor.node.requires_grad)


def _contents(module: Instance) -> ModuleContents:
    listing = tensors(module)
    parameters = tuple(
        Member(name, tensor, tensor.node.requires_grad if tensor.is_parameter else None)
        for tensor, name in listing.names.items()
    )
    return ModuleContents(parameters, tuple(_unregistered(module)), listing.complete and listing.exact)


@dataclass(slots=True)
class _Samples:
    """The tensors that one place has held."""

    values: list[Tensor | Unknown] = field(default_factory=list)
    events: list[TensorObserved] = field(default_factory=list)
    states: dict[object, int] = field(default_factory=dict)  # with the time at which each was first seen

    def are_final(self) -> bool:
        """Later code may show that an unknown value is a tensor, or whether a backward fills its `.grad`."""
        untracked = all(event.node.requires_grad is False for event in self.events)
        keeps_grad = (either(both(e.node.requires_grad, e.node.is_leaf), e.retains_grad) for e in self.events)
        never_filled = untracked or all(keeps is False for keeps in keeps_grad)
        return never_filled and all(map(_is_tensor, self.values))


class FactObserver:
    """For hovers and `explain`: samples the state at each place of the files in `focus`."""

    needs_every_pass = False

    def __init__(self, focus: frozenset[str], sees_expressions: bool, only: tuple[int, int] | None) -> None:
        self.focus, self.sees_expressions = focus, sees_expressions
        self.only = only  # a cell and a line
        self._tensors: defaultdict[tuple[Site, bool], _Samples] = defaultdict(_Samples)
        self._objects: dict[tuple[Site, bool], ModuleObserved | OptimizerObserved] = {}
        self._contents: dict[object, ModuleContents] = {}

    def watches(self, file: SourceFile, part: Located | None = None) -> bool:
        if self.only is not None and part is not None:
            if not part.lineno <= file.tree_line(*self.only) <= (part.end_lineno or part.lineno):
                return False
        return file.path in self.focus and not file.is_installed

    def see(self, cx: Host, site: Site, value: Value, is_target: bool) -> None:
        if self.only is not None and not self.watches(*site):
            return
        if type(value) is Tensor or (type(value) is Unknown and value.kind in (Kind.ANY, Kind.BATCH)):
            self._see_tensor(cx, site, value, is_target)
        elif type(value) is Union:
            for option in value.options:
                self.see(cx, site, option, is_target)
        elif type(value) is Instance and self.sees_expressions and (site, is_target) not in self._objects:
            if not (type(site.node) is ast.Name and site.node.id == "self"):
                self._see_object(cx, site, value, is_target)

    def _see_object(self, cx: Host, site: Site, value: Instance, is_target: bool) -> None:
        if is_module(value):
            # A model is named in many places, and changes only when something is stored or a flag differs.
            flags = tuple([parameter.node.requires_grad for parameter in cx.log.parameters])
            key = value, len(cx.log.of(Store)), len(cx.log.of(FlagWrite)), flags, value.escaped
            contents = self._contents.get(key) or self._contents.setdefault(key, _contents(value))
            self._objects[site, is_target] = ModuleObserved(*_header(cx, site, is_target), value, contents)
        elif value.is_a(OPTIMIZER):
            held, complete = held_by(cx, value)
            header = _header(cx, site, is_target)
            self._objects[site, is_target] = OptimizerObserved(*header, value, tuple(held), complete)

    def _see_tensor(self, cx: Host, site: Site, value: Tensor | Unknown, is_target: bool) -> None:
        samples = self._tensors[site, is_target]
        tensor = value if isinstance(value, Tensor) else value.tensor
        if isinstance(tensor, Tensor):
            node: Node | None = node_of(cx, tensor)
            meta, has_grad = tensor.meta, grad_of(cx, tensor).present
        else:
            node, meta, has_grad = value.node, UNKNOWN_META, None
        flags = (node.requires_grad, node.is_leaf, node.grad_fn) if node else getattr(value, "kind", None)
        state = flags, has_grad, meta.dtype, meta.shape
        is_new = state not in samples.states
        if not is_new and len(samples.events) >= _MOST_SAMPLES:
            return
        at, role, name = _header(cx, site, is_target)
        if node is None:
            assert isinstance(value, Unknown)
            event = TensorObserved(at, role, name, _placeholder_node(value, at))
        else:
            event = TensorObserved(at, role, name, node)
        if isinstance(tensor, Tensor):
            event.tensor, event.shape, event.device = tensor, meta.shape, as_str(meta.device)
            event.dtype = None if meta.dtype in ("floating", "integer") else meta.dtype
            event.has_grad, event.retains_grad = has_grad, tensor.slots.get(RETAINS, False)
        if is_new and is_target and self.sees_expressions:
            event.assignment_began = cx.assignment_began
        samples.states.setdefault(state, at.time)
        samples.values.append(value)
        samples.events.append(event)

    def discard_since(self, time: int) -> None:
        for place, samples in list(self._tensors.items()):
            while samples.events and samples.events[-1].at.time > time:
                samples.states = {state: seen for state, seen in samples.states.items() if seen <= time}
                del samples.events[-1], samples.values[-1]
            if not samples.events:
                del self._tensors[place]
        self._objects = {place: event for place, event in self._objects.items() if event.at.time <= time}

    @property
    def has_observations(self) -> bool:
        return bool(self._tensors or self._objects)

    def is_finished(self) -> bool:
        """Whether something was observed, and the rest of the program cannot add to its hover."""
        return self.has_observations and all(samples.are_final() for samples in self._tensors.values())

    def flush(self, log: EventLog) -> None:
        """Moves the observations into the log of the entry point that has just ended."""
        events: list[TensorObserved] = []
        for samples in self._tensors.values():
            for value, event in zip(samples.values, samples.events, strict=True):
                event.is_tensor = _is_tensor(value)
            events += samples.events
        for observation in (*sorted(events, key=lambda event: event.at.time), *self._objects.values()):
            log.add(observation)
        self._tensors.clear()
        self._objects.clear()
        self._contents.clear()


class FlowObserver:
    """For the flow picture: notes each name that a value gets in any file, and each tensor in `path`."""

    sees_expressions = needs_every_pass = True

    def __init__(self, path: str) -> None:
        self._path = path
        # Each with what stands for the value in the picture, and the value itself.
        self._seen: list[tuple[tuple[ProgramPoint, Role, str], Node | Unknown | Instance, Value]] = []
        self._tracked: set[Site] = set()  # the expressions that have given a value that requires grad

    def watches(self, file: SourceFile, part: Located | None = None) -> bool:
        return not file.is_model

    def see(self, cx: Host, site: Site, value: Value, is_target: bool) -> None:
        binds = is_target or type(site.node) is ast.arg
        if not binds and (site.file.path != self._path or site in self._tracked):
            return
        if type(value) is Union:
            for option in value.options:
                self.see(cx, site, option, is_target)
        elif type(value) is Instance:
            if binds and is_module(value):
                header = _header(cx, site, is_target)
                if header[0].frame.receiver is not value:
                    self._seen.append((header, value, value))
        elif node := provenance(cx, value):
            self._seen.append((_header(cx, site, is_target), node, value))
            if node.requires_grad and not binds:
                self._tracked.add(site)
        elif type(value) is Unknown and may_be_tensor(value):
            self._seen.append((_header(cx, site, is_target), value, value))

    def discard_since(self, time: int) -> None:
        while self._seen and (at := self._seen[-1][0][0]).time > time:
            self._seen.pop()
            self._tracked.discard(at.site)

    def flush(self, log: EventLog) -> None:
        """Moves the observations into the log of the entry point that has just ended."""
        for header, value, original in self._seen:
            if type(original) is Unknown and not _NO_TENSOR_HAS.isdisjoint(original.slots):
                continue
            if isinstance(value, Instance):
                log.add(ModuleObserved(*header, value))
            elif isinstance(value, Node):
                log.add(TensorObserved(*header, value))
            elif isinstance(value.tensor, Tensor):
                log.add(TensorObserved(*header, value.tensor.created))
        self._seen.clear()
        self._tracked.clear()
