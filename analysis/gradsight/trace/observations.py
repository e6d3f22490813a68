"""The values at places in the source. A producer records them only where a view was asked for."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from gradsight.trace.events import Event
from gradsight.trace.graph import Node, Object, Tensor
from gradsight.trace.tri import Tri


class Role(Enum):
    EXPRESSION = "expression"
    TARGET = "target"  # of an assignment, just after it
    ARGUMENT = "argument"  # of a function, as the call begins


@dataclass(frozen=True, eq=False, repr=False)
class Observation(Event):
    """The value of the code at `at.span`. A place that runs often may be sampled, if no state is lost."""

    role: Role
    name: str  # of a target or an argument: "loss", "self.weight"


@dataclass(frozen=True, eq=False, repr=False)
class TensorObserved(Observation):
    node: Node
    tensor: Tensor | None
    is_tensor: bool  # False for an unknown value that may be one, and for a number computed from one
    dtype: str | None  # "float32"
    shape: tuple[int | None, ...] | None
    device: str | None
    has_grad: Tri
    retains_grad: Tri
    assignment_began: int | None  # the time at which the right-hand side started to run, if it was noted


class Member(NamedTuple):
    name: str | None  # within the module: "encoder.0.weight"; None where an index or a key is unknown
    tensor: Tensor
    requires_grad: Tri


@dataclass(frozen=True, eq=False, repr=False)
class ModuleContents:
    """Observations of a module share this record for as long as the module does not change."""

    parameters: tuple[Member, ...]
    unregistered: tuple[Member, ...]  # trainable tensors that it keeps where `parameters()` does not look
    complete: bool


@dataclass(frozen=True, eq=False, repr=False)
class ModuleObserved(Observation):
    module: Object
    contents: ModuleContents | None  # None where only the name is of interest


@dataclass(frozen=True, eq=False, repr=False)
class OptimizerObserved(Observation):
    optimizer: Object
    held: tuple[Tensor, ...]
    complete: bool
