"""What never happens to some parameters, for another run of the same program to confirm.

An option may decide whether a parameter exists or is trainable. Then the run with the given options shows
that it should train, and the run with every option unknown shows that no option would make it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gradsight.results.absence import Absence, Effect
from gradsight.rules.evidence import is_fully_observed, possible_tensors, reached_tensors, read_tensors
from gradsight.trace.events import Backward, OptimizerGiven
from gradsight.trace.graph import Tensor
from gradsight.trace.trace import Trace


def _absence(effect: Effect, tensor: Tensor) -> Absence:
    places = tensor.created.at.span, *(holder.at.span for holder in tensor.holders())
    return Absence(effect, tuple(filter(None, places)))


def _never(effect: Effect, tensors: Iterable[Tensor]) -> frozenset[Absence]:
    return frozenset({Absence(effect), *(_absence(effect, tensor) for tensor in tensors)})


def never_reached(tensors: Iterable[Tensor]) -> frozenset[Absence]:
    return _never("reached", tensors)


def never_updated(tensors: Iterable[Tensor]) -> frozenset[Absence]:
    return _never("updated", tensors)


def _affected(trace: Trace) -> Iterator[tuple[Effect, Iterable[Tensor]]]:
    """The tensors that each effect may happen to, if that is known."""
    yield "reached", reached_tensors(trace)
    if (given := trace.of(OptimizerGiven)) and all(event.complete for event in given):
        yield "updated", [*(tensor for event in given for tensor, _, _ in event.held), *read_tensors(trace)]


def absences_in(trace: Trace) -> frozenset[Absence]:
    """Of a run that sees every path. Parameters that are made in the same places count as one."""
    found: set[Absence] = set()
    for effect, tensors in _affected(trace) if trace.of(Backward) and not trace.partial else ():
        possible = possible_tensors(tensors)
        spared = {one for one in trace.parameters if is_fully_observed(one) and one not in possible}
        others = (one for one in trace.parameters if spared and one not in spared)
        found |= _never(effect, spared).difference(_absence(effect, one) for one in others)
    return frozenset(found)
