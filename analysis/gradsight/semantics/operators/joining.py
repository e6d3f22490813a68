"""Weakening predictions: what holds whichever of two is right, or when torch may take another path."""

from __future__ import annotations

from gradsight.semantics.operators.behaviour import common, common_each, join_aliases
from gradsight.semantics.operators.dtypes import join_dtypes
from gradsight.semantics.operators.signature import Alias, Gradient, Output, Packing, Prediction, Shape


def unpredictable(operands: int) -> Prediction:
    return Prediction(Packing.UNKNOWN, (), (None,) * operands, (None,) * operands, None)


def join_shapes(left: Shape, right: Shape) -> Shape:
    if left is None or right is None or len(left) != len(right):
        return None
    return common_each(left, right)


def join_predictions(left: Prediction, right: Prediction) -> Prediction:
    if (left.packing, left.fields, len(left.outputs)) != (right.packing, right.fields, len(right.outputs)):
        return unpredictable(len(left.flows))
    return Prediction(
        left.packing,
        tuple(map(_join_outputs, left.outputs, right.outputs)),
        common_each(left.flows, right.flows),
        common_each(left.saved, right.saved),
        common(left.frees, right.frees),
        left.in_place and right.in_place,
        left.fields,
    )


def _join_outputs(left: Output, right: Output) -> Output:
    return Output(
        common(left.differentiable, right.differentiable),
        join_dtypes(left.dtype, right.dtype),
        join_shapes(left.shape, right.shape),
        common(left.contiguous, right.contiguous),
        join_aliases(left.alias, right.alias),
        common(left.grad_fn, right.grad_fn),
        common(left.gradient, right.gradient) or Gradient.NORMAL,
        common(left.saved, right.saved),
    )


def blurred(prediction: Prediction) -> Prediction:
    """Forgets how the result is computed, and keeps what it is."""
    outputs = tuple(
        output._replace(
            grad_fn=None,
            saved=None if output.differentiable is not False else False,
            contiguous=None,
            gradient=Gradient.NORMAL,
            alias=Alias.VIEW_OR_FRESH if output.alias is Alias.VIEW else output.alias,
        )
        for output in prediction.outputs
    )
    return prediction._replace(outputs=outputs, saved=(None,) * len(prediction.saved), frees=None)
