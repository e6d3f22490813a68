"""Finds the dtype and shape rules that agree with every sighting, and checks those written by hand."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from gradsight.semantics.operators import dtypes
from gradsight.semantics.operators.arguments import shape_of
from gradsight.semantics.operators.features import family
from gradsight.semantics.operators.shapes.general import GENERAL
from gradsight.semantics.operators.shapes.rules import OWN_RULES, pieces_of, result_shape
from gradsight.semantics.operators.signature import DType, Operand, Packing, Shape
from tools.operator_table.calls import Call, tensors_in
from tools.operator_table.observing import run
from tools.operator_table.samples import default_dtype
from tools.operator_table.survey import UNCHECKED, Sighting

# The generator runs with this default and float32 samples, to tell the two apart in results.
DEFAULT_DTYPE = "float64"
Outputs = list[tuple[Sighting, Operand]]


class WrongRule(Exception):
    """A shape rule written by hand disagrees with torch."""


def by_output(sightings: list[Sighting]) -> Iterator[Outputs]:
    for index in range(max(len(sighting.behaviour.aliases) for sighting in sightings)):
        yield [
            (sighting, output)
            for sighting in sightings
            for position, output in enumerate(sighting.outputs)
            if position == index or (index == 0 and sighting.behaviour.packing is Packing.REPEATED)
        ]


def dtype_rules(function: Callable[..., Any], roles: list[str], outputs: Outputs) -> list[str]:
    asked = [
        (seen.values["dtype"], output) for seen, output in outputs if seen.values.get("dtype") is not None
    ]
    rules = ["asked"] if asked and all(dtype == DType(output.dtype) for dtype, output in asked) else []
    unasked = [(seen, output) for seen, output in outputs if seen.values.get("dtype") is None]
    for rule in (*dtypes.FIXED, *dtypes.RULES):
        if _predicts_dtypes(rule, roles, unasked):
            if rule == "default" and not _follows_default(function, unasked[0][0].call):
                continue
            if rule == "shared" and not _refuses_mixing([seen for seen, _ in unasked]):
                continue
            if "first" in rules and rule != "second":  # all that can add to it is a weight's dtype
                continue
            rules.append(rule)
            if rule not in ("shared", "first"):
                break
    return rules


def _predicts_dtypes(rule: str, roles: list[str], outputs: Outputs) -> bool:
    answered = False
    for seen, output in outputs:
        if answer := dtypes.result_dtype([rule], seen.values, roles, DEFAULT_DTYPE):
            if dtypes.join_dtypes(answer, output.dtype) != answer:
                return False
            answered = True
    return answered


def _refuses_mixing(sightings: list[Sighting]) -> bool:
    floating = [
        [tensor.dtype for tensor in tensors_in(sighting.call) if tensor.is_floating_point()]
        for sighting in sightings
    ]
    return any(len(found) > 1 for found in floating) and all(len(set(found)) < 2 for found in floating)


def _follows_default(function: Callable[..., Any], call: Call) -> bool:
    """Tells a result that has the default dtype from one that is always float64."""
    with default_dtype(torch.float32):
        done = run(function, call, [False for _ in tensors_in(call)])
    return done is not None and all(output.dtype is not torch.float64 for output in done.outputs)


def _allows(predicted: Shape, actual: Sequence[int | None]) -> bool:
    if predicted is None:
        return True
    return len(predicted) == len(actual) and all(
        size in (None, true) for size, true in zip(predicted, actual, strict=True)
    )


def shape_rule(name: str, roles: list[str], outputs: Outputs) -> str | None:
    firsts = {shape_of(seen.values[roles[0]]) for seen, _ in outputs} if roles else set()
    if family(name) in OWN_RULES or family(name) in UNCHECKED or len(firsts - {None}) < 3:
        return None
    for rule in GENERAL:
        answers = [(result_shape(name, rule, seen.values, roles), output.shape) for seen, output in outputs]
        # Shapes that do not broadcast give unknown sizes, which would agree with anything.
        agrees = operator.eq if rule in ("broadcast", "elementwise loss") else _allows
        definite = [pair for pair in answers if pair[0] is not None]
        if definite and all(agrees(*pair) for pair in definite):
            return rule
    return None


def check_own_shapes(name: str, roles: list[str], sightings: list[Sighting]) -> None:
    for sighting in sightings:
        actual = [shape_of(output) for output in sighting.outputs]
        if any(0 in shape for shape in actual):
            continue
        each = [result_shape(name, None, sighting.values, roles)] * len(actual)
        pieces = pieces_of(name, sighting.values) if sighting.behaviour.packing is Packing.REPEATED else None
        for predicted in (each, pieces or each):
            if len(predicted) != len(actual) or not all(map(_allows, predicted, actual)):
                raise WrongRule(f"{name}{dict(sighting.values)} gives {actual}, not {predicted}")
