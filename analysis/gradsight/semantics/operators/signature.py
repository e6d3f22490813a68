"""What goes into a prediction and what comes out. Everything is hashable, so predictions are cached."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from gradsight.trace.tri import Tri

Shape = tuple[int | None, ...] | None  # None: the rank is unknown


class Operand(NamedTuple):
    """A tensor argument. Under `no_grad` the caller passes `requires_grad=False`."""

    requires_grad: Tri
    dtype: str | None  # "float32", "int64", "bool"; "floating" or "integer" when only the kind is known
    shape: Shape
    contiguous: Tri


class DType(NamedTuple):
    name: str


class Slice(NamedTuple):
    start: object
    stop: object
    step: object


class Blank(Enum):
    """An argument whose value is unknown."""

    INT = "int"
    FLOAT = "float"
    NUMBER = "number"
    OTHER = "other"  # certainly holds no tensor
    MORE = "more"  # last in a tuple: its length is unknown, and the rest is like the items before


# An Operand, DType, Slice, Blank, None, Ellipsis, bool, int, float or str, or a plain tuple of these
# (for a list too). A value that may be a tensor comes as an Operand with unknown facts.
Argument = object


class Alias(Enum):
    FRESH = "fresh"
    VIEW = "view"  # of the first operand
    SELF = "self"  # the first operand itself, unchanged
    VIEW_OR_FRESH = "view or fresh"
    SELF_OR_NEW = "self or new"  # may be the first operand itself


class Gradient(Enum):
    NORMAL = "normal"
    ZERO = "zero"
    UNIMPLEMENTED = "unimplemented"


class Output(NamedTuple):
    differentiable: Tri  # it requires grad when an operand that flows does
    dtype: str | None
    shape: Shape
    contiguous: Tri
    alias: Alias
    grad_fn: str | None  # when it requires grad; None unless certain
    gradient: Gradient
    saved: Tri  # backward needs this output unchanged


class Packing(Enum):
    TENSOR = "tensor"
    TUPLE = "tuple"
    REPEATED = "repeated"  # a tuple of unknown length, each item like the one output
    UNKNOWN = "unknown"  # it depends on an unknown argument; there are no outputs


class Prediction(NamedTuple):
    """Per-operand tuples follow the Operands in order: positional, then keyword, tuples depth first."""

    packing: Packing
    outputs: tuple[Output, ...]
    flows: tuple[Tri, ...]  # per operand: if it requires grad, the differentiable outputs do
    saved: tuple[Tri, ...]  # per operand: backward needs it unchanged
    frees: Tri  # it saves something, so a second backward raises
    in_place: bool = False  # it writes to the first operand and returns it; outputs[0] is the new state
    fields: tuple[str, ...] = ()  # of a named tuple


class LayerTensor(NamedTuple):
    name: str  # dotted when it lies in a child: "out_proj.weight"
    shape: Shape
    present: Tri  # when False the attribute is None
    is_buffer: bool
    dtype: str | None  # None: the default dtype


class Layer(NamedTuple):
    """A constructed `torch.nn` layer."""

    settings: tuple[tuple[str, Argument], ...]  # every constructor argument by name, defaults included
    tensors: tuple[LayerTensor, ...]  # in the order of `named_parameters()`, then buffers
    complete: bool  # False when an unknown setting (`num_layers`) may add more tensors
