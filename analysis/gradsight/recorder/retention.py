"""Notices losses of earlier steps that are still alive with their graphs, as in a list of all losses."""

from __future__ import annotations

import ast
from typing import Any

from gradsight.recorder.call_stack import CallStack
from gradsight.recorder.log import EventLog
from gradsight.recorder.records import WeakTable
from gradsight.recorder.syntax import called_name
from gradsight.recorder.tensors import Graph
from gradsight.source.spans import Span
from gradsight.trace.events import Accumulation
from gradsight.trace.graph import Node

_ENOUGH = 3  # live losses from one place; a variable or two may hold the last ones
_APPENDS = ("append", "appendleft", "add", "insert")


class Retention:
    def __init__(self, stack: CallStack, graph: Graph, log: EventLog) -> None:
        self._stack, self._graph, self._log = stack, graph, log
        self._losses: WeakTable[Node] = WeakTable()
        self._reported: set[Span] = set()

    def add(self, roots: list[Any]) -> None:
        for root in roots:
            node = self._graph.of(root).node
            if not node.is_leaf and node.at.span not in self._reported:
                self._losses.put(root, node)

    def look(self) -> None:
        """Before a backward."""
        by_place: dict[Span, list[Node]] = {}
        for node in list(self._losses.values.values()):
            by_place.setdefault(node.at.span, []).append(node)
        for span, nodes in by_place.items():
            if len(nodes) >= _ENOUGH and span not in self._reported:
                self._reported.add(span)
                if (place := self._append_of(nodes[0])) is not None:
                    self._log.round.is_news = True
                    for node in nodes:
                        self._log.add(Accumulation(node.at._replace(span=place), node, None, None, 0))

    def _append_of(self, node: Node) -> Span | None:
        """The first call after the assignment that puts the variable itself in a container."""
        file = self._stack.file(node.at.span.path)
        calls = (call for call in ast.walk(file.tree) if isinstance(call, ast.Call))
        for call in sorted(calls, key=lambda call: call.lineno):
            if call.lineno >= node.at.span.line and called_name(call) in _APPENDS and call.args:
                item = call.args[-1]
                parts = [item, *getattr(item, "elts", ()), *getattr(item, "values", ())]
                if any(isinstance(part, ast.Name) and part.id == node.name for part in parts):
                    return file.span(call)
        return None
