"""Operations whose result does not change with their input, although the operator has a derivative."""

from __future__ import annotations

from collections import Counter
from typing import Final

from gradsight.rules.exact_values import argument, numbers
from gradsight.trace.graph import Node
from gradsight.trace.paths import ancestry

_NORMALISING: Final = ("softmax", "log_softmax")
_ELEMENTWISE: Final = frozenset(
    "to float type_as contiguous clone softmax exp tanh Tanh sigmoid Sigmoid relu ReLU "
    "dropout Dropout".split()
)
_DEEPEST_SUM: Final = 3  # a residual stream is a sum of any depth
_TINY: Final = 1e-12  # beside a probability in float32, a smaller addend changes nothing


def cancels_itself(node: Node) -> bool:
    """As in `x - x`, `x / x` and `x + (y - x)` for a constant `y`."""
    if node.operator in ("truediv", "div"):
        return _is_binary(node) and node.inputs[0] is node.inputs[1]
    if node.operator not in ("add", "sub"):
        return False
    signs: Counter[Node] = Counter()
    _add_signs(node, 1, _DEEPEST_SUM, signs)
    return bool(signs) and not any(signs.values())


def _is_binary(node: Node) -> bool:
    return len(node.inputs) == 2 and not node.keywords and not node.label.startswith("torch.Tensor.__r")


def _add_signs(node: Node, sign: int, depth: int, signs: Counter[Node]) -> None:
    """Counts how often each tracked value is added to a sum, less how often it is subtracted."""
    if depth and node.operator in ("add", "sub") and _is_binary(node):
        for (term, live), factor in zip(node.edges(), (1, -1 if node.operator == "sub" else 1), strict=True):
            if live is not False:
                _add_signs(term, sign * factor, depth - 1, signs)
    else:
        signs[node] += sign


def lone_score(node: Node) -> Node | None:
    """For a softmax or a division by the sum along an axis with one element, what makes the axis so."""
    if node.operator in _NORMALISING and node.inputs:
        return _narrowed_by(node.inputs[0], argument(node, 1, "dim"))
    if (
        node.operator in ("cross_entropy", "CrossEntropyLoss")
        and node.inputs
        and "input" not in node.keywords
    ):
        return _narrowed_by(node.inputs[0], 1)
    if node.operator in ("truediv", "div") and len(node.inputs) == 2:
        shares, total = node.inputs
        if total.operator == "add" and len(total.inputs) == 1 and max(numbers(total), default=1) <= _TINY:
            total = total.inputs[0]
        if total.operator == "sum" and total.inputs == (shares,):
            return _narrowed_by(shares, argument(total, 1, "dim"))
    return None


def _keeps_shape(node: Node) -> bool:
    is_scaled = node.operator in ("mul", "truediv", "div") and len(node.inputs) == 1
    shape = node.owner.shape if node.owner else None  # a mask can widen the scores
    is_masked = node.operator == "masked_fill" and shape is not None and shape[-1:] == (1,)
    return is_scaled or is_masked or node.operator in _ELEMENTWISE


def _narrowed_by(scores: Node, axis: object) -> Node | None:
    """Only the model's own sizes count. A batch or a sequence of one may be longer next time."""
    *_, maker = ancestry([scores], lambda node, source, _: _keeps_shape(node) and source is node.inputs[0])
    shape = scores.owner and scores.owner.shape
    last = (-1, len(shape) - 1) if shape else (-1,)
    if axis not in last or not maker.inputs:
        return None
    if maker.operator == "topk":
        step = maker.inputs[0] if maker.inputs[0].at.span == maker.at.span and not maker.constants else maker
        return maker if argument(step, 1, "k") == 1 and argument(step, 2, "dim", -1) in last else None
    weight = maker.inputs[1].owner if maker.operator in ("Linear", "linear") and maker.inputs[1:] else None
    return maker if weight and weight.shape and len(weight.shape) == 2 and weight.shape[0] == 1 else None
