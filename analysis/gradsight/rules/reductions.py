"""Pairs each forward pass of a DDP wrapper with the backward calls that reduce its gradients."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from gradsight.rules.evidence import between
from gradsight.trace.events import Backward, DdpForward, DdpWrapped
from gradsight.trace.trace import Trace


class Reduction(NamedTuple):
    wrapped: DdpWrapped
    backwards: list[Backward]  # at least one
    following: DdpForward | None  # the next forward pass with gradients on


def reductions(trace: Trace) -> Iterator[Reduction]:
    """Without `static_graph`. A pass that may synchronise counts, as in an accumulation."""
    for wrapped in (event for event in trace.of(DdpWrapped) if event.static_graph is False):
        calls = [
            f for f in trace.of(DdpForward) if f.wrapper is wrapped.wrapper and f.at.mode.records is not False
        ]
        for forward, following in zip_longest(calls, calls[1:]):
            end = following.at.time if following else sys.maxsize
            backwards = [b for b in between(trace.of(Backward), forward.at.time, end) if b.accumulates]
            if backwards and forward.syncs is not False and forward.at.mode.records:
                yield Reduction(wrapped, backwards, following)
