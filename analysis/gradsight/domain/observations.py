"""The interpreter's side of `trace/observations.py`, which documents the fields."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from gradsight.domain.events import Event
from gradsight.domain.graph import Node
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import Instance
from gradsight.trace.observations import Role
from gradsight.trace.tri import Tri


@dataclass(slots=True, eq=False, repr=False)
class Observation(Event):
    role: Role
    name: str


@dataclass(slots=True, eq=False, repr=False)
class TensorObserved(Observation):
    node: Node
    tensor: Tensor | None = None
    is_tensor: bool = False
    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None
    device: str | None = None
    has_grad: Tri = None
    retains_grad: Tri = None
    assignment_began: int | None = None


class Member(NamedTuple):
    name: str | None
    tensor: Tensor
    requires_grad: Tri


@dataclass(slots=True, eq=False, repr=False)
class ModuleContents:
    parameters: tuple[Member, ...]
    unregistered: tuple[Member, ...]
    complete: bool


@dataclass(slots=True, eq=False, repr=False)
class ModuleObserved(Observation):
    module: Instance
    contents: ModuleContents | None = None


@dataclass(slots=True, eq=False, repr=False)
class OptimizerObserved(Observation):
    optimizer: Instance
    held: tuple[Tensor, ...]
    complete: bool
