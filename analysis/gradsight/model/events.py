"""What the interpreter records for the rules. An event holds the state as it was at that moment."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, TypeVar

from gradsight.model.graph import Node
from gradsight.model.moments import Moment, Site, Stamp
from gradsight.model.tensors import Grad, Meta, Tensor
from gradsight.model.tri import Tri
from gradsight.model.values import Class, Const, Instance, List, Value


@dataclass(slots=True, eq=False, repr=False)
class Event:
    at: Moment


@dataclass(slots=True, eq=False, repr=False)
class GradRead(Event):
    tensor: Tensor
    node: Node
    grad: Grad
    retains: Tri
    guarded: bool = False  # the program tests it for None
    crash: Moment | None = None  # where the None is used as if it were a tensor


class MissingGrad(Const):
    """The None that a `.grad` read gave, so that its use can be traced back."""

    __slots__ = ("read",)

    def __init__(self, read: GradRead) -> None:
        self.value = None
        self.read = read


class Target(NamedTuple):
    """A tensor that `autograd.grad` or `backward(inputs=...)` differentiates for."""

    tensor: Tensor
    node: Node
    reached: Tri


class Broken(NamedTuple):
    """A node that a backward certainly runs and that can no longer run."""

    node: Node
    stamp: Stamp  # the backward that freed it, or the write that changed what it saved
    saved: Node | None = None


@dataclass(slots=True, eq=False, repr=False)
class Backward(Event):
    """`backward()` or `autograd.grad()`."""

    roots: tuple[Node, ...]
    accumulates: bool  # False for `autograd.grad`
    non_scalar: Meta | None  # of a root with several elements that was given no gradient
    retains_graph: Tri
    creates_graph: Tri
    reach: dict[Node, Tri]  # True on a must path, None on a may path
    targets: tuple[Target, ...] = ()
    allows_unused: Tri = False
    freed: Broken | None = None
    modified: Broken | None = None
    by_framework: bool = False
    is_number: bool = False  # called on a Python number
    trainable: tuple[Tensor, ...] = ()  # the parameters that could have been reached


@dataclass(slots=True, eq=False, repr=False)
class ForwardResult(Event):
    """What a `forward` with no caller in sight returns, and what a backward from there would meet."""

    module: Instance
    roots: tuple[Node, ...]
    complete: bool
    reach: dict[Node, Tri]
    modified: Broken | None


@dataclass(slots=True, eq=False, repr=False)
class Watch(Event):
    """`retain_grad()` or `register_hook()`."""

    method: str
    tensor: Tensor
    node: Node


@dataclass(slots=True, eq=False, repr=False)
class FlagWrite(Event):
    """`requires_grad` is set, on a tensor or as a factory's argument."""

    tensor: Tensor
    before: Node
    dtype: str | None
    value: Tri
    spelling: str  # "attribute", "method" or "argument"


@dataclass(slots=True, eq=False, repr=False)
class StrayFlag(Event):
    """An attribute is set whose name is, or is close to, `requires_grad`, where torch ignores it."""

    owner: Value
    name: str
    value: Tri
    needed: Tri  # some tensor of the owner does not have that flag already


@dataclass(slots=True, eq=False, repr=False)
class FlagLookup(Event):
    """The program itself reads such an attribute."""

    name: str


@dataclass(slots=True, eq=False, repr=False)
class Export(Event):
    """A tensor goes where torch refuses one that is tracked."""

    how: str  # "numpy", "deepcopy" or "out"
    node: Node


class WriteFault(Enum):
    LEAF = "leaf"
    VIEW_OF_LEAF = "view of leaf"
    ONE_OF_MANY = "one of many"
    UNTRACKED_VIEW = "untracked view"


@dataclass(slots=True, eq=False, repr=False)
class RefusedWrite(Event):
    fault: WriteFault
    label: str
    tensor: Tensor
    node: Node  # the leaf, or the view
    sources: tuple[Node, ...] = ()  # what is written


@dataclass(slots=True, eq=False, repr=False)
class InferenceUse(Event):
    how: str  # "saved", "written" or "flagged"
    tensor: Tensor


@dataclass(slots=True, eq=False, repr=False)
class Operation(Event):
    """An operator that some rule looks at even with no backward in sight."""

    node: Node


@dataclass(slots=True, eq=False, repr=False)
class Evaluated(Event):
    """A module in eval mode gives a tracked output."""

    node: Node


@dataclass(slots=True, eq=False, repr=False)
class Store(Event):
    """An attribute is assigned a tensor or a module."""

    owner: Instance
    name: str
    value: Tensor | Instance
    node: Node | None  # the tensor's, at that moment
    replaced: tuple[Tensor, ...]  # the grad leaves that the attribute held
    brought: tuple[Tensor, ...]  # those that it holds now
    over_parameter: bool  # the name was a registered parameter


class Stray(NamedTuple):
    attribute: str
    stored: Site  # where the attribute was assigned
    container: str  # "list", "dict", "tuple", "set" or "object"
    member: Tensor | Instance
    parameters: tuple[Tensor, ...]


@dataclass(slots=True, eq=False, repr=False)
class ModuleBuilt(Event):
    module: Instance
    parameters: tuple[Tensor, ...]  # those that certainly are trainable
    strays: tuple[Stray, ...] = ()  # modules and parameters that it keeps in plain containers


