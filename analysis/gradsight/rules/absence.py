"""Tests of what never happens to some parameters, for another run of the same program.

An option may decide whether a parameter exists or is trainable. Then the run with the given options shows
that it should train, and the run with every option unknown shows that no option would make it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from gradsight.rules.evidence import is_fully_observed, reached_tensors, read_tensors
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, OptimizerGiven
from gradsight.trace.graph import Tensor
from gradsight.trace.trace import Trace, derived

Absence = Callable[[Trace], bool]
_Identity = tuple[Span, ...]


def _identity(tensor: Tensor) -> _Identity:
    """Where it and the modules around it are made, which is the same in each run."""
    return tensor.created.at.span, *(holder.at.span for holder in tensor.holders())


@derived
def _by_identity(trace: Trace) -> dict[_Identity, list[Tensor]]:
    found: dict[_Identity, list[Tensor]] = {}
    for tensor in trace.parameters:
        found.setdefault(_identity(tensor), []).append(tensor)
    return found


def _never(tensors: Iterable[Tensor], affected: Callable[[Trace], Iterable[Tensor] | None]) -> Absence:
    """`affected` gives the tensors that it may happen to, or None if that is not known."""
    identities = set(map(_identity, tensors))

    def holds(trace: Trace) -> bool:
        known, some = _by_identity(trace), affected(trace)
        if some is None or trace.partial or not trace.of(Backward) or not identities <= known.keys():
            return False
        twins = {twin for identity in identities for twin in known[identity]}
        possible = (option for tensor in some for option in tensor.candidates())
        return all(map(is_fully_observed, twins)) and twins.isdisjoint(possible)

    return holds


def never_reached(tensors: Iterable[Tensor]) -> Absence:
    return _never(tensors, reached_tensors)


def never_updated(tensors: Iterable[Tensor]) -> Absence:
    return _never(tensors, _updated)


def _updated(trace: Trace) -> list[Tensor] | None:
    given = trace.of(OptimizerGiven)
    held = [tensor for event in given for tensor, _, _ in event.held]
    return [*held, *read_tensors(trace)] if given and all(event.complete for event in given) else None
