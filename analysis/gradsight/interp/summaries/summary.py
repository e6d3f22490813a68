"""One call: what it read, and a pristine copy of what it made and changed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gradsight.domain.events import Event
from gradsight.domain.graph import Node
from gradsight.domain.points import ProgramPoint, Site
from gradsight.domain.values import Unknown, Value
from gradsight.interp.summaries.duplication import Beginning
from gradsight.interp.summaries.effects import Write
from gradsight.interp.summaries.inputs import Inputs


class ObservedValue(NamedTuple):
    """A value that was shown to the observer, and that a later call would show in another state."""

    at: ProgramPoint  # its site is the place shown
    value: Value
    is_target: bool


@dataclass(slots=True)
class Summary:
    beginning: Beginning
    duration: int
    inputs: Inputs
    new_tensors: dict[Unknown, tuple[Any, ...]]  # the arguments that it was the first to use as tensors
    nodes: list[Node]  # inputs first
    result: Value
    events: list[Event]
    writes: list[Write]
    escaped: list[Node]  # of its own nodes and its inputs'
    observed: list[ObservedValue]
    unknown_calls: dict[str, Site]


@dataclass(slots=True)
class CallHistory:
    """Of one function."""

    summaries: dict[object, list[Summary]] = field(default_factory=dict)  # the last one used comes first
    steps: int | None = None  # that its longest call took
    misses: int = 0  # the calls that were summarised since one was repeated
