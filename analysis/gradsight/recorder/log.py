"""Collects the events of a run, and leaves out the training steps that only repeat earlier ones."""

from __future__ import annotations

from collections import Counter
from types import MappingProxyType

from gradsight.recorder.records import amend
from gradsight.trace.events import Event, Step
from gradsight.trace.graph import Node, Origin

_REPEATS = 4  # rounds of one kind that are kept
_LONGEST_ROUND = 64  # backward calls, in a program that takes no step
_MOST_UNTRACKED = 200_000  # nodes of one round that keep their history, as in a long evaluation
_MOST_ERRORS = 8


class Round:
    """The time from one step's first backward to the next step's."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.untracked: list[Node] = []
        self.seen: Counter[object] = Counter()  # for events of which a round keeps only the first
        self.backwards = 0
        self.has_step = False
        self.is_news = False  # a parameter has had its first gradient, or the like


def _drop_history(nodes: list[Node]) -> None:
    """A running total or a carried state would otherwise keep every step's nodes alive."""
    for node in nodes:
        amend(node, inputs=(), live=(), cut=None, origin=Origin.CREATED)
    nodes.clear()


class EventLog:
    def __init__(self) -> None:
        self.round = Round()
        self._kept: list[Event] = []
        self._kinds: Counter[frozenset[object]] = Counter()
        self._dropped: Round | None = None  # the last round, if it was; its forward pass serves this one
        self._on_error: dict[tuple[int, str], list[Event]] = {}

    def add(self, event: Event) -> None:
        self.round.events.append(event)
        self.round.has_step = self.round.has_step or type(event) is Step

    def count(self, key: object) -> int:
        """How often this round has met the key, this time included."""
        self.round.seen[key] += 1
        return self.round.seen[key]

    def is_first(self, key: object) -> bool:
        return self.count(key) == 1

    def add_untracked(self, node: Node) -> None:
        nodes = self.round.untracked
        nodes.append(node)
        if len(nodes) > _MOST_UNTRACKED:
            _drop_history(nodes[: _MOST_UNTRACKED // 2])
            del nodes[: _MOST_UNTRACKED // 2]

    def add_on_error(self, error: BaseException, event: Event) -> None:
        """The event counts only if the error ends the program. The error itself would hold frames."""
        self._on_error.setdefault((id(error), str(error)), []).append(event)
        if len(self._on_error) > _MOST_ERRORS:
            del self._on_error[next(iter(self._on_error))]

    def events_of(self, error: BaseException) -> list[Event]:
        return self._on_error.pop((id(error), str(error)), [])

    def begin_backward(self) -> None:
        if self.round.has_step or self.round.backwards >= _LONGEST_ROUND:
            self._end_round()
        self.round.backwards += 1

    def _end_round(self) -> None:
        ended, self.round = self.round, Round()
        kind = frozenset((type(event), event.at.span) for event in ended.events)
        self._kinds[kind] += 1
        if ended.is_news or self._kinds[kind] <= _REPEATS:
            self._kept += ended.events
            self._dropped = None
            return
        if self._dropped is not None:
            _drop_history(self._dropped.untracked)
        ended.events.clear()
        self._dropped = ended

    def by_kind(self) -> MappingProxyType[str, tuple[Event, ...]]:
        groups: dict[str, list[Event]] = {}
        for event in sorted([*self._kept, *self.round.events], key=lambda event: event.at.time):
            groups.setdefault(type(event).__name__, []).append(event)
        return MappingProxyType({name: tuple(events) for name, events in groups.items()})
