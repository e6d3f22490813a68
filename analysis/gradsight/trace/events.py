"""What happened in a run. An event holds the state as it was at its program point."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from gradsight.source.spans import Span
from gradsight.trace.gradients import GradState
from gradsight.trace.graph import Assumption, Class, Node, Object, Tensor
from gradsight.trace.points import ProgramPoint, TimeRange
from gradsight.trace.tri import Tri

Grad = GradState[ProgramPoint]


class WriteFault(Enum):
    LEAF = "leaf"
    VIEW_OF_LEAF = "view of leaf"
    ONE_OF_MANY = "one of many"
    HOOKED = "hooked"  # an input or output of a module that has a full backward hook
    UNTRACKED_VIEW = "untracked view"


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


@dataclass(frozen=True, eq=False, repr=False)
class Event:
    at: ProgramPoint

    @property
    def assumes(self) -> tuple[Assumption, ...]:
        """What the flags of the nodes that it names rest on."""
        found: list[Assumption] = []
        values = list(vars(self).values())
        for value in values:
            if isinstance(value, Node):
                found += value.assumes
            elif isinstance(value, tuple):
                values += value
        return tuple(dict.fromkeys(found))


@dataclass(frozen=True, eq=False, repr=False)
class GradRead(Event):
    tensor: Tensor
    node: Node
    grad: Grad
    retains: Tri
    guarded: bool  # the program tests it for None
    crash: ProgramPoint | None  # where the None is used as if it were a tensor


class Target(NamedTuple):
    """A tensor that `autograd.grad` or `backward(inputs=...)` differentiates for."""

    tensor: Tensor
    node: Node
    reached: Tri


class InvalidSavedTensor(NamedTuple):
    """A node that a backward certainly runs and that can no longer run."""

    node: Node
    stamp: TimeRange  # the backward that freed it, or the write that changed what it saved
    saved: Node | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Backward(Event):
    """`backward()` or `autograd.grad()`."""

    roots: tuple[Node, ...]
    accumulates: bool  # False for `autograd.grad`
    non_scalar: (
        tuple[int | None, ...] | None
    )  # the shape of a root with several elements that was given no gradient
    retains_graph: Tri
    creates_graph: Tri
    reach: Mapping[Node, Tri]  # True on a must path, None on a may path
    targets: tuple[Target, ...]
    allows_unused: Tri
    freed: InvalidSavedTensor | None
    modified: InvalidSavedTensor | None
    by_framework: bool
    is_number: bool  # called on a Python number
    trainable: tuple[Tensor, ...]  # the parameters that could have been reached


@dataclass(frozen=True, eq=False, repr=False)
class ForwardResult(Event):
    """What a `forward` with no caller in sight returns, and what a backward from there would meet."""

    module: Object
    roots: tuple[Node, ...]
    complete: bool
    reach: Mapping[Node, Tri]
    modified: InvalidSavedTensor | None
    built_once: Node | None = None  # it would be freed, and is from the module's construction


@dataclass(frozen=True, eq=False, repr=False)
class HookRegistered(Event):
    """`retain_grad()` or `register_hook()`."""

    method: str
    tensor: Tensor
    node: Node


@dataclass(frozen=True, eq=False, repr=False)
class FlagWrite(Event):
    """`requires_grad` is set, on a tensor or as a factory's argument."""

    tensor: Tensor
    before: Node
    dtype: str | None
    value: Tri
    spelling: str  # "attribute", "method" or "argument"


@dataclass(frozen=True, eq=False, repr=False)
class IneffectiveFlagWrite(Event):
    """An attribute is set whose name is, or is close to, `requires_grad`, where torch ignores it."""

    owner: Object | Tensor
    name: str
    value: Tri
    needed: Tri  # some tensor of the owner does not have that flag already


@dataclass(frozen=True, eq=False, repr=False)
class FlagLookup(Event):
    """The program itself reads such an attribute."""

    name: str


@dataclass(frozen=True, eq=False, repr=False)
class RequiresDetach(Event):
    """A tensor goes where torch refuses one that is tracked."""

    how: str  # "numpy", "deepcopy" or "out"
    node: Node


@dataclass(frozen=True, eq=False, repr=False)
class RefusedWrite(Event):
    fault: WriteFault
    label: str
    tensor: Tensor
    node: Node  # the leaf, or the view
    sources: tuple[Node, ...]  # what is written


@dataclass(frozen=True, eq=False, repr=False)
class InferenceUse(Event):
    how: str  # "saved", "written" or "flagged"
    tensor: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Operation(Event):
    """A `detach` or a `Variable`, which hints judge even where its result is not used."""

    node: Node


@dataclass(frozen=True, eq=False, repr=False)
class Evaluated(Event):
    """A module in eval mode gives a tracked output."""

    node: Node


@dataclass(frozen=True, eq=False, repr=False)
class Store(Event):
    """An attribute is assigned a tensor or a module."""

    owner: Object
    name: str
    value: Tensor | Object
    node: Node | None  # the tensor's, at that moment
    replaced: tuple[Tensor, ...]  # the grad leaves that the attribute held
    brought: tuple[Tensor, ...]  # those that it holds now
    over_parameter: bool  # the name was a registered parameter


class UnregisteredMember(NamedTuple):
    attribute: str
    stored: Span  # where the attribute was assigned
    container: str  # "list", "dict", "tuple", "set" or "object"
    member: Tensor | Object
    parameters: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False, repr=False)
