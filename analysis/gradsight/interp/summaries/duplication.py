"""Copies what a call made, as if the call had been made again now with other arguments."""

from __future__ import annotations

import copy
from dataclasses import fields
from enum import Enum
from typing import Any, Final, NamedTuple, TypeVar, cast

from gradsight.domain.events import Event
from gradsight.domain.graph import Node
from gradsight.domain.heap import Cell
from gradsight.domain.joins import add_mirror
from gradsight.domain.points import Frame, LoopPass, Mode, PathCondition, ProgramPoint, Site, TimeRange
from gradsight.domain.tensors import UNKNOWN_GRAD, Meta, Storage, Tensor, View
from gradsight.domain.values import (
    Bound,
    Class,
    Const,
    Device,
    Dict,
    External,
    Function,
    Instance,
    Items,
    List,
    PossiblyUnbound,
    Tuple,
    Union,
    Unknown,
)
from gradsight.semantics.escapes import RESULTS
from gradsight.semantics.operators.signature import Layer
from gradsight.trace.gradients import GradState
from gradsight.trace.paths import ancestry

_SHARED: Final = (Const, int, str, External, Meta, Enum, Layer)
T = TypeVar("T")


class NotReusable(Exception):
    """The call made or used something that a copy would not stand for."""


class Beginning(NamedTuple):
    at: ProgramPoint
    epoch: int  # the cells that the call made have this one or a later one


