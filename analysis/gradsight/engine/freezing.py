"""Turns the interpreter's log, whose objects go on changing, into a trace."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import fields
from enum import Enum
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Final

from gradsight.domain import events as logged
from gradsight.domain import graph, observations, points, tensors, values
from gradsight.source.file import Located, SourceFile, cached_on_file
from gradsight.source.spans import Span
from gradsight.trace import events
from gradsight.trace import observations as observed
from gradsight.trace.gradients import GradState
from gradsight.trace.graph import (
    Assumption,
    Class,
    Conversion,
    Method,
    Node,
    Object,
    Origin,
    Tensor,
    operator_of,
)
from gradsight.trace.points import Frame, LoopPass, Mode, PathCondition, ProgramPoint, TimeRange
from gradsight.trace.trace import Trace

Fields = dict[str, Any]

_UNKNOWN_CLASS: Final = Class("", None, frozenset(), True, (), frozenset())
_PLAIN: Final = frozenset({type(None), bool, int, float, str})
_TWINS: Final = {**vars(events), **vars(observed)}  # by name, the frozen form of each record of the log
_MOST_ASSUMPTIONS: Final = 8  # that a node inherits; a reader needs no more
_new, _set, _new_tuple = object.__new__, object.__setattr__, tuple.__new__  # quicker than the constructors


def _constants(given: tuple[object, ...]) -> tuple[object, ...]:
    return tuple(
        [one if type(one) in _PLAIN else _constants(one) if type(one) is tuple else None for one in given]
    )


@cached_on_file
def _reads_training(file: SourceFile, test: ast.AST) -> bool:
    return any(getattr(part, "attr", getattr(part, "id", "")) == "training" for part in ast.walk(test))


@cached_on_file
def _branches(file: SourceFile, node: Located) -> tuple[Span, ...]:
    if not isinstance(node, ast.If):
        return ()
    blocks = (
        [file.span(block[0]), file.span(block[-1])] for block in ([node, *node.body], node.orelse) if block
    )
    return tuple(first._replace(end_line=last.end_line, end_column=last.end_column) for first, last in blocks)


@cache
def _field_names(twin: str) -> tuple[str, ...]:
    return tuple(field.name for field in fields(_TWINS[twin]))


def _is_replaced(tensor: tensors.Tensor) -> bool:
    held = tensor.holder.slots.get(tensor.name, tensor) if tensor.holder else tensor
    return held is not tensor and type(held) is tensors.Tensor and tensor not in held.candidates()


def _inherited_assumptions(node: Node) -> tuple[Assumption, ...]:
    if node.requires_grad is None or node.cut is not None or node.origin is Origin.FLAG:
        return ()
    sure = [source.assumes for source, live in node.edges() if live]
    if sure and node.origin is not Origin.JOIN:
        return min(sure, key=len)  # one tracked input is enough
    return tuple(assumption for source in node.inputs for assumption in source.assumes)[:_MOST_ASSUMPTIONS]


class _Draft:
    """The dicts of one class's objects share their keys, which makes them half a literal's size."""

    if TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None: ...


class _NodeDraft(_Draft):
    pass


class _TensorDraft(_Draft):
    pass


class _Freezer:
    """A record is allocated when first met and filled later, so cycles and long chains need no recursion."""

    def __init__(self) -> None:
        self._records: dict[int, Any] = {}  # by the identity of the original, which the log keeps alive
        self._nodes: dict[graph.Node, Node] = {}
        self._assuming: dict[Node, Assumption] = {}
        self._spans: dict[object, Span] = {}
        self._waiting_nodes: list[graph.Node] = []  # most records are nodes, so they have a loop of their own
        self._waiting: list[tuple[Any, Any, Callable[[Any], Fields]]] = []
        self._at: points.ProgramPoint | None = None  # of the event that is being frozen
        self._converters: dict[type, Callable[[Any], Any]] = {
            **dict.fromkeys((*_PLAIN, Conversion), lambda value: value),
            tuple: lambda items: tuple(map(self.of, items)),
            dict: lambda reach: MappingProxyType(
                dict(zip(map(self.node, reach), reach.values(), strict=True))
            ),
            points.Site: self.span,
            points.ProgramPoint: self.point,
            points.TimeRange: lambda stamp: TimeRange(
                stamp.earliest, stamp.latest, self.point(stamp.at), stamp.label
            ),
            graph.Node: self.node,
            tensors.Tensor: lambda tensor: self._record(tensor, Tensor, self._tensor),
            values.Class: lambda cls: self._record(cls, Class, self._class),
            GradState: self._grad,
            observations.ModuleContents: lambda contents: self._record(
                contents, observed.ModuleContents, self._fields
            ),
        }

    def _record(self, original: Any, kind: type, describe: Callable[[Any], Fields]) -> Any:
        record = self._records.get(id(original))
        if record is None and original is not None:
            record = self._records[id(original)] = _new(kind)
            self._waiting.append((original, record, describe))
        return record

    def finish(self) -> None:
        nodes, others = self._waiting_nodes, self._waiting
        while nodes or others:
            while nodes:
                node = nodes.pop()
                _set(self._nodes[node], "__dict__", self._node(node))
            while others:
                original, record, describe = others.pop()
                _set(record, "__dict__", describe(original))
        if self._assuming:
            since = min(node.at.time for node in self._assuming)
            later = (node for node in self._nodes.values() if node.at.time >= since)
            for frozen in sorted(later, key=lambda node: node.at.time):
                own = (self._assuming[frozen],) if frozen in self._assuming else ()
                if own or any(source.assumes for source in frozen.inputs):
                    vars(frozen)["assumes"] = tuple(dict.fromkeys(_inherited_assumptions(frozen) + own))

    def of(self, value: Any) -> Any:
        if (convert := self._converters.get(type(value))) is not None:
            return convert(value)
        if isinstance(value, values.Value):
            return self._object(value)
        # A named tuple of the log has its twin in the trace.
        return value if isinstance(value, Enum) else _TWINS[type(value).__name__](*map(self.of, value))

    def event(self, event: logged.Event) -> events.Event:
        self._at, kind = event.at, _TWINS[type(event).__name__]
        frozen: events.Event = _new(kind)
        _set(frozen, "__dict__", self._fields(event))
        return frozen

    def _fields(self, original: object) -> Fields:
        return {name: self.of(getattr(original, name)) for name in _field_names(type(original).__name__)}

    def span(self, site: points.Site | None) -> Any:
        if site is None or site.file.is_installed:
            return None
        return self._spans.get(site.node) or self._spans.setdefault(site.node, site.span)

    def node(self, node: graph.Node) -> Node:
        record = self._nodes.get(node)
        if record is None:
            record = self._nodes[node] = _new(Node)
            self._waiting_nodes.append(node)
        return record

    def point(self, at: points.ProgramPoint) -> ProgramPoint:
        site, frame, time, mode, path_condition, loop, catching = at
        find = self._records.get
        frozen_mode = find(id(mode))
        if frozen_mode is None:
            frozen_mode = self._records[id(mode)] = Mode(*mode[:3], self.span(mode.site), *mode[4:])
        fields = (
            self._spans.get(site.node) or self.span(site),
            find(id(frame)) or self._record(frame, Frame, self._frame),
            time,
            frozen_mode,
            path_condition
            and (find(id(path_condition)) or self._record(path_condition, PathCondition, self._condition)),
            loop and (find(id(loop)) or self._record(loop, LoopPass, self._pass)),
            catching,
        )
        return _new_tuple(ProgramPoint, fields)

    def _grad(self, grad: GradState[Any]) -> Any:
        if id(grad) not in self._records:
            points = {name: self.of(getattr(grad, name)) for name in ("filled", "stepped", "cleared")}
            self._records[id(grad)] = grad.changed(**points)
        return self._records[id(grad)]

    def _node(self, node: graph.Node) -> Fields:
        site, owner, constants, find = node.at.site.node, node.owner, node.constants, self._records.get
        keywords = site.keywords if type(site) is ast.Call else None
        if constants:  # the repetitions of a call share them
            constants = find(id(constants)) or self._records.setdefault(id(constants), _constants(constants))
        if node.assumption:
            self._assuming[self.node(node)] = Assumption(node.assumption, self.span(node.at.site))
        draft = _NodeDraft()
        draft.origin = node.origin
        draft.label = node.label
        draft.operator = operator_of(node.label)
        draft.at = self.point(node.at)
        draft.requires_grad = node.requires_grad
        draft.is_leaf = node.is_leaf
        draft.inputs = tuple(map(self.node, node.inputs))
        draft.live = node.live
        draft.grad_fn = node.grad_fn
        draft.cut = node.cut
        draft.zero_gradient = node.zero_gradient
        draft.conversion = node.conversion
        draft.constants = constants
        draft.keywords = tuple([keyword.arg or "" for keyword in keywords]) if keywords else ()
        draft.scalar = node.scalar
        draft.owner = owner and (find(id(owner)) or self._record(owner, Tensor, self._tensor))
        draft.name = node.name
        draft.source = node.source and self.span(node.source)
        return vars(draft)

    def _tensor(self, tensor: tensors.Tensor) -> Fields:
        meta, node, holder = tensor.meta, tensor.node, tensor.holder
        draft = _TensorDraft()
        draft.name = tensor.name
        draft.created = created = self.node(tensor.created)
        draft.node = created if node is tensor.created else self.node(node)
        draft.is_parameter = tensor.is_parameter
        draft.is_group = tensor.is_group
        draft.dtype = meta.dtype
        draft.shape = meta.shape
        draft.options = tensor.options and self.of(tensor.options)
        draft.viewed = tensor.view and self.point(tensor.view.at)
        draft.holder = holder and self._object(holder)
        draft.optimizers = tensor.optimizers and self.of(tensor.optimizers)
        draft.escaped = tensor.escaped
        draft.outlives = tensor.outlives
        draft.replaced = holder is not None and _is_replaced(tensor)
        return vars(draft)

    def _object(self, value: values.Value) -> Any:
        if type(value) is values.Instance:
            return self._record(value, Object, self._instance)
        if id(value) not in self._records:
            assert self._at is not None
            source = self.span(value.source) if type(value) is values.Unknown else None
            unknown = Object(
                _UNKNOWN_CLASS, self.point(self._at), None, None, True, True, frozenset(), source=source
            )
            self._records[id(value)] = unknown
        return self._records[id(value)]

    def _instance(self, instance: values.Instance) -> Fields:
        return {
            "cls": self.of(instance.cls),
            "at": self.point(instance.at),
            "name": instance.name,
            "holder": self.of(instance.holder),
            "escaped": instance.escaped,
            "outlives": instance.outlives,
            "marks": frozenset(instance.marks),
            "source": self.span(instance.source),
        }

    def _class(self, cls: values.Class) -> Fields:
        bases = (base for base in cls.mro if type(base) is values.Class)
        methods = (method for method in cls.methods if not method.scope.file.is_installed)
        return {
            "name": cls.name,
            "span": self.span(cls.site),
            "ancestors": cls.ancestors,
            "open": cls.open,
            "methods": tuple(Method(one.name.rpartition(".")[2], self.span(one.site)) for one in methods),
            "members": frozenset(name for base in bases for name in base.slots if type(name) is str),
        }

    def _frame(self, frame: points.Frame) -> Fields:
        definition = frame.definition
        decorators = getattr(definition.node, "decorator_list", ()) if definition else ()
        return {
            "name": frame.name,
            "call": self.span(frame.call),
            "parent": self._record(frame.parent, Frame, self._frame),
            "definition": self.span(definition),
            "decorators": tuple(self.span(definition.at(one)) for one in decorators if definition),
            "receiver": self._object(frame.receiver) if type(frame.receiver) is values.Instance else None,
            "started": frame.started,
            "framework": frame.framework,
            "is_installed": frame.is_installed,
        }

    def _condition(self, path_condition: points.PathCondition) -> Fields:
        return {
            "span": self.span(path_condition.site),
            "frame": self._record(path_condition.frame, Frame, self._frame),
            "time": path_condition.time,
            "parent": self._record(path_condition.parent, PathCondition, self._condition),
            "branches": _branches(*path_condition.site),
            "tests_training": _reads_training(
                path_condition.site.file, getattr(path_condition.site.node, "test", path_condition.site.node)
            ),
        }

    def _pass(self, loop: points.LoopPass) -> Fields:
        return {
            "span": self.span(loop.site),
            "frame": self._record(loop.frame, Frame, self._frame),
            "loop_started": loop.loop_started,
            "started": loop.started,
            "number": loop.number,
            "parent": self._record(loop.parent, LoopPass, self._pass),
        }


def freeze(log: logged.EventLog) -> Trace:
    """Call it before the next entry point runs."""
    freezer = _Freezer()
    trace = Trace(
        log.path,
        MappingProxyType(
            {kind.__name__: tuple(map(freezer.event, found)) for kind, found in log.events.items()}
        ),
        freezer.of(tuple(log.parameters)),
        frozenset(map(freezer.node, log.escaped_nodes)),
        frozenset(log.options_tested),
        log.partial,
        log.stopped,
        MappingProxyType({method: freezer.span(source) for method, source in log.unknown_calls.items()}),
        torch_version=log.torch_version,
        config_files=frozenset(log.config_files),
    )
    freezer.finish()
    return trace
