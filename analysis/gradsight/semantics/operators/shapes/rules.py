"""Picks the shape rule of an operator: its own if it has one, else the one that the generator fitted."""

from __future__ import annotations

from collections.abc import Sequence

from gradsight.semantics.operators.arguments import Values, shape_of
from gradsight.semantics.operators.features import family
from gradsight.semantics.operators.shapes import networks, rearranging
from gradsight.semantics.operators.shapes.general import GENERAL
from gradsight.semantics.operators.signature import Shape

OWN_RULES = rearranging.RULES | networks.RULES
_MOST_DIMENSIONS = 64
_LARGEST_SIZE = 2**63 - 1


def _within_limits(shape: Shape) -> Shape:
    """No real tensor is larger, and sizes that a program squares again and again would fill the memory."""
    if shape is None or len(shape) > _MOST_DIMENSIONS:
        return None
    return tuple([None if size is None or size > _LARGEST_SIZE else size for size in shape])


def result_shape(name: str, fitted: str | None, values: Values, roles: Sequence[str]) -> Shape:
    own = OWN_RULES.get(family(name))
    if own is not None:
        return _within_limits(own(values))
    shapes = [shape_of(values[role]) for role in roles if values[role] is not None]
    return _within_limits(GENERAL[fitted](shapes, values)) if fitted and shapes else None


def pieces_of(name: str, values: Values) -> list[Shape] | None:
    """The shape of each result of an operator like `split`; None when their number is unknown."""
    rule = rearranging.PIECES.get(family(name))
    return None if rule is None else rule(values)
