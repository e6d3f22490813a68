"""Which exact values a program expects some elements of a tensor to take, such as the limit of a clamp.

An interval analysis would show that a singularity cannot be reached, but a warning needs evidence that it
will be. So this is an under-approximation: an operation that is not understood gives no values.
"""

from __future__ import annotations

import ast
import math
import operator
from array import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Final, NamedTuple

from gradsight.rules.stop_gradients import producers
from gradsight.rules.syntax import Code
from gradsight.trace.graph import Node
from gradsight.trace.trace import Trace

_SAME_VALUES: Final = frozenset(
    "view reshape squeeze unsqueeze flatten expand expand_as view_as contiguous clone to float half type_as "
    "cpu cuda transpose permute t T repeat Variable".split()
)
_JOINS: Final = frozenset({"cat", "concat", "stack"})
_LIMITING: Final = frozenset("clamp clip clamp_min clamp_max max maximum min minimum".split())
_FILLING: Final = frozenset("masked_fill setitem where fill_diagonal full full_like new_full".split())
_INTRODUCING: Final = (
    _LIMITING | _FILLING | frozenset("sub cdist mul matmul mm cosine_similarity CosineSimilarity".split())
)
_REDUCTIONS: Final = frozenset({"sum", "mean", "norm", "vector_norm"})
TESTS: Final = frozenset({"gt", "lt", "ge", "le", "ne", "eq"})
_FILLED: Final = {
    "zeros": 0.0,
    "zeros_like": 0.0,
    "new_zeros": 0.0,
    "ones": 1.0,
    "ones_like": 1.0,
    "new_ones": 1.0,
}
_UNARY: Final[dict[str, Callable[[float], float]]] = {
    "neg": operator.neg,
    "abs": abs,
    "square": lambda x: x * x,
    "sqrt": math.sqrt,
}
_BINARY: Final[dict[str, Callable[[float, float], float]]] = {
    "add": operator.add,
    "sub": operator.sub,
    "rsub": operator.sub,
    "mul": operator.mul,
    "truediv": operator.truediv,
    "div": operator.truediv,
    "pow": math.pow,
}


class Exact(NamedTuple):
    origin: Node
    reason: str  # completes "this ..."
    absorbs: bool = False  # the operations since then drop the gradient of these elements, even a NaN
    in_whole_rows: bool = False  # so a sum along the last axis has the value too


Values = dict[float, Exact]


def numbers(node: Node) -> list[float]:
    values = [part[1] if isinstance(part, tuple) and len(part) == 2 else part for part in node.constants]
    return [value for value in values if isinstance(value, int | float)]


def argument(node: Node, position: int, name: str, default: object = None) -> object:
    """A plain argument of the call, in which a method's tensor comes first. None if it is not known."""
    named = {part[0]: part[1] for part in node.constants if isinstance(part, tuple) and len(part) == 2}
    if name in named or name in node.keywords:
        return named.get(name)
    positional = [part for part in node.constants if not isinstance(part, tuple)]
    return positional[position] if position < len(positional) else default


def _constant(node: Node) -> float | None:
    """The value of all elements of a tensor such as `-torch.ones(3)`."""
    factor = 1.0
    while node.inputs:
        if node.operator == "neg" or (node.operator == "mul" and len(node.inputs) == len(numbers(node)) == 1):
            factor *= -1 if node.operator == "neg" else numbers(node)[0]
        elif node.operator not in _SAME_VALUES:
            break
        node = node.inputs[0]
    given = (
        numbers(node) if node.operator in ("tensor", "new_tensor", "full", "full_like", "new_full") else []
    )
    value = given[0] if given else _FILLED.get(node.operator)
    return None if value is None or node.inputs else factor * value


def _as_stored(node: Node, value: float) -> float:
    """In float32, `1 - 1e-8` is 1."""
    return array("f", [value])[0] if node.owner and node.owner.dtype == "float32" else value


def _limits(node: Node) -> tuple[float | None, float | None]:
    """The lower and the upper limit that an operation imposes, where they are known numbers."""
    name = node.operator
    if name in ("max", "maximum", "min", "minimum") and len(node.inputs) == 2:
        limit = next((value for value in map(_constant, node.inputs) if value is not None), None)
        return (limit, None) if name.startswith("max") else (None, limit)
    names = {"clamp": ("min", "max"), "clip": ("min", "max"), "clamp_min": ("min",), "clamp_max": ("max",)}
    given: dict[object, object] = dict(zip(names.get(name, ()), node.constants[1:], strict=False))
    given |= {
        part[0]: part[1] for part in node.constants if isinstance(part, tuple) and name in names and part
    }
    low, high = given.get("min"), given.get("max")
    return low if isinstance(low, int | float) else None, high if isinstance(high, int | float) else None


def _is_mask(node: Node) -> bool:
    return any(one.operator in TESTS for one in producers(node, also=("type_as",)))