@dataclass(slots=True, eq=False, repr=False)
class ClassDefined(Event):
    cls: Class


@dataclass(slots=True, eq=False, repr=False)
class OptimizerGiven(Event):
    """An optimizer is built, or given another group."""

    optimizer: Instance
    held: tuple[tuple[Tensor, Node, Tri], ...]  # with its node, and whether it retains its gradient
    complete: bool
    empty: bool  # it is built with no parameters at all


@dataclass(slots=True, eq=False, repr=False)
class GradsUsed(Event):
    grads: tuple[tuple[Tensor, Node, Grad], ...]
    complete: bool


@dataclass(slots=True, eq=False, repr=False)
class Step(GradsUsed):
    optimizer: Value | None  # None for an update by hand
    by_scaler: bool = False


@dataclass(slots=True, eq=False, repr=False)
class Clear(GradsUsed):
    by: Value


@dataclass(slots=True, eq=False, repr=False)
class Clip(GradsUsed):
    pass


@dataclass(slots=True, eq=False, repr=False)
class GradsHidden(Event):
    """Code that is not followed may have used or cleared the gradients of models that are not known."""


@dataclass(slots=True, eq=False, repr=False)
class ScalerCall(Event):
    method: str  # "unscale_" or "step"
    unscaled: Stamp | None  # since the last `update()`
    stepped: Stamp | None
    updated: Stamp | None
    ever_scaled: Tri


@dataclass(slots=True, eq=False, repr=False)
class Exhausted(Event):
    """An iterator over parameters is used again."""

    created: Moment
    consumed: Moment


@dataclass(slots=True, eq=False, repr=False)
class Discarded(Event):
    """A value that does nothing by itself is computed and dropped."""

    # "mode", "clamp", "deferred" for work that outlasts its mode, or the name of a method that is not called
    what: str


@dataclass(slots=True, eq=False, repr=False)
class Kept(Event):
    """In a loop, a tensor is added to a running total or to a list."""

    item: Node
    total: Node | None  # None for a list
    previous: Node | None  # the total before
    container: List | None = None


@dataclass(slots=True, eq=False, repr=False)
class FunctionApplied(Event):
    """A custom autograd Function runs."""

    cls: Class
    inputs: int
    tracked: tuple[Tri, ...]  # per input
    backward: Site | None  # its definition
    returned: tuple[Tri, ...] | None  # per gradient: whether it is None
    as_instance: bool = False
    bypassed: bool = False  # its `forward` is called directly
    wide_output: bool = False  # it gives one tensor, which is no scalar


@dataclass(slots=True, eq=False, repr=False)
class NumberSaved(Event):
    """`save_for_backward` is given something that is no tensor."""


@dataclass(slots=True, eq=False, repr=False)
class Checkpointed(Event):
    """A reentrant checkpoint none of whose inputs requires grad, around code that has parameters."""

    node: Node


class EndingKind(Enum):
    RAISE = "raise"
    ASSERT = "assert"
    ERROR_EXIT = "error exit"  # with a message, or a status other than 0
    EXIT = "exit"
    ENDLESS_LOOP = "endless loop"
    UNREACHED_BREAK = "unreached break"  # the loop has one, but no path gets there
    OUT_OF_STEPS = "out of steps"
    TOO_DEEP = "too deep"

    @property
    def is_failure(self) -> bool:
        """Whether the author meant the program to get past this."""
        return self not in (EndingKind.EXIT, EndingKind.ENDLESS_LOOP)


class Ending(NamedTuple):
    """Where a path ended other than by `return`, `break` or `continue`."""

    at: Moment
    kind: EndingKind
    error: str = ""  # the name of the exception's class


@dataclass(slots=True, eq=False, repr=False)
class NotFollowed(Event):
    """The analysis stopped here, and left code unchecked."""

    kind: EndingKind
    unchecked: Site | None  # the first statement that never ran; None if the rest ran with less detail


E = TypeVar("E", bound=Event)


@dataclass(slots=True)
class Facts:
    """All that one entry point did."""

    path: str
    events: dict[type[Event], list[Event]] = field(default_factory=dict)
    parameters: list[Tensor] = field(default_factory=list)
    escaped_nodes: set[Node] = field(default_factory=set)  # handed to code that is not followed
    handovers: int = 0  # how often that has happened
    options: set[str] = field(default_factory=set)  # command-line options that have their default
    options_tested: set[str] = field(default_factory=set)  # those whose default decided something
    partial: bool = False  # the budget ran out, so "never happens" cannot be concluded
    stopped: bool = False  # nor when the run ended early for a hover, though all that it saw is exact
    ending: Ending | None = None  # of the path that ended last
    dead_ends: dict[Site, tuple[Ending, dict[Site, None]]] = field(
        default_factory=dict
    )  # with what they skip
    interruption: Ending | None = None  # where the analysis first gave up
    derived: dict[object, object] = field(default_factory=dict)  # what several rules compute alike

    def add(self, event: Event) -> None:
        self.events.setdefault(type(event), []).append(event)

    def hand_over(self, nodes: Iterable[Node]) -> None:
        self.escaped_nodes.update(nodes)
        self.handovers += 1

    def of(self, kind: type[E]) -> list[E]:
        return self.events.get(kind, [])  # type: ignore[return-value]
