"""Copies what a call made, as if the call had been made again now with other arguments."""

from __future__ import annotations

import copy
from collections.abc import Set
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from gradsight.domain.graph import Node
from gradsight.domain.points import Frame, LoopPass, Mode, PathCondition, ProgramPoint, Site, TimeRange
from gradsight.domain.tensors import UNKNOWN_GRAD, Meta, Storage, Tensor, View
from gradsight.domain.values import (
    REST,
    Const,
    Dict,
    External,
    Items,
    List,
    PossiblyUnbound,
    Tuple,
    Union,
    Unknown,
    Value,
)
from gradsight.trace.paths import ancestry

T = TypeVar("T")


class NotReusable(Exception):
    """The call made or used something that a copy would not stand for."""


class Beginning(NamedTuple):
    at: ProgramPoint
    epoch: int  # the cells that the call made have this one or a later one


class Duplicator:
    """Older objects must be arguments, which `copies` maps to today's, or among `shared`."""

    def __init__(self, then: Beginning, now: Beginning, copies: dict[Any, Any], shared: Set[object]) -> None:
        self.then, self.now, self.copies, self.shared = then, now, copies, shared
        self.shift = now.at.time - then.at.time
        self.nodes: list[Node] = []  # the copies, inputs first
        copies[then.at.frame] = now.at.frame
        self._contexts: dict[int, Any] = {
            id(then.at.path_condition): now.at.path_condition,
            id(then.at.loop): now.at.loop,
            id(then.at.mode): now.at.mode,
        }

    def point(self, at: ProgramPoint) -> ProgramPoint:
        find = self._contexts.get
        mode, loop = find(id(at.mode)) or self._mode(at.mode), find(id(at.loop)) or self._pass(at.loop)
        path_condition = find(id(at.path_condition)) or self._guard(at.path_condition)
        fields = at.site, self._frame(at.frame), at.time + self.shift, mode, path_condition, loop, at.catching
        return tuple.__new__(ProgramPoint, fields)

    def _frame(self, frame: Frame) -> Frame:
        if frame not in self.copies:
            if frame.parent is None:
                raise NotReusable
            parent, started = self._frame(frame.parent), frame.started + self.shift
            call = self.now.at.site if frame.parent is self.then.at.frame else frame.call
            self.copies[frame] = replace(frame, call=call, parent=parent, started=started)
        duplicate: Frame = self.copies[frame]
        return duplicate

    def _mode(self, mode: Mode) -> Mode:
        if id(mode) not in self._contexts:
            inside = mode.since > self.then.at.time
            then, now = self.then.at.mode, self.now.at.mode
            duplicate = mode._replace(since=mode.since + self.shift if inside else now.since)
            if not inside and mode.site == then.site:
                duplicate = duplicate._replace(site=now.site, label=now.label)
            self._contexts[id(mode)] = duplicate
        known: Mode = self._contexts[id(mode)]
        return known

    def _guard(self, path_condition: PathCondition | None) -> PathCondition | None:
        if id(path_condition) not in self._contexts and path_condition is not None:
            self._contexts[id(path_condition)] = PathCondition(
                path_condition.site,
                self._frame(path_condition.frame),
                path_condition.time + self.shift,
                self._guard(path_condition.parent),
            )
        return path_condition and self._contexts[id(path_condition)]

    def _pass(self, loop: LoopPass | None) -> LoopPass | None:
        if id(loop) not in self._contexts and loop is not None:
            times = loop.loop_started + self.shift, loop.started + self.shift
            self._contexts[id(loop)] = LoopPass(
                loop.site, self._frame(loop.frame), *times, loop.number, self._pass(loop.parent)
            )
        return loop and self._contexts[id(loop)]

    def node(self, node: Node) -> Node:
        copies = self.copies
        if node not in copies:
            if node in self.shared:
                return node
            made = ancestry(
                [node], lambda _, source, live: source not in copies and source not in self.shared
            )
            self.copy_nodes(sorted(made, key=lambda earlier: earlier.at.time))
        duplicate: Node = copies[node]
        return duplicate

    def copy_nodes(self, nodes: list[Node]) -> None:
        """Inputs come first. A copy keeps its owner, a tensor that nothing can get at any more."""
        copies, find, epoch = self.copies, self.copies.get, self.now.epoch
        for node in nodes:
            if node.at.time <= self.then.at.time or node.slots:
                raise NotReusable
            inputs = tuple(map(find, node.inputs, node.inputs))
            copies[node] = node.repeated(epoch, self.point(node.at), inputs)
            self.nodes.append(copies[node])
        for node in nodes:
            if node.saved:
                copies[node].saved = tuple([(self.of(storage), self.node(n)) for storage, n in node.saved])

    def of(self, original: T) -> T:
        if (
            original is None
            or original is UNKNOWN_GRAD
            or isinstance(original, Const | External | int | str | Meta | Site)
        ):
            return original
        duplicate: T = self._duplicate(original)
        return duplicate

    def _duplicate(self, original: Any) -> Any:
        match original:
            case Node():
                return self.node(original)
            case ProgramPoint():
                return self.point(original)
            case TimeRange(earliest, latest, at, label):
                return TimeRange(
                    earliest and earliest + self.shift, latest + self.shift, self.point(at), label
                )
            case tuple() if type(original) is tuple:
                return tuple(map(self.of, original))
            case Items():
                return original._replace(values=tuple(map(self.of, original.values)))
            case Value() | Storage() if original in self.copies or original in self.shared:
                return self.copies.get(original, original)
            case PossiblyUnbound():
                return PossiblyUnbound(self.of(original.value))
            case Tuple():
                return Tuple(self.of(original.items), original.fields, original.cls)
            case Union():
                return Union(tuple(map(self.of, original.options)))
            case Tensor() | Storage() | Unknown() | List() | Dict() if original.epoch >= self.then.epoch:
                return self._cell(original)
        raise NotReusable

    def _cell(self, original: Tensor | Storage | Unknown | List | Dict) -> Any:
        cell = Storage(0) if type(original) is Storage else copy.copy(original)
        self.copies[original], cell.epoch = cell, self.now.epoch
        if type(original) is Dict and not all(
            key is REST or type(key) in (str, int) for key in original.slots
        ):
            raise NotReusable
        cell.slots = {key: self.of(held) for key, held in original.slots.items()}
        if type(original) is Storage and (original.grad_of or original.data_of):
            raise NotReusable
        if type(cell) is Tensor:
            self._link_tensor(cell)
        elif type(cell) is Unknown:
            cell.node, cell.tensor, cell.inside = (
                self.of(cell.node),
                self.of(cell.tensor),
                self.of(cell.inside),
            )
            cell.attribute = cell.negates = None
        elif type(cell) is List:
            cell.created += self.shift
        return cell

    def _link_tensor(self, tensor: Tensor) -> None:
        related = (*tensor.options, *([tensor.view.base] if tensor.view else []))
        if any(other.epoch < self.then.epoch or other in self.shared for other in related):
            raise NotReusable
        tensor.created, tensor.storage = self.node(tensor.created), self.of(tensor.storage)
        tensor.options, tensor.mirrors, tensor.choice = tuple(map(self.of, tensor.options)), (), None
        for option in tensor.options:
            option.mirrors += (tensor,)
        if view := tensor.view:
            tensor.view = View(self.of(view.base), view.certain, view.kind, self.point(view.at))
        for node in (tensor.node, tensor.created):
            if node.at.time <= self.now.at.time or node in self.shared:
                raise NotReusable
            node.owner = tensor
