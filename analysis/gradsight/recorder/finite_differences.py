"""Compares a custom Function's `backward` with finite differences, on a copy of its recorded inputs.

This runs the Function again, so it is done only when the program has ended.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from gradsight.recorder.tensors import tensors_in
from gradsight.trace.graph import Class
from gradsight.trace.measurements import GradientMismatch
from gradsight.trace.points import ProgramPoint

_MOST_ELEMENTS = 1 << 22
_STEPS = (1e-5, 1e-6)  # two that must agree, so that a kink, a jump or rounding shows
_TOLERANCE = 1e-2


class Sample(NamedTuple):
    at: ProgramPoint
    arguments: tuple[Any, ...]
    tracked: tuple[int, ...]  # the positions of those that required grad


def take_sample(at: ProgramPoint, arguments: tuple[Any, ...]) -> Sample | None:
    tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
    if sum(tensor.numel() for tensor in tensors) > _MOST_ELEMENTS or any(t.is_complex() for t in tensors):
        return None
    copies = tuple(
        value.detach().clone() if isinstance(value, torch.Tensor) else value for value in arguments
    )
    tracked = (
        index for index, value in enumerate(arguments) if getattr(value, "requires_grad", None) is True
    )
    return Sample(at, copies, tuple(tracked))


def _in_double(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.to(torch.float64, copy=True) if value.is_floating_point() else value.clone()


def _agree(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_TOLERANCE, abs_tol=1e-6)


def _compare(function: Any, sample: Sample, index: int) -> tuple[float, float, bool] | None:
    """The two directional derivatives if they differ, and whether the Function looks like a surrogate."""
    differentiable: list[bool] = []  # for each output

    def run(value: Any) -> list[Any]:
        arguments = [_in_double(argument) for argument in sample.arguments]
        arguments[index] = value.clone()
        torch.manual_seed(0)
        results = list(tensors_in(function.apply(*arguments)))
        if not differentiable:
            differentiable.extend(result.requires_grad for result in results)
        return list(itertools.compress(results, differentiable))

    point = _in_double(sample.arguments[index]).requires_grad_()
    outputs = run(point)
    torch.manual_seed(1)
    direction, weights = torch.randn_like(point), [torch.randn_like(output) for output in outputs]

    def project(values: list[Any]) -> Any:
        return sum((value * weight).sum() for value, weight in zip(values, weights))

    (gradient,) = torch.autograd.grad(project(outputs), point, allow_unused=True)
    if gradient is None:  # it declares that it gives none
        return None
    computed = float((gradient * direction).sum())
    with torch.no_grad():
        coarse, fine = (
            float(project(run(point + step * direction)) - project(run(point - step * direction)))
            / (2 * step)
            for step in _STEPS
        )
    if not math.isfinite(computed + fine) or not _agree(coarse, fine) or _agree(computed, fine):
        return None
    is_elementwise = len(outputs) == 1 and outputs[0].shape == point.shape
    is_identity = is_elementwise and torch.equal(outputs[0], point)
    passes_through = is_elementwise and bool(((gradient == weights[0]) | (gradient == 0)).all())
    is_flat_somewhere = is_elementwise and bool((run(point + _STEPS[0])[0] == outputs[0]).any())
    return computed, fine, fine == 0 or is_identity or passes_through or is_flat_somewhere


def mismatches(function: Any, cls: Class, sample: Sample) -> Iterator[GradientMismatch]:
    backward = next((method.span for method in cls.methods if method.name == "backward"), None)
    for index in sample.tracked if backward else ():
        try:
            with torch.inference_mode(False), torch.enable_grad():
                found = _compare(function, sample, index)
        except Exception:  # it may refuse float64, or a second call
            continue
        if found is not None and backward is not None:
            yield GradientMismatch(sample.at, cls, backward, index, *found)
