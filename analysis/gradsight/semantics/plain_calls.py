"""Calls into libraries that know nothing of gradients, such as numpy, logging or pandas.

Such code changes no flag by itself. It can still call what it is given, and hand back what it is given,
so the result is plain only where the arguments hold nothing that is trained or tracked.
"""

from __future__ import annotations

from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    Bound,
    Dict,
    Function,
    Instance,
    Kind,
    List,
    Tuple,
    Value,
    Wrapper,
    present,
)
from gradsight.semantics.escapes import havoc, opaque_result, plain_result, reachable
from gradsight.semantics.host import Host, unknown
from gradsight.semantics.registry import MODULE
from gradsight.semantics.tensors.state import provenance, undecided_node


def is_used(cx: Host) -> bool:
    """Whether the program does anything with the result of the call that is being made."""
    return cx.site.node is not cx.dropped


def is_callback(value: Value) -> bool:
    if type(value) is Instance:
        return not value.is_a(MODULE) and any("__call__" in getattr(c, "slots", ()) for c in value.cls.mro)
    return type(value) in (Function, Bound, Wrapper)


def _callbacks(values: list[Value], depth: int = 0) -> list[Value]:
    """Also those in containers, as in `constraints=[{"fun": limit}]`."""
    found = []
    for value in map(present, values):
        if is_callback(value):
            found.append(value)
        elif depth < 2 and type(value) is Dict:
            found += _callbacks(list(value.slots.values()), depth + 1)
        elif depth < 2 and (type(value) is List or type(value) is Tuple):
            found += _callbacks(list(value.items.values), depth + 1)
    return found


def report_result(cx: Host, label: str, values: list[Value], kind: Kind = Kind.PLAIN) -> Value:
    """Of a call whose result never holds what it is given, such as a model's summary."""
    if callbacks := _callbacks(values):
        # The library passes its other arguments on to them, as with `minimize(f, x0, args=(model,))`.
        held = [value for value in values if type(value) in (Tuple, List, Dict, Instance)]
        havoc(cx, [*callbacks, *held], f"it was handed to `{label}`, which may call it")
    return plain_result(cx, label, [value for value in values if value not in callbacks], kind)


def unfollowed_result(cx: Host, label: str, values: list[Value]) -> Value:
    """It may be computed from the values, or from weights that are out of sight. It changes nothing."""
    reason = f"`{label}` is not followed"
    nodes = [node for value in reachable(cx, values) if (node := provenance(cx, value))]
    cx.log.mark_escaped(nodes)
    return unknown(cx, reason, node=undecided_node(cx, reason, list(dict.fromkeys(nodes))))


def library_result(cx: Host, label: str, values: list[Value], kind: Kind = Kind.PLAIN) -> Value:
    result = report_result(cx, label, values, kind)
    if not is_used(cx):
        return result
    data = [value for value in values if not is_callback(value)]
    held = reachable(cx, data, into_optimizers=False)
    if any(type(value) is Tensor and value.is_parameter and value not in data for value in held):
        return opaque_result(cx, f"`{label}` is not followed", values)  # as `track(model.parameters())`
    if any((node := provenance(cx, value)) and node.requires_grad is not False for value in held):
        return unfollowed_result(cx, label, data)  # as `np.squeeze(output)`, which calls the tensor's method
    return result
