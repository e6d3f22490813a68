"""numpy and matplotlib, which turn the tensors that they are given into arrays."""

from __future__ import annotations

from typing import Final

from gradsight.domain.graph import Node
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import Kind, List, PossiblyUnbound, Tuple, Value
from gradsight.semantics.host import Arguments, Host, given, invoke_method, unknown
from gradsight.semantics.plain_calls import library_result
from gradsight.semantics.registry import package
from gradsight.semantics.tensors.members import as_number, to_array
from gradsight.semantics.tensors.state import cut_node, provenance
from gradsight.trace.graph import Cut

CONVERT_ANY: Final = frozenset(
    "array asarray asanyarray stack vstack hstack concatenate exp log sqrt abs sin cos tanh square isnan dot "
    "float32 float64 linalg.norm plot scatter imshow hist".split()
)
# Given a tensor itself, these call its own method of that name.
CONVERT_LISTS: Final = frozenset("mean sum std var min max median average argmax argmin".split())


def _converted(cx: Host, name: str, value: Value, depth: int = 0) -> list[Node]:
    if type(value) is Tensor:
        return [to_array(cx, value, name)]
    if (type(value) is List or type(value) is Tuple) and depth < 3:
        items = (item for item in value.items.values if type(item) is not PossiblyUnbound)
        return [node for item in items for node in _converted(cx, name, item, depth + 1)]
    node = provenance(cx, value)
    return [] if node is None else [cut_node(cx, name, Cut.ARRAY, (node,))]


@package("numpy", "matplotlib")
def _array_function(cx: Host, name: str, arguments: Arguments) -> Value:
    stem = name.removeprefix("numpy.").removeprefix("matplotlib.pyplot.")
    if stem == "float64" and type(tensor := arguments.get(0)) is Tensor and tensor.meta.scalar is not False:
        return as_number(cx, tensor, name, Kind.PLAIN)  # as a subclass of `float`, it tries that first
    # numpy leaves this one to the tensor.
    if stem == "squeeze" and type(tensor := arguments.get(0)) is Tensor and not arguments.open:
        axis = given(arguments.get(1, "axis"))
        return invoke_method(cx, tensor, "squeeze", *([axis] if axis else []))
    first = arguments.positional[: 2 if stem in ("plot", "scatter", "dot") else 1]
    if stem in CONVERT_ANY or (stem in CONVERT_LISTS and first and type(first[0]) in (List, Tuple)):
        if nodes := [node for value in first for node in _converted(cx, name, value)]:
            merged = nodes[0] if len(nodes) == 1 else cut_node(cx, name, Cut.ARRAY, nodes)
            return unknown(cx, kind=Kind.PLAIN, node=merged)
    return library_result(cx, name, arguments.values())
