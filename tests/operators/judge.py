"""Holds predictions against real torch.

It does not read nodes as the generator does: it runs backward twice, and after writing to each tensor.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from gradsight.semantics.operators.arguments import Keywords, items_of
from gradsight.semantics.operators.dtypes import join_dtypes
from gradsight.semantics.operators.signature import (
    Alias,
    Argument,
    Blank,
    DType,
    Gradient,
    Operand,
    Output,
    Packing,
    Prediction,
)
from tools.operator_table.calls import (
    Call,
    abstract,
    abstract_call,
    can_require_grad,
    map_tensors,
    tensors_in,
)
from tools.operator_table.observing import REFUSALS, Run, run
from tools.operator_table.variations import with_gaps

OPAQUE = Operand(None, None, None, None)


class Truth(NamedTuple):
    done: Run
    requires_grad: Sequence[bool]
    reached: list[bool]  # per operand: the graph leads to it
    gradient: Gradient | None  # None: backward fails for another reason
    frees: bool | None
    saved: list[bool | None]  # per operand, then per output


def truth_of(function: Callable[..., Any], call: Call, requires_grad: Sequence[bool]) -> Truth | None:
    """None when torch refuses the call."""
    done = run(function, call, requires_grad)
    if done is None:
        return None
    count = len(done.operands) + len(done.outputs)
    reached = _reached(done)
    gradient = _backward(done) if any(reached) else None
    if gradient in (None, Gradient.UNIMPLEMENTED):
        return Truth(done, requires_grad, reached, gradient, None, [None] * count)
    frees = _fails(done, "a second time")
    saved: list[bool | None] = [False] * count
    for place in range(count if frees else 0):
        again = run(function, call, requires_grad)
        with torch.no_grad():
            torch.autograd.graph.increment_version([*again.operands, *again.outputs][place])
        saved[place] = _fails(again, "modified by an inplace operation")
    return Truth(done, requires_grad, reached, gradient, frees, saved)


def _reached(done: Run) -> list[bool]:
    seen = set()
    pending = [output.grad_fn for output in done.outputs]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return [history in seen for history in done.histories]


def _gradients(done: Run) -> tuple[torch.Tensor | None, ...]:
    outputs = [output for output in done.outputs if output.requires_grad]
    edges = [torch.autograd.graph.GradientEdge(history, 0) for history in done.histories if history]
    return torch.autograd.grad(
        outputs, edges, [torch.rand_like(output) for output in outputs], allow_unused=True
    )


def _backward(done: Run) -> Gradient | None:
    try:
        found = _gradients(done)
    except REFUSALS as error:
        return Gradient.UNIMPLEMENTED if "derivative for" in str(error) else None
    return (
        Gradient.NORMAL
        if any(each is not None and each.to_dense().any() for each in found)
        else Gradient.ZERO
    )


def _fails(done: Run, message: str) -> bool | None:
    try:
        _gradients(done)
    except REFUSALS as error:
        return message in str(error) or None
    return False


def faults(prediction: Prediction, truth: Truth, places: Sequence[int | None]) -> Iterator[str]:
    """Each definite claim that is false. `places` gives the real tensor behind each Operand, if any."""
    done = truth.done
    if prediction.packing is Packing.UNKNOWN:
        return
    outputs = prediction.outputs * (len(done.outputs) if prediction.packing is Packing.REPEATED else 1)
    is_tensor = isinstance(done.result, torch.Tensor)
    if len(outputs) != len(done.outputs) or is_tensor != (prediction.packing is Packing.TENSOR):
        yield "packing"
        return
    if prediction.fields != tuple(getattr(type(done.result), "__match_args__", ())):
        yield "fields"
    if prediction.in_place and not done.written:
        yield "in_place"
    records = any(output.requires_grad and output.grad_fn not in done.histories for output in done.outputs)
    if records and _differs(prediction.frees, truth.frees):
        yield "frees"
    fed = []
    for place, flows, saved in zip(places, prediction.flows, prediction.saved, strict=True):
        if place is None:
            continue
        if truth.requires_grad[place]:
            fed.append(flows)
            if _differs(flows, truth.reached[place]):
                yield f"flows[{place}]"
        is_result = any(output is done.operands[place] for output in done.outputs)
        if records and not is_result and _differs(saved, truth.saved[place]):
            yield f"saved[{place}]"
    for index, (claimed, output) in enumerate(zip(outputs, done.outputs, strict=True)):
        saved = truth.saved[len(done.operands) + index]
        yield from (f"outputs[{index}].{fact}" for fact in _output_faults(claimed, output, truth, fed, saved))
        if claimed.alias is Alias.SELF and done.written and not prediction.in_place:
            yield "in_place"


def _differs(claimed: object, actual: object) -> bool:
    return claimed is not None and actual is not None and claimed != actual


def _output_faults(
    claimed: Output, output: torch.Tensor, truth: Truth, fed: list[bool | None], saved: bool | None
) -> Iterator[str]:
    actual = abstract(output)
    if claimed.dtype is not None and join_dtypes(claimed.dtype, actual.dtype) != claimed.dtype:
        yield "dtype"
    shape = claimed.shape
    if shape is not None and (len(shape) != output.dim() or any(map(_differs, shape, actual.shape))):
        yield "shape"
    if _differs(claimed.contiguous, actual.contiguous):
        yield "contiguous"
    if claimed.alias not in _aliases(output, truth.done.operands):
        yield "alias"
    if output.requires_grad:
        if claimed.differentiable is False or all(flows is False for flows in fed):
            yield "differentiable"
        if _differs(claimed.grad_fn, type(output.grad_fn).__name__):
            yield "grad_fn"
        if claimed.gradient is not Gradient.NORMAL and _differs(claimed.gradient, truth.gradient):
            yield "gradient"
        if output.grad_fn not in truth.done.histories and _differs(claimed.saved, saved):
            yield "saved"
    elif claimed.differentiable and True in fed:
        yield "differentiable"


def _aliases(output: torch.Tensor, operands: list[torch.Tensor]) -> set[Alias]:
    if operands and output is operands[0]:
        return {Alias.SELF, Alias.SELF_OR_NEW}
    if operands and output._base is operands[0]:
        return {Alias.VIEW, Alias.VIEW_OR_FRESH, Alias.SELF_OR_NEW}
    if any(output is operand or output._base is operand for operand in operands):
        return {Alias.SELF_OR_NEW}
    return {Alias.FRESH, Alias.VIEW_OR_FRESH, Alias.SELF_OR_NEW}


def perturbed(call: Call, rng: random.Random) -> Call:
    """Some operands get gaps between their elements or another dtype."""
    dtype = rng.choice([None, None, torch.float64, torch.int64, torch.bfloat16])
    share = rng.choice([0.5, 1])

    def change(tensor: torch.Tensor) -> torch.Tensor:
        if dtype and tensor.is_floating_point() and rng.random() < share:
            tensor = tensor.to(dtype)
        return with_gaps(tensor) if rng.random() < 0.2 else tensor

    return map_tensors(change, call)


def random_pattern(call: Call, rng: random.Random) -> list[bool]:
    return [can_require_grad(tensor) and rng.random() < 0.7 for tensor in tensors_in(call)]


class Blanker:
    """Describes a call to gradsight, leaving each fact unknown with the given probability."""

    def __init__(self, rng: random.Random, probability: float, requires_grad: Sequence[bool]) -> None:
        self._rng, self._probability = rng, probability
        self._tensors = enumerate(requires_grad)
        self.places: list[int | None] = []

    def call(self, call: Call) -> tuple[tuple[Argument, ...], Keywords]:
        args, kwargs = abstract_call(call)
        return tuple(map(self.value, args)), tuple((name, self.value(value)) for name, value in kwargs)

    def _forgets(self) -> bool:
        return self._rng.random() < self._probability

    def value(self, value: Argument) -> Argument:
        if isinstance(value, Operand):
            return self._operand(value)
        if (items := items_of(value)) is not None:
            return tuple(map(self.value, items))
        if not self._forgets() or isinstance(value, DType) or value is Ellipsis:
            return value
        numbers = {int: [Blank.INT, Blank.NUMBER], float: [Blank.FLOAT, Blank.NUMBER]}
        blank = self._rng.choice([OPAQUE, Blank.OTHER, *numbers.get(type(value), [])])
        if blank is OPAQUE:
            self.places.append(None)
        return blank

    def _operand(self, known: Operand) -> Operand:
        place, requires_grad = next(self._tensors)
        self.places.append(place)
        vague = join_dtypes(known.dtype, "float16" if "float" in known.dtype else "int8")
        return Operand(
            None if self._forgets() else requires_grad,
            self._rng.choice([None, vague]) if self._forgets() else known.dtype,
            None if self._forgets() else tuple(None if self._forgets() else size for size in known.shape),
            None if self._forgets() else known.contiguous,
        )
