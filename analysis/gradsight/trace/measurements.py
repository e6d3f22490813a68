"""The events that only a real run gives, since they rest on values or on an error that torch raised."""

from __future__ import annotations

from dataclasses import dataclass

from gradsight.source.spans import Span
from gradsight.trace.events import Event
from gradsight.trace.graph import Class, Node, Object, Tensor
from gradsight.trace.points import ProgramPoint


@dataclass(frozen=True, eq=False, repr=False)
class RunSummary(Event):
    """The last event of a recorded trace. The counts include the steps that were left out as repeats."""

    backwards: int
    steps: int  # the most that one optimizer took
    reached: frozenset[Span]  # the expressions of the user's code that led to a recorded call
    unseen: tuple[str, ...]  # what ran without being recorded, such as "code inside `torch.compile`"
    attempts: int  # the backward calls, with those that raised
    accumulations: int  # the calls of `backward` that ended well
    updates: int  # the steps of all optimizers that were not skipped, and those by hand
    backwards_updated: int  # the attempts up to the last of those
    skipped_steps: int  # by a `GradScaler`, for an overflow
    has_idle_scaler: bool  # a loss went through a `GradScaler` that is not enabled
    losses: tuple[float, ...]  # the sizes of the first roots, without a `GradScaler`'s factor


@dataclass(frozen=True, eq=False, repr=False)
class ParameterSummary(Event):
    """What happened to a parameter, or to another tensor that an optimizer holds, in the whole run."""

    tensor: Tensor
    dtype: str
    size: int  # its number of elements
    was_trainable: bool  # it required grad during some backward
    gradients: int  # how often one was measured
    norm: float | None  # of the last, without a `GradScaler`'s factor
    nonzero: bool  # some gradient had an element that is not zero
    not_finite: bool  # some gradient held NaN or infinity, and no `GradScaler` explains that
    updates: int  # the steps that had a gradient for it
    updates_lost: bool  # all its measured updates were rounded away
    last_use: Node | None  # the last operator that took it, a tracked one if there was any
    converted: ProgramPoint | None  # where it was given another dtype
    # Only a run that is compared with another has these, and it sums up every leaf.
    reached: tuple[int, ...]  # the first and the last attempts, from 1, whose graph held it
    first: float  # the norm of its first `.grad`
    fingerprints: tuple[tuple[float, ...], ...]  # of the first gradients that were applied, or else computed


@dataclass(frozen=True, eq=False, repr=False)
class GradientMeasured(Event):
    """The gradients of the values that were observed at `at.span`."""

    norm: float  # of the last, without a `GradScaler`'s factor
    nonzero: bool  # some gradient was


@dataclass(frozen=True, eq=False, repr=False)
class ValueWatched(Event):
    """A value at the place that the probe watches. A module or a container stands for its tensors."""

    nodes: tuple[Node, ...]
    module: Object | None
    is_none: bool
    is_empty: bool
    has_grad: bool
    registered: tuple[Tensor, ...] | None  # the parameters of the module whose attribute it is


@dataclass(frozen=True, eq=False, repr=False)
class StatementWatched(Event):
    """The totals of the statement that the probe was asked to watch."""

    passes: int
    failures: int
    error: str  # the first


@dataclass(frozen=True, eq=False, repr=False)
class GraphCut(Event):
    """A tracked value is cut, whether or not the result reaches a loss."""

    node: Node


@dataclass(frozen=True, eq=False, repr=False)
class NonFiniteGradient(Event):
    """In the backward at `at`, an operator turns a finite gradient into NaN or infinity."""

    node: Node
    grad_fn: str  # "SqrtBackward0"; one call may have several
    leaves: tuple[Tensor, ...]  # whose gradients are not finite
    loss_is_finite: bool


@dataclass(frozen=True, eq=False, repr=False)
class VanishedGradient(Event):
    """In the backward at `at`, a gradient that is not zero arrives at a node, and none leaves it."""

    node: Node
    cancelled_by: tuple[Node, ...]  # the users whose contributions add up to zero; empty if the node blocks
    leaves: tuple[Tensor, ...]  # behind the node, and with no other source of a gradient


@dataclass(frozen=True, eq=False, repr=False)
class GradientMismatch(Event):
    """A custom Function's `backward` disagrees with finite differences along one direction."""

    cls: Class
    backward: Span  # its header
    argument: int  # from 0
    computed: float
    measured: float
    may_be_surrogate: bool  # as a straight-through estimator or a gradient reversal is


@dataclass(frozen=True, eq=False, repr=False)
class Crash(Event):
    """The exception that ended the program."""

    message: str  # "RuntimeError: ..."
    causes: tuple[tuple[Span, str], ...]  # places that the recorder ties to it
