"""The features of a call on which an operator's behaviour may depend.

The generator files each sample under its features, and a prediction looks up the features of the
call. Every parameter is one; `EXTRA` adds those that only a few operators look at.
"""

from __future__ import annotations

from collections.abc import Callable

from gradsight.semantics.operators.arguments import (
    Values,
    as_ints,
    axis,
    is_number,
    is_open,
    is_unknown,
    items_of,
    operands_in,
    shape_of,
)
from gradsight.semantics.operators.dtypes import Kind, kind_of
from gradsight.semantics.operators.signature import Argument, DType, Operand

FLOATING, INTEGRAL, COMPLEX, ONE_TENSOR, TENSOR_LIST = "<float>", "<int>", "<complex>", "<one>", "<list>"
A_NUMBER, A_SEQUENCE = "<number>", "<numbers>"
TENSOR_TOKENS = frozenset({FLOATING, INTEGRAL, COMPLEX, ONE_TENSOR, TENSOR_LIST})
_KIND_TOKENS = {Kind.BOOL: INTEGRAL, Kind.INTEGER: INTEGRAL, Kind.FLOATING: FLOATING, Kind.COMPLEX: COMPLEX}
_FREE_TEXT = frozenset({"equation"})

Tokens = frozenset[str] | None  # the values that a feature may have; None: any
Extra = Callable[[Values], object]  # gives None when the feature is unknown


def family(name: str) -> str:
    """One name for the function, method and in-place forms: "add", "F.relu", "linalg.norm"."""
    short = name.removeprefix("torch.").removeprefix("Tensor.").replace("nn.functional.", "F.")
    return short.strip("_")


def tokens_of(name: str, value: Argument) -> Tokens:
    if is_unknown(value):
        return None
    if isinstance(value, Operand):
        if (kind := kind_of(value.dtype)) is not None:
            return frozenset({_KIND_TOKENS[kind]})
        return frozenset({FLOATING, COMPLEX} if value.requires_grad else {FLOATING, COMPLEX, INTEGRAL})
    if (items := items_of(value)) is not None:
        if not operands_in(items):
            return frozenset({A_SEQUENCE})
        if is_open(items) or all(map(is_unknown, operands_in(items))):
            return frozenset({ONE_TENSOR, TENSOR_LIST, A_SEQUENCE})
        return frozenset({ONE_TENSOR if len(items) == 1 else TENSOR_LIST})
    if isinstance(value, DType):
        kind = kind_of(value.name)
        return None if kind is None else frozenset({f"dtype{_KIND_TOKENS[kind]}"})
    if value is None or isinstance(value, bool | str):
        return frozenset({"<text>" if name in _FREE_TEXT else str(value)})
    return frozenset({A_NUMBER}) if is_number(value) else None


def extra_tokens(name: str, values: Values) -> dict[str, Tokens]:
    found = {label: read(values) for label, read in EXTRA.get(family(name), {}).items()}
    return {label: None if value is None else frozenset({str(value)}) for label, value in found.items()}


def _rank(name: str, cap: int = 5) -> dict[str, Extra]:
    def read(values: Values) -> int | None:
        shape = () if values.get(name) is None else shape_of(values[name])
        return None if shape is None else min(len(shape), cap)

    return {f"rank({name})": read}


def _equals(name: str, number: int) -> dict[str, Extra]:
    def read(values: Values) -> bool | None:
        value = values.get(name)
        return value == number if isinstance(value, int | float) else None

    return {f"({name}=={number})": read}


def _contiguity(name: str) -> dict[str, Extra]:
    def read(values: Values) -> bool | None:
        tensor = values.get(name)
        return tensor.contiguous if isinstance(tensor, Operand) else tensor is None or None

    return {f"contiguous({name})": read}


def _flattens_nothing(values: Values) -> bool | None:
    shape = shape_of(values.get("input"))
    if not shape:
        return None if shape is None else False
    start, end = axis(values.get("start_dim"), len(shape)), axis(values.get("end_dim"), len(shape))
    return None if start is None or end is None else start == end


def _pools_to_one(values: Values) -> bool | None:
    sizes = as_ints(values.get("output_size"))
    return None if sizes is None or None in sizes else all(size == 1 for size in sizes)


_DROPOUTS = "dropout alpha_dropout feature_alpha_dropout feature_dropout"
_BY_RANK = """conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d max_pool1d max_pool2d
    max_pool3d avg_pool1d interpolate upsample pad nll_loss"""
_GROUPS: tuple[tuple[str, dict[str, Extra]], ...] = (
    ("matmul rmatmul linalg.matmul", _rank("input", 3) | _rank("other", 3)),
    (
        "F.linear",
        _rank("input", 4) | _rank("weight") | _rank("bias") | _contiguity("input") | _contiguity("bias"),
    ),
    ("reshape reshape_as ravel", _contiguity("input")),
    ("flatten", _contiguity("input") | {"nothing_to_do()": _flattens_nothing}),
    (_DROPOUTS + "".join(f" F.{name}" for name in _DROPOUTS.split()), _equals("p", 0) | _equals("p", 1)),
    (_BY_RANK + "".join(f" F.{name}" for name in _BY_RANK.split()), _rank("input")),
    ("F.dropout1d F.dropout2d F.dropout3d", _rank("input") | _equals("p", 0) | _equals("p", 1)),
    ("F.cross_entropy", _rank("input") | _equals("label_smoothing", 0)),
    ("F.adaptive_avg_pool2d F.adaptive_avg_pool3d", {"pools_to_one()": _pools_to_one}),
    ("mT mH H adjoint atleast_1d", _rank("input", 1)),
)
EXTRA = {name: extras for names, extras in _GROUPS for name in names.split()}
