"""The log that the interpreter keeps. Each event has a frozen twin, which `trace/events.py` documents."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from gradsight.domain.graph import Node
from gradsight.domain.points import ProgramPoint, Site, TimeRange
from gradsight.domain.tensors import Grad, Tensor
from gradsight.domain.values import Class, Const, Instance, List, Value
from gradsight.trace.events import EndingKind, WriteFault
from gradsight.trace.options import Option
from gradsight.trace.tri import Tri


@dataclass(slots=True, eq=False, repr=False)
class Event:
    at: ProgramPoint


@dataclass(slots=True, eq=False, repr=False)
class GradRead(Event):
    tensor: Tensor
    node: Node
    grad: Grad
    retains: Tri
    guarded: bool = False
    crash: ProgramPoint | None = None


class MissingGrad(Const):
    """The None that a `.grad` read gave, so that its use can be traced back."""

    __slots__ = ("read",)

    def __init__(self, read: GradRead) -> None:
        self.value = None
        self.read = read


class Target(NamedTuple):
    tensor: Tensor
    node: Node
    reached: Tri


class InvalidSavedTensor(NamedTuple):
    node: Node
    stamp: TimeRange
    saved: Node | None = None


@dataclass(slots=True, eq=False, repr=False)
class Backward(Event):
    roots: tuple[Node, ...]
    accumulates: bool
    non_scalar: tuple[int | None, ...] | None
    retains_graph: Tri
    creates_graph: Tri
    reach: dict[Node, Tri]
    targets: tuple[Target, ...] = ()
    allows_unused: Tri = False
    freed: InvalidSavedTensor | None = None
    modified: InvalidSavedTensor | None = None
    by_framework: bool = False
    is_number: bool = False
    trainable: tuple[Tensor, ...] = ()


@dataclass(slots=True, eq=False, repr=False)
class ForwardResult(Event):
    module: Instance
    roots: tuple[Node, ...]
    complete: bool
    reach: dict[Node, Tri]
    modified: InvalidSavedTensor | None
    built_once: Node | None


@dataclass(slots=True, eq=False, repr=False)
class HookRegistered(Event):
    method: str
    tensor: Tensor
    node: Node


@dataclass(slots=True, eq=False, repr=False)
class FlagWrite(Event):
    tensor: Tensor
    before: Node
    dtype: str | None
    value: Tri
    spelling: str


@dataclass(slots=True, eq=False, repr=False)
class IneffectiveFlagWrite(Event):
    owner: Value
    name: str
    value: Tri
    needed: Tri


@dataclass(slots=True, eq=False, repr=False)
class FlagLookup(Event):
    name: str


@dataclass(slots=True, eq=False, repr=False)
class RequiresDetach(Event):
    how: str
    node: Node


@dataclass(slots=True, eq=False, repr=False)
class RefusedWrite(Event):
    fault: WriteFault
    label: str
    tensor: Tensor
    node: Node
    sources: tuple[Node, ...] = ()


@dataclass(slots=True, eq=False, repr=False)
class InferenceUse(Event):
    how: str
    tensor: Tensor


@dataclass(slots=True, eq=False, repr=False)
class Operation(Event):
    node: Node


@dataclass(slots=True, eq=False, repr=False)
class Evaluated(Event):
    node: Node


@dataclass(slots=True, eq=False, repr=False)
class Store(Event):
    owner: Instance
    name: str
    value: Tensor | Instance
    node: Node | None
    replaced: tuple[Tensor, ...]
    brought: tuple[Tensor, ...]
    over_parameter: bool


class UnregisteredMember(NamedTuple):
    attribute: str
    stored: Site
    container: str
    member: Tensor | Instance
    parameters: tuple[Tensor, ...]


@dataclass(slots=True, eq=False, repr=False)
class ModuleBuilt(Event):
    module: Instance
    parameters: tuple[Tensor, ...]
    unregistered: tuple[UnregisteredMember, ...] = ()


@dataclass(slots=True, eq=False, repr=False)
class DdpWrapped(Event):
    wrapper: Instance
    module: Instance
    parameters: tuple[Tensor, ...]
    finds_unused: Tri
    static_graph: Tri


@dataclass(slots=True, eq=False, repr=False)
class DdpForward(Event):
    wrapper: Instance
    syncs: Tri


@dataclass(slots=True, eq=False, repr=False)
class ClassDefined(Event):
    cls: Class


@dataclass(slots=True, eq=False, repr=False)
class OptimizerGiven(Event):
    optimizer: Instance
    held: tuple[tuple[Tensor, Node, Tri], ...]
    complete: bool
    empty: bool


@dataclass(slots=True, eq=False, repr=False)
class GradsUsed(Event):
    grads: tuple[tuple[Tensor, Node, Grad], ...]
    complete: bool


@dataclass(slots=True, eq=False, repr=False)
class Step(GradsUsed):
    optimizer: Instance | None
    by_scaler: bool = False


@dataclass(slots=True, eq=False, repr=False)
class Clear(GradsUsed):
    by: Instance


@dataclass(slots=True, eq=False, repr=False)
class Clip(GradsUsed):
    only_measures: bool


@dataclass(slots=True, eq=False, repr=False)
class ScalerCall(Event):
    method: str
    unscaled: TimeRange | None
    stepped: TimeRange | None
    updated: TimeRange | None
    ever_scaled: Tri
    refused: tuple[Tensor, ...]


@dataclass(slots=True, eq=False, repr=False)
class ModuleCast(Event):
    module: Instance


@dataclass(slots=True, eq=False, repr=False)
class Handed(Event):
    objects: tuple[Instance, ...]
    definitions: tuple[Site, ...]
    has_graph: bool


@dataclass(slots=True, eq=False, repr=False)
class Exhausted(Event):
    created: ProgramPoint
    consumed: ProgramPoint


@dataclass(slots=True, eq=False, repr=False)
class Discarded(Event):
    what: str


@dataclass(slots=True, eq=False, repr=False)
class Accumulation(Event):
    item: Node
    total: Node | None
    previous: Node | None
    container: List | None = None

    @property
    def list_created(self) -> int | None:
        return None if self.container is None else self.container.created


@dataclass(slots=True, eq=False, repr=False)
class FunctionApplied(Event):
    cls: Class
    inputs: int
    tracked: tuple[Tri, ...]
    backward: Site | None
    returned: tuple[Tri, ...] | None
    as_instance: bool = False
    bypassed: bool = False
    wide_output: bool = False


@dataclass(slots=True, eq=False, repr=False)
class NumberSaved(Event):
    pass


@dataclass(slots=True, eq=False, repr=False)
class NamesListed(Event):
    names: tuple[str, ...]


@dataclass(slots=True, eq=False, repr=False)
class Recomputed(Event):
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]


@dataclass(slots=True, eq=False, repr=False)
class Checkpointed(Event):
    node: Node


class Ending(NamedTuple):
    """Where a path ended other than by `return`, `break` or `continue`."""

    at: ProgramPoint
    kind: EndingKind
    error: str = ""  # the name of the exception's class


@dataclass(slots=True, eq=False, repr=False)
class NotFollowed(Event):
    kind: EndingKind
    unchecked: Site | None


@dataclass(slots=True, eq=False, repr=False)
class CallOverBudget(Event):
    name: str
    definition: Site
    of_module: bool


@dataclass(slots=True, eq=False, repr=False)
class ConfigRejected(Event):
    label: str
    reason: str


E = TypeVar("E", bound=Event)


@dataclass(slots=True)
class EventLog:
    """All that one entry point did."""

    path: str
    events: dict[type[Event], list[Event]] = field(default_factory=dict)
    parameters: list[Tensor] = field(default_factory=list)
    unlisted: dict[Instance, Tensor] = field(default_factory=dict)  # see `semantics/optim/unlisted.py`
    escaped_nodes: set[Node] = field(default_factory=set)  # handed to code that is not followed
    newly_escaped: set[Node] | None = None  # the same, while a call is being summarised
    unknown_calls: dict[str, Site] = field(default_factory=dict)
    options: set[Option] = field(default_factory=set)  # the options that have their default
    options_tested: set[Option] = field(default_factory=set)  # those whose default decided something
    config_files: set[str] = field(default_factory=set)  # as `Option.file` names them
    partial: bool = False  # the budget ran out, so "never happens" cannot be concluded
    stopped: bool = False  # nor when the run ended early for a hover, though all that it saw is exact
    torch_version: tuple[int, int] | None = None  # looked up only if something depends on it
    ending: Ending | None = None  # of the path that ended last
    dead_ends: dict[Site, tuple[Ending, dict[Site, None]]] = field(
        default_factory=dict
    )  # with what they skip
    interruption: Ending | None = None  # where the analysis first gave up

    def add(self, event: Event) -> None:
        self.events.setdefault(type(event), []).append(event)

    def counts(self) -> dict[type[Event], int]:
        return {kind: len(logged) for kind, logged in self.events.items()}

    def since(self, counts: dict[type[Event], int]) -> list[Event]:
        """The events that were added after `counts` was taken."""
        return [event for kind, logged in self.events.items() for event in logged[counts.get(kind, 0) :]]

    def mark_escaped(self, nodes: Iterable[Node]) -> None:
        listed = list(nodes)
        self.escaped_nodes.update(listed)
        if self.newly_escaped is not None:
            self.newly_escaped.update(listed)

    def of(self, kind: type[E]) -> list[E]:
        return self.events.get(kind, [])  # type: ignore[return-value]
