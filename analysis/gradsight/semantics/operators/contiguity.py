"""Whether a result is contiguous. It decides if `contiguous()` and `reshape` copy."""

from __future__ import annotations

from collections.abc import Sequence

from gradsight.semantics.operators.arguments import Values, operands_in
from gradsight.semantics.operators.features import family
from gradsight.semantics.operators.shapes.rearranging import PERMUTATIONS
from gradsight.semantics.operators.signature import Alias, Operand
from gradsight.trace.tri import Tri

_KEEP_ORDER = frozenset(
    {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "ravel", "squeeze", "unsqueeze"}
)
_ALWAYS = frozenset(
    {
        "F.linear",
        "F.embedding",
        "F.layer_norm",
        "F.softmax",
        "F.log_softmax",
        "softmax",
        "log_softmax",
        "mm",
        "bmm",
    }
)
_RESTRIDE_IN_PLACE = frozenset({"as_strided", "set", "resize", "resize_as"})


def contiguity_of(name: str, values: Values, roles: Sequence[str], alias: Alias, sampled: Tri) -> Tri:
    """`sampled` is what torch gave whenever all operands were contiguous."""
    operands = operands_in(values[role] for role in roles)
    operator = family(name)
    if operator in PERMUTATIONS:
        return _permuted(operands[0], PERMUTATIONS[operator](values)) if operands else None
    if operator in _ALWAYS:
        return True
    if operator in _KEEP_ORDER:
        return True if operands and operands[0].contiguous else None
    if alias is Alias.SELF and operator not in _RESTRIDE_IN_PLACE:
        return operands[0].contiguous if operands else None
    if alias is not Alias.FRESH or not sampled or "stride" in operator or "permuted" in operator:
        return None
    return True if all(operand.contiguous for operand in operands) else None


def _permuted(tensor: Operand, order: Sequence[int] | None) -> Tri:
    if not tensor.contiguous or tensor.shape is None or order is None:
        return None
    possibly_long = [index for index in order if tensor.shape[index] != 1]
    if possibly_long == sorted(possibly_long):
        return True
    long = [index for index in possibly_long if tensor.shape[index]]
    return None if long == sorted(long) else False
