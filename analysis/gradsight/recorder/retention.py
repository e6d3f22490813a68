"""Notices losses of earlier steps that are still alive with their graphs, as in a list of all losses."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any, NamedTuple

from gradsight.recorder.records import WeakTable
from gradsight.recorder.syntax import called_name
from gradsight.source.spans import Span
from gradsight.trace.events import Accumulation
from gradsight.trace.graph import Node
from gradsight.trace.points import ProgramPoint

if TYPE_CHECKING:
    from gradsight.recorder.session import Recorder

_ENOUGH = 3  # live losses from one place; a variable or two may hold the last ones
_APPENDS = ("append", "appendleft", "add", "insert")


class _Loss(NamedTuple):
    node: Node
    at: ProgramPoint  # of the assignment
    name: str | None
    steps: int  # how many had been taken


class Retention:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._stack, self._graph, self._log = recorder.stack, recorder.graph, recorder.log
        self._losses: WeakTable[_Loss] = WeakTable()
        self._reported: set[Span] = set()

    def add(self, tensor: Any, at: ProgramPoint | None = None, name: str | None = None) -> None:
        """The root of a backward, or a scalar that is assigned at `at` and may be scaled into one."""
        node = self._graph.of(tensor).node
        if not node.is_leaf and self._losses.get(tensor) is None:
            self._losses.put(tensor, _Loss(node, at or node.at, name or node.name, self._recorder.steps))

    def look(self) -> None:
        """Before a backward."""
        by_place: dict[Span, list[_Loss]] = {}
        for tensor, loss in self._losses.items():
            if loss.at.span in self._reported:
                self._losses.pop(tensor)
            else:
                by_place.setdefault(loss.at.span, []).append(loss)
        for span, losses in by_place.items():
            # A list for the batches of one step is no leak.
            count = len({loss.steps for loss in losses}) if self._recorder.optimizers.exist else len(losses)
            if count >= _ENOUGH:
                self._reported.add(span)
                if (place := self._append_of(losses[0])) is not None:
                    self._log.round.is_news = True
                    for loss in losses[1:]:  # a framework's first pass is not known as one
                        self._log.add(Accumulation(loss.at._replace(span=place), loss.node, None, None, 0))

    def _append_of(self, loss: _Loss) -> Span | None:
        """The first call after the assignment that puts the variable itself in a container."""
        file = self._stack.file(loss.at.span.path)
        calls = (call for call in ast.walk(file.tree) if isinstance(call, ast.Call))
        for call in sorted(calls, key=lambda call: call.lineno):
            if call.lineno >= loss.at.span.line and called_name(call) in _APPENDS and call.args:
                item = call.args[-1]
                parts = [item, *getattr(item, "elts", ()), *getattr(item, "values", ())]
                if any(isinstance(part, ast.Name) and part.id == loss.name for part in parts):
                    return file.span(call)
        return None