def _is_diagonal(code: Code, node: Node) -> bool:
    """As in `cdist(x, x)` and `x[:, None] - x[None]`."""
    first, second = node.inputs
    if node.operator == "cdist":
        return first is second

    def adds_an_axis(view: Node) -> bool:
        indices = code.at(view.at.span).walk(ast.Constant) if view.operator == "getitem" else ()
        return view.operator == "unsqueeze" or {one.node.value for one in indices} - {...} == {None}

    is_outer = node.operator == "sub" and first.inputs[:1] == second.inputs[:1] != ()
    return is_outer and adds_an_axis(first) and adds_an_axis(second)


def _is_expanded_distance(node: Node) -> bool:
    """As in `squares + squares.T - 2 * x @ x.T`, whose diagonal is zero or, by rounding, below it."""

    def pairs_with_itself(step: Node, *operators: str) -> bool:
        sides = [list(producers(side, also=_SAME_VALUES | {"mul", "getitem"})) for side in step.inputs]
        return step.operator in operators and len(sides) == 2 and sides[0] == sides[1]

    squares, products = node.inputs
    return (
        node.operator == "sub"
        and pairs_with_itself(squares, "add")
        and any(pairs_with_itself(one, "matmul", "mm", "bmm") for one in producers(products, also=("mul",)))
    )


def _is_cosine(node: Node) -> bool:
    """Whether it gives cosines of vectors that are the same, or that training makes parallel."""
    if node.operator not in ("matmul", "mm"):
        return node.operator in ("cosine_similarity", "CosineSimilarity")
    first, second = (list(producers(side, also=_SAME_VALUES)) for side in node.inputs)
    return first == second and any(producer.operator == "normalize" for producer in first[:1])


def _mapped(node: Node, values: Values, function: Callable[[float], float]) -> Values:
    result = {}
    for value, exact in values.items():
        with suppress(ArithmeticError, ValueError):
            result[_as_stored(node, function(value))] = exact
    return result


def _clamped(trace: Trace, node: Node, inherited: Values) -> Values:
    low, high = _limits(node)
    is_clamp = node.operator.startswith("cl")
    # Since torch 2.14 `clamp` passes no gradient at its limit. `maximum` still passes half of it.
    exact = Exact(node, "lets its limit through", is_clamp and (trace.torch_version or (0, 0)) >= (2, 14))
    limits = {_as_stored(node, limit): exact for limit in (low, high) if limit is not None}
    if len(limits) < 2 and node.operator in ("clamp", "clip"):
        return limits  # the other limit may be a number that is not known
    inside = [x for x in inherited if (low is None or low < x) and (high is None or x < high)]
    return {value: inherited[value] for value in inside} | limits


def _introduced(code: Code, node: Node) -> Values:
    """The values that an operation on two tensors gives some elements, whatever they held."""
    if node.operator in ("sub", "cdist") and _is_diagonal(code, node):
        return {0: Exact(node, "is zero for each point and itself", node.operator == "cdist", True)}
    if node.operator == "sub" and _is_expanded_distance(node):
        return {0: Exact(node, "is zero for each point and itself")}
    if node.operator == "mul" and node.requires_grad and any(map(_is_mask, node.inputs)):
        return {0: Exact(node, "is zero where the mask is")}
    return {1: Exact(node, "reaches 1 for parallel vectors")} if _is_cosine(node) else {}


def _values_of(trace: Trace, code: Code, node: Node, inherited: Values) -> Values:
    name = node.operator
    if name in _LIMITING and _limits(node) != (None, None):
        return _clamped(trace, node, inherited)
    if name in _FILLING:
        fills = filter(math.isinf, [*numbers(node), *filter(None, map(_constant, node.inputs))])
        return {value: Exact(node, "fills in infinity") for value in fills}
    if name in _SAME_VALUES or name in _JOINS:
        return inherited
    if name in _UNARY or (name == "mul" and node.inputs == node.inputs[:1] * 2):
        return _mapped(node, inherited, _UNARY.get(name, _UNARY["square"]))
    if inherited and name in _BINARY and len(node.inputs) == len(given := numbers(node)) == 1:
        compute, number = _BINARY[name], _as_stored(node, given[0])
        is_reflected = node.constants[0] is not None or node.label.rpartition(".")[2].startswith(
            ("__r", "rsub")
        )
        return _mapped(node, inherited, lambda x: compute(number, x) if is_reflected else compute(x, number))
    if name in ("add", "log_softmax", "triu", "tril"):
        return {value: exact for value, exact in inherited.items() if math.isinf(value)}
    if name in _REDUCTIONS and (zero := inherited.get(0)) and zero.in_whole_rows:
        is_over_features = node.scalar is not True and not zero.absorbs and set(numbers(node)) & {-1, 2, 3}
        return {0: zero} if is_over_features else {}
    return _introduced(code, node) if len(node.inputs) == 2 else {}


def exact_values(trace: Trace, code: Code, nodes: Iterable[Node]) -> dict[Node, Values]:
    """The values that some elements of these nodes take. Inputs must come before their users."""
    known: dict[Node, Values] = {}
    for node in nodes:
        inherited: Values = {}
        for source in node.inputs:
            if source in known:
                inherited.update(known[source])
        if not (inherited or node.operator in _INTRODUCING):
            continue
        if values := _values_of(trace, code, node, inherited):
            known[node] = values
    return known