class ModuleBuilt(Event):
    module: Object
    parameters: tuple[Tensor, ...]  # those that certainly are trainable
    unregistered: tuple[UnregisteredMember, ...]  # modules and parameters that it keeps in plain containers


@dataclass(frozen=True, eq=False, repr=False)
class DdpWrapped(Event):
    """A module is wrapped in `DistributedDataParallel`, by the program or by a framework."""

    wrapper: Object
    module: Object
    parameters: tuple[Tensor, ...]  # those that certainly require grad now, so that DDP waits for them
    finds_unused: Tri  # `find_unused_parameters`
    static_graph: Tri


@dataclass(frozen=True, eq=False, repr=False)
class DdpForward(Event):
    """The wrapper is called. With gradients on and `syncs`, the next backward reduces its parameters."""

    wrapper: Object
    syncs: Tri  # False under `no_sync()`


@dataclass(frozen=True, eq=False, repr=False)
class ClassDefined(Event):
    """Only of a class that has a `backward` of its own."""

    cls: Class


@dataclass(frozen=True, eq=False, repr=False)
class OptimizerGiven(Event):
    """An optimizer is built, or given another group."""

    optimizer: Object
    held: tuple[tuple[Tensor, Node, Tri], ...]  # with its node, and whether it retains its gradient
    complete: bool
    empty: bool  # it is built with no parameters at all


@dataclass(frozen=True, eq=False, repr=False)
class GradsUsed(Event):
    grads: tuple[tuple[Tensor, Node, Grad], ...]
    complete: bool


@dataclass(frozen=True, eq=False, repr=False)
class Step(GradsUsed):
    optimizer: Object | None  # None for an update by hand
    by_scaler: bool


@dataclass(frozen=True, eq=False, repr=False)
class Clear(GradsUsed):
    by: Object


@dataclass(frozen=True, eq=False, repr=False)
class Clip(GradsUsed):
    only_measures: bool = False  # its limit is infinite


@dataclass(frozen=True, eq=False, repr=False)
class ScalerCall(Event):
    method: str  # "unscale_" or "step"
    unscaled: TimeRange | None  # since the last `update()`
    stepped: TimeRange | None
    updated: TimeRange | None
    ever_scaled: Tri
    refused: tuple[Tensor, ...] = ()  # the parameters whose float16 gradients it is certain to refuse


@dataclass(frozen=True, eq=False, repr=False)
class ModuleCast(Event):
    """`half()`, `to(dtype)` or one of their kin gives a module's parameters a type."""

    module: Object


@dataclass(frozen=True, eq=False, repr=False)
class Handed(Event):
    """Values are given to code that is not followed."""

    objects: tuple[Object, ...]
    definitions: tuple[Span, ...]  # the headers of the workspace's functions and classes that it may call
    has_graph: bool  # one is a tensor on which it may run backward


@dataclass(frozen=True, eq=False, repr=False)
class Exhausted(Event):
    """An iterator over parameters is used again."""

    created: ProgramPoint
    consumed: ProgramPoint


@dataclass(frozen=True, eq=False, repr=False)
class Discarded(Event):
    """A value that does nothing by itself is computed and dropped."""

    # "mode", "clamp", "deferred" for work that outlasts its mode, or the name of a method that is not called
    what: str


@dataclass(frozen=True, eq=False, repr=False)
class Accumulation(Event):
    """In a loop, a tensor is added to a running total or to a list."""

    item: Node
    total: Node | None  # None for a list
    previous: Node | None  # the total before
    list_created: int | None  # when; None for a total


@dataclass(frozen=True, eq=False, repr=False)
class FunctionApplied(Event):
    """A custom autograd Function runs."""

    cls: Class
    inputs: int
    tracked: tuple[Tri, ...]  # per input
    backward: Span | None  # its definition
    returned: tuple[Tri, ...] | None  # per gradient: whether it is None
    as_instance: bool
    bypassed: bool  # its `forward` is called directly
    wide_output: bool  # it gives one tensor, which is no scalar


@dataclass(frozen=True, eq=False, repr=False)
class NumberSaved(Event):
    """`save_for_backward` is given something that is no tensor."""


@dataclass(frozen=True, eq=False, repr=False)
class NamesListed(Event):
    """`named_parameters()` is called, and every name is known."""

    names: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Recomputed(Event):
    """A reentrant checkpoint in the graph, whose backward runs the code again."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Checkpointed(Event):
    """A reentrant checkpoint none of whose inputs requires grad, around code that has parameters."""

    node: Node


@dataclass(frozen=True, eq=False, repr=False)
class NotFollowed(Event):
    """The analysis stopped here, and left code unchecked."""

    kind: EndingKind
    unchecked: Span | None  # the first statement that never ran; None if the rest ran with less detail


@dataclass(frozen=True, eq=False, repr=False)
class CallOverBudget(Event):
    """A program's call took too many steps. A symbolic module or an unknown value stands for its result."""

    name: str  # "Net" for a constructor, or "Net.forward"
    definition: Span
    of_module: bool  # it builds or runs a module


@dataclass(frozen=True, eq=False, repr=False)
class ConfigRejected(Event):
    """A config file that the program loads does not parse."""

    label: str
    reason: str  # "it is not valid YAML (line 2)"
