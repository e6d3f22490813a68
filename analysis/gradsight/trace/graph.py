"""The autograd graph with its dead edges, and the tensors and objects that it belongs to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache
from typing import Final, NamedTuple

from gradsight.source.spans import Span
from gradsight.trace.points import ProgramPoint
from gradsight.trace.tri import Tri

_BINARY: Final = frozenset({"add", "sub", "mul", "truediv", "floordiv", "pow", "matmul", "mod", "and", "or"})
SYMBOLIC: Final = "symbolic"  # marks an object that is known only by how the program uses it
_FLOATING: Final = ("float", "bfloat", "complex")


class Origin(Enum):
    CREATED = "created"  # by a factory, or loaded as data
    OPERATION = "operation"
    FLAG = "flag"  # `requires_grad` was set; the input is the tensor as it was
    JOIN = "join"  # one of the inputs, depending on the path
    GRADIENT = "gradient"  # the value of some `.grad`; the input is its owner
    UNKNOWN = "unknown"  # the label says why


class Cut(Enum):
    """Why a value computed from a tracked tensor is not tracked."""

    DETACH = "detach"
    DATA = "data"
    NUMBER = "number"
    ARRAY = "array"
    COPY = "copy"  # torch.tensor(...), nn.Parameter(...), Variable(...)
    DISCRETE = "discrete"
    SAMPLE = "sample"
    MODE = "mode"
    GRADIENT = "gradient"  # autograd.grad without create_graph
    CHECKPOINT = "checkpoint"


class Conversion(NamedTuple):
    """What `.to()` or one of its kin changed."""

    change: str  # "float32 to float64"
    needs_cuda: bool  # it copies only on a machine with a GPU


class Assumption(NamedTuple):
    """What the analysis takes for granted about code that it cannot read."""

    text: str  # "`model` has trainable parameters"
    span: Span


def is_floating(dtype: str | None) -> Tri:
    return None if dtype is None else dtype.startswith(_FLOATING)


@lru_cache(maxsize=4096)
def operator_of(label: str) -> str:
    """The label without its namespace or decoration: `add` for `torch.Tensor.__iadd__`."""
    name = label.rpartition(".")[2]
    if name.startswith("__"):
        name = name.strip("_")
        return name[1:] if name[0] in "ri" and name[1:] in _BINARY else name
    return name.removesuffix("_")


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One state of a tensor. An in-place write or a new flag gives the tensor a new node."""

    origin: Origin
    label: str  # "torch.Tensor.mean"
    at: ProgramPoint
    requires_grad: Tri
    is_leaf: Tri
    inputs: tuple[Node, ...]  # in the order of the call's arguments
    live: tuple[Tri, ...]  # per input: True is a must edge, None a may edge and False a dead one
    grad_fn: str | None
    cut: Cut | None
    zero_gradient: bool
    conversion: Conversion | None
    constants: tuple[object, ...]  # plain arguments by position (None for others), then (keyword, value)
    keywords: tuple[str, ...]  # the names of the call's keyword arguments
    scalar: Tri  # it has exactly one element
    owner: Tensor | None
    name: str | None  # the first target that it was assigned to
    source: Span | None = None  # where the unknown value that it stems from entered the program
    assumes: tuple[Assumption, ...] = ()  # all that its flags rest on

    @cached_property
    def operator(self) -> str:
        return operator_of(self.label)

    def edges(self) -> Iterator[tuple[Node, Tri]]:
        return zip(self.inputs, self.live)


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A tensor's identity, with what happened to it on any path."""

    name: str | None
    created: Node
    node: Node  # at the end of the run
    is_parameter: Tri
    is_group: bool  # it stands for all the parameters of a module that is not followed
    options: tuple[Tensor, ...]  # after a branch, the tensors that it may be
    viewed: ProgramPoint | None  # where it was made as a view
    holder: Object | None  # the module that first registered it
    optimizers: tuple[Object, ...]
    escaped: bool  # code that is not followed has seen it
    outlives: bool  # code that runs after this entry point can see it
    replaced: bool = False  # its module ends with another tensor under its name, as a tied weight does
    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None

    @property
    def is_unlisted(self) -> bool:
        """Whether it stands for the parameters of an optimizer that could not be listed."""
        return self.is_group and not self.created.label

    def candidates(self) -> list[Tensor]:
        """Itself, and every tensor that it may be."""
        found = [self]
        for tensor in found:
            found += [option for option in tensor.options if option not in found]
        return found

    def holders(self) -> Iterator[Object]:
        """The module that registered it, and those around that one."""
        holder, seen = self.holder, set()
        while holder is not None and holder not in seen:
            seen.add(holder)
            yield holder
            holder = holder.holder

    @property
    def full_name(self) -> str:
        """Such as `model.encoder.0.weight`."""
        parts = [self.name or "tensor", *(holder.name or holder.cls.name for holder in self.holders())]
        return ".".join(reversed(parts))


class Method(NamedTuple):
    name: str  # without its class
    span: Span  # the header


@dataclass(frozen=True, eq=False, repr=False)
class Class:
    name: str  # empty if the type is not known
    span: Span | None  # the header; None outside the workspace
    ancestors: frozenset[str]  # the qualified names of those outside the workspace
    open: bool  # some ancestor is not modelled
    methods: tuple[Method, ...]  # its own
    members: frozenset[str]  # the names that it and its ancestors in the workspace define


@dataclass(frozen=True, eq=False, repr=False)
class Object:
    """A module, an optimizer or another object that an event involves."""

    cls: Class
    at: ProgramPoint  # where it was made, or for one of unknown type, first met
    name: str | None
    holder: Object | None  # the module that first registered it
    escaped: bool
    outlives: bool
    marks: frozenset[str]  # what was done to it on any path: "called", "eval", "loaded"
    source: Span | None = None  # for one of unknown type, where it entered the program

    @property
    def is_known(self) -> bool:
        return bool(self.cls.name) and SYMBOLIC not in self.marks

    def is_a(self, name: str) -> bool:
        return name in self.cls.ancestors
