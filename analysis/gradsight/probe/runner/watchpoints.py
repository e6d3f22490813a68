"""Puts in the trace what passes the place that a finding's witness is about."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from gradsight.recorder.names import parts_of
from gradsight.recorder.session import Recorder
from gradsight.recorder.tensors import is_plain
from gradsight.source.spans import Span
from gradsight.trace.measurements import StatementWatched, ValueWatched
from gradsight.trace.observations import Role

from .failures import is_about_gradients, message_of
from .placeholders import Placeholder
from .protocol import FACTS, STATEMENT, Watchpoint

_MOST_KEPT, _DEEPEST = 64, 24
_AT_THE_END = ("registered", "trained", FACTS)  # the kinds whose values are looked at again then


def tensors_in(value: Any) -> list[Any]:
    """Those in containers and modules too, each once."""
    found: dict[int, Any] = {}
    pending = [(value, 0)]
    seen = set()
    for item, depth in pending:
        item = item.tensor_ if type(item) is Placeholder else item
        if isinstance(item, torch.Tensor):
            found[id(item)] = item
        elif id(item) not in seen and depth < _DEEPEST:
            seen.add(id(item))
            pending += [(part, depth + 1) for _, part in parts_of(item)]
    return list(found.values())


class Watch:
    """One watchpoint. As a context manager it counts how often a statement runs or raises."""

    def __init__(self, watchpoint: Watchpoint, recorder: Recorder, goes_on: bool = False) -> None:
        """With `goes_on`, an error about gradients ends only the statement."""
        self._goes_on = goes_on
        self._watchpoint, self._kind, self._recorder = watchpoint, watchpoint["kind"], recorder
        self._passes = self._failures = 0
        self._error = ""
        self._kept: list[tuple[Any, Any, str]] = []
        self.seen = False

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: Any, error: BaseException | None, _: object) -> bool:
        self.seen = True
        if isinstance(error, Exception):
            self._failures += 1
            self._error = self._error or message_of(error)
            return self._goes_on and is_about_gradients(message_of(error))
        self._passes += 1
        return False

    @property
    def _span(self) -> Span:
        return self._recorder.stack.file(self._watchpoint["path"]).span_at(*self._watchpoint["position"])

    def see(self, value: Any, owner: Any = None, attribute: str = "") -> Any:
        """Returns the value. An iterator that had to be advanced is replaced by an equivalent one."""
        shown = value.tensor_ if type(value) is Placeholder else value
        if type(value) is Placeholder and shown is None:
            return value
        self.seen = True
        if self._kind == "not empty" and isinstance(value, Iterator):
            shown = list(itertools.islice(value, 1))
            value = itertools.chain(shown, value)
        interceptor = self._recorder.interceptor
        if self._kind in _AT_THE_END and len(self._kept) < _MOST_KEPT:
            self._kept.append((shown, owner, attribute))
        if not interceptor.is_active:
            return value
        if self._kind == FACTS and is_plain(shown):
            interceptor.safely(self._recorder.values.see, self._span, Role.TARGET, "", shown)
        elif self._kind not in _AT_THE_END:
            interceptor.safely(self._record, shown)
        return value

    def _record(self, value: Any, owner: Any = None) -> None:
        recorder = self._recorder
        at = recorder.stack.now()._replace(span=self._span)
        tensors = list(filter(is_plain, tensors_in(value)))
        states = [recorder.graph.of(tensor) for tensor in tensors]
        registered = list(owner.parameters()) if isinstance(owner, torch.nn.Module) else None
        event = ValueWatched(
            at,
            nodes=tuple(state.node for state in states),
            module=recorder.objects.of(value) if isinstance(value, torch.nn.Module) else None,
            is_none=value is None,
            is_empty=self._kind == "not empty" and hasattr(value, "__len__") and not len(value),
            has_grad=any((t.is_leaf or t.retains_grad) and t.grad is not None for t in tensors),
            registered=None if registered is None else tuple(recorder.graph.of(t).record for t in registered),
        )
        recorder.values.add_watched(event)
        for tensor, state in zip(tensors, states):
            recorder.values.await_gradient(at, tensor, state)

    def close(self) -> None:
        for value, owner, attribute in self._kept:
            self._record(getattr(owner, attribute, value) if self._kind == "registered" else value, owner)
        if self._kind == STATEMENT:
            at = self._recorder.stack.now()._replace(span=self._span)
            self._recorder.log.add(StatementWatched(at, self._passes, self._failures, self._error))
