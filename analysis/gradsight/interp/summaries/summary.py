"""One call: what it read, and a pristine copy of what it made and stored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from gradsight.domain.events import Event
from gradsight.domain.graph import Node
from gradsight.domain.points import ProgramPoint
from gradsight.domain.values import Value
from gradsight.interp.summaries.duplication import Beginning
from gradsight.interp.summaries.reads import Reads
from gradsight.interp.summaries.writes import Write


class ObservedValue(NamedTuple):
    """A value that was shown to the observer, and that a later call would show in another state."""

    at: ProgramPoint  # its site is the place shown
    value: Value
    is_target: bool


@dataclass(slots=True)
class Summary:
    beginning: Beginning
    duration: int
    operands: list[list[Any]]  # of each argument that may differ: itself, its storage and its node
    reads: Reads
    nodes: list[Node]  # inputs first
    result: Value
    events: list[Event]
    writes: list[Write]
    escaped: list[Node]  # of its own nodes and its operands'
    observed: list[ObservedValue]