class Duplicator:
    """Older objects must be among `copies`, which maps each to today's."""

    def __init__(self, then: Beginning, now: Beginning, copies: dict[Any, Any]) -> None:
        self.then, self.now, self.copies = then, now, copies
        self.is_live = now is not then  # else it makes the pristine copy, which no live object may refer to
        self.shift = now.at.time - then.at.time
        self.nodes: list[Node] = []  # the copies, inputs first
        copies[then.at.frame] = now.at.frame
        self._contexts: dict[int, Any] = {
            id(then.at.path_condition): now.at.path_condition,
            id(then.at.loop): now.at.loop,
            id(then.at.mode): now.at.mode,
        }

    def site(self, site: T) -> T:
        """All that installed code does is placed at the user's call."""
        return cast(T, self.now.at.site) if site is self.then.at.site else site

    def point(self, at: ProgramPoint) -> ProgramPoint:
        find = self._contexts.get
        mode, loop = find(id(at.mode)) or self._mode(at.mode), find(id(at.loop)) or self._pass(at.loop)
        path_condition = find(id(at.path_condition)) or self._guard(at.path_condition)
        site, frame = self.site(at.site), self.copies.get(at.frame) or self._frame(at.frame)
        fields = site, frame, at.time + self.shift, mode, path_condition, loop, at.catching
        return tuple.__new__(ProgramPoint, fields)

    def _frame(self, frame: Frame) -> Frame:
        if frame not in self.copies:
            if frame.parent is None:  # of a module that the call was the first to import
                return frame
            parent, started = self._frame(frame.parent), frame.started + self.shift
            call = self.now.at.site if frame.parent is self.then.at.frame else frame.call
            receiver = self.copies.get(frame.receiver, frame.receiver)
            self.copies[frame] = Frame(
                frame.name,
                call,
                parent,
                frame.definition,
                receiver,
                started,
                frame.framework,
                frame.is_installed,
            )
        duplicate: Frame = self.copies[frame]
        return duplicate

    def _mode(self, mode: Mode) -> Mode:
        if id(mode) not in self._contexts:
            inside = mode.since > self.then.at.time
            then, now = self.then.at.mode, self.now.at.mode
            duplicate = mode._replace(since=mode.since + self.shift if inside else now.since)
            if inside:
                duplicate = duplicate._replace(site=self.site(mode.site))
            elif mode.site == then.site:
                duplicate = duplicate._replace(site=now.site, label=now.label)
            self._contexts[id(mode)] = duplicate
        known: Mode = self._contexts[id(mode)]
        return known

    def _guard(self, path_condition: PathCondition | None) -> PathCondition | None:
        if id(path_condition) not in self._contexts and path_condition is not None:
            self._contexts[id(path_condition)] = PathCondition(
                self.site(path_condition.site),
                self._frame(path_condition.frame),
                path_condition.time + self.shift,
                self._guard(path_condition.parent),
            )
        return path_condition and self._contexts[id(path_condition)]

    def _pass(self, loop: LoopPass | None) -> LoopPass | None:
        if id(loop) not in self._contexts and loop is not None:
            times = loop.loop_started + self.shift, loop.started + self.shift
            self._contexts[id(loop)] = LoopPass(
                self.site(loop.site), self._frame(loop.frame), *times, loop.number, self._pass(loop.parent)
            )
        return loop and self._contexts[id(loop)]

    def node(self, node: Node) -> Node:
        copies = self.copies
        if node not in copies:
            made = ancestry([node], lambda _, source, live: source not in copies)
            self.copy_nodes(sorted(made, key=lambda earlier: earlier.at.time))
        duplicate: Node = copies[node]
        return duplicate

    def copy_nodes(self, nodes: list[Node]) -> None:
        """Inputs come first. A copy of a temporary's node keeps its owner, which nothing can get at."""
        copies, find, epoch = self.copies, self.copies.get, self.now.epoch
        for node in nodes:
            if node.at.time <= self.then.at.time or node.slots:
                if node.inputs or node.requires_grad:
                    raise NotReusable
                copies[node] = node  # such as that of a setting which was once taken for a tensor
                continue
            duplicate = copies[node] = node.repeated(
                epoch, self.point(node.at), tuple(map(find, node.inputs, node.inputs))
            )
            duplicate.owner = find(node.owner, node.owner)
            duplicate.source = node.source and self.site(node.source)
            self.nodes.append(duplicate)
        for node in nodes:
            if node.saved:
                copies[node].saved = tuple([(self.of(storage), self.node(n)) for storage, n in node.saved])

    def event(self, event: Event) -> Event:
        return type(event)(*(self.of(getattr(event, field.name)) for field in fields(event)))

    def of(self, original: T) -> T:
        if original is None or isinstance(original, _SHARED):
            return original
        known = self.copies.get(original) if isinstance(original, Cell) else None
        duplicate: T = known or self._duplicate(original)
        return duplicate

    def _duplicate(self, original: Any) -> Any:
        match original:
            case Node():
                return self.node(original)
            case ProgramPoint():
                return self.point(original)
            case Site():
                return self.site(original)
            case GradState():
                return UNKNOWN_GRAD  # a join has it from its options, whose gradients are not compared
            case TimeRange(earliest, latest, at, label):
                return TimeRange(
                    earliest and earliest + self.shift, latest + self.shift, self.point(at), label
                )
            case tuple() if type(original) is tuple:
                return tuple(map(self.of, original))
            case Items():
                return original._replace(values=tuple(map(self.of, original.values)))
            case PossiblyUnbound():
                return PossiblyUnbound(self.of(original.value))
            case Tuple():
                return Tuple(self.of(original.items), original.fields, original.cls)
            case Union():
                return Union(tuple(map(self.of, original.options)))
            case Bound():
                return Bound(self.of(original.function), self.of(original.receiver))
            case Device():
                return Device(self.of(original.name))
            case Class() | Function() if original.epoch < self.then.epoch:
                return original
            case Tensor() | Storage() | Unknown() | List() | Dict() | Instance() if self._is_new(original):
                return self._cell(original)
        raise NotReusable

    def _is_new(self, cell: Cell) -> bool:
        """A part of an unknown value is made when it is first read, but has the epoch of the whole."""
        if type(cell) is Tensor and cell.created.at.time > self.then.at.time:
            return True
        return cell.epoch >= self.then.epoch or type(cell) is Unknown or type(cell) is Storage

    def _cell(self, original: Tensor | Storage | Unknown | List | Dict | Instance) -> Any:
        cell = Storage(0) if type(original) is Storage else copy.copy(original)
        self.copies[original], cell.epoch = cell, self.now.epoch
        if type(original) is Dict and (
            original.instance or any(isinstance(key, Cell) for key in original.slots)
        ):
            raise NotReusable
        cell.slots = {key: self.of(held) for key, held in original.slots.items() if key is not RESULTS}
        if type(original) is Storage and type(cell) is Storage:
            cell.grad_of, cell.data_of = self.of(original.grad_of), self.of(original.data_of)
        elif type(cell) is Tensor:
            self._link_tensor(cell)
        elif type(cell) is Unknown:
            cell.node, cell.tensor, cell.inside = self.of((cell.node, cell.tensor, cell.inside))
            cell.module, cell.source = self.of(cell.module), self.site(cell.source)
            cell.attribute, cell.negates = self.of(cell.attribute), None
        elif type(cell) is List:
            cell.created += self.shift
        elif type(cell) is Instance:
            cell.at, cell.holder = self.point(cell.at), self.of(cell.holder)
            cell.source = self.site(cell.source)
        return cell

    def _link_tensor(self, tensor: Tensor) -> None:
        if tensor.is_parameter:
            raise NotReusable
        tensor.created, tensor.storage = self.node(tensor.created), self.of(tensor.storage)
        tensor.options, tensor.mirrors, tensor.choice = tuple(map(self.of, tensor.options)), (), None
        for option in tensor.options if self.is_live else ():
            add_mirror(option, tensor)
        if view := tensor.view:
            tensor.view = View(self.of(view.base), view.certain, view.kind, self.point(view.at))
        for node in (tensor.node, tensor.created):
            if node.at.time > self.now.at.time:
                node.owner = tensor
