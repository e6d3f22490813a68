"""The statements that freeze or unfreeze many parameters, and the parts that were put into a model."""

from __future__ import annotations

from typing import NamedTuple

from gradsight.source.spans import Span
from gradsight.trace.events import FlagWrite, Store
from gradsight.trace.graph import Object, Tensor
from gradsight.trace.labels import CONTAINERS, MODULE
from gradsight.trace.points import Frame, ProgramPoint
from gradsight.trace.trace import Trace, derived
from gradsight.trace.tri import Tri


class Sweep(NamedTuple):
    """The parameters that one statement gives the same flag, in one call."""

    at: ProgramPoint
    value: Tri
    tensors: dict[Tensor, None]


def sweeps_in(trace: Trace) -> list[Sweep]:
    sweeps: dict[tuple[Span, Frame, Tri], Sweep] = {}
    for write in trace.of(FlagWrite):
        if write.tensor.is_parameter and write.spelling != "argument":
            key = write.at.span, write.at.frame, write.value
            sweeps.setdefault(key, Sweep(write.at, write.value, {})).tensors[write.tensor] = None
    return list(sweeps.values())


@derived
def _grafts(trace: Trace) -> dict[Object | Tensor, Store]:
    """The modules and parameters that were made after a module was built, and then put into it."""
    found = {}
    for store in trace.of(Store):
        made = store.value.at if isinstance(store.value, Object) else store.value.created.at
        is_built = not any(
            f.method == "__init__" and f.receiver is store.owner for f in store.at.frame.chain()
        )
        if store.at.frame.is_installed and store.owner.at.frame is store.at.frame:
            continue  # one frame stands for an installed constructor and all that it calls
        is_assembled = not store.replaced and not CONTAINERS.isdisjoint(store.owner.cls.ancestors)
        if is_built and not is_assembled and store.owner.is_a(MODULE) and made.time > store.owner.at.time:
            found[store.value] = store
    return found


def graft_of(trace: Trace, parameter: Tensor) -> Store | None:
    """The store that brought in a parameter which still has its first values."""
    if parameter.holder is None or "loaded" in parameter.holder.marks:
        return None
    parts: list[Object | Tensor] = [parameter, *parameter.holders()]
    for part in parts:
        if store := _grafts(trace).get(part):
            began = part.at.time if isinstance(part, Object) else part.created.at.time
            is_own = parameter.created.at.time >= began  # rather than of a layer that the part wraps
            return store if is_own and parameter.created.cut is None else None
    return None
