"""Entry points: a file's top level, then each definition that nothing reached, with unknown arguments."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Final, TypeVar

from gradsight.domain.events import EventLog
from gradsight.domain.heap import Snapshot
from gradsight.domain.joins import kind_of
from gradsight.domain.points import Frame, Mode, Site, TimeRange
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    Bound,
    Class,
    Const,
    Descriptor,
    Device,
    Dict,
    External,
    Function,
    Instance,
    Items,
    Kind,
    List,
    Unknown,
    Value,
)
from gradsight.domain.values import Iterator as AbstractIterator
from gradsight.interp.annotations import annotated_class, note_class
from gradsight.interp.budget import Budget
from gradsight.interp.context import Activation, Context, Stopped
from gradsight.interp.endings import note_interruption, report_endings
from gradsight.interp.framework_models import driver_of
from gradsight.interp.inlining import DEFINITION_STEPS, TOP_LEVEL_STEPS
from gradsight.interp.scopes import run_top_level
from gradsight.interp.traits import later_methods, mentioned_definitions, touches_flags, uses_torch
from gradsight.interp.unfollowed import havoc_mutable_attributes
from gradsight.semantics.escapes import havoc, havoc_contents, havoc_flag, mark_outliving, reachable
from gradsight.semantics.frameworks import hook_of, note_result, run_hook
from gradsight.semantics.host import HIDDEN_BACKWARD, MODE, Arguments, PathEnded, mode_of, scalar, unknown
from gradsight.semantics.nn.activations import is_activation
from gradsight.semantics.optim.unlisted import havoc_unlisted
from gradsight.semantics.registry import FUNCTION
from gradsight.semantics.tensors.state import as_tensor

D = TypeVar("D", bound=Function | Class)
Selection = Callable[[list[Function | Class]], Iterator[Function | Class]]  # those that are to run
_ANNOTATED: Final = {"int": Kind.INT, "float": Kind.FLOAT, "bool": Kind.BOOL, "str": Kind.STR}


def _guarded(cx: Context, action: Callable[[], object]) -> None:
    activation = cx.activation
    try:
        with suppress(PathEnded):
            action()
    except Stopped:
        cx.log.stopped = True
    except Exception as error:
        note_interruption(cx, error, cx.site)
    finally:
        cx.activation, cx.path_condition, cx.loop, cx.catching, cx.depth = activation, None, None, False, 0


def _run_with_steps(cx: Context, steps: int, action: Callable[[], object]) -> None:
    cx.budget = Budget(steps)
    _guarded(cx, action)
    cx.program.policy.definition_steps += cx.budget.spent + cx.budget.wasted


def _argument(cx: Context, function: Function, parameter: ast.arg) -> Value:
    reason = f"it depends on the argument `{parameter.arg}`"
    default = function.defaults.get(parameter.arg)
    if default is not None and function.name.endswith(".__init__") and is_activation(default):
        return default  # another one would give the same flags, and this one shows what it saves
    kind = kind_of(default) if isinstance(default, Const) else None
    annotation = annotated_class(cx, parameter.annotation, function.scope) if default != Const(None) else None
    if annotation is not None:
        name = annotation.name if type(annotation) is External else ""
        if name == "torch.device":
            return Device(unknown(cx, reason, Kind.STR))
        if name == "torch.Tensor":
            cx.site = Site(function.scope.file, parameter)
            return as_tensor(cx, unknown(cx, reason))
        kind = kind if kind is Kind.FLOAT else _ANNOTATED.get(name, kind)  # `rate: int = 0.5` is common
    value = unknown(cx, reason, kind or Kind.ANY)
    value.from_caller, value.source = True, Site(function.scope.file, parameter)
    note_class(cx, value, annotation)
    return value


def _arguments(cx: Context, function: Function, skipped: int) -> Arguments:
    signature = function.node.args
    positional = [_argument(cx, function, a) for a in (*signature.posonlyargs, *signature.args)[skipped:]]
    arguments = Arguments(positional, {a.arg: _argument(cx, function, a) for a in signature.kwonlyargs})
    arguments.more_keywords = signature.kwarg is not None
    if signature.vararg is not None:
        arguments.more_positional = Items((unknown(cx, "it is an argument"),), False, 0)
    return arguments


def _call(
    cx: Context, function: Function, callee: Value, skipped: int, instance: Instance | None = None
) -> None:
    def call() -> Value:
        arguments = _arguments(cx, function, skipped)
        cx.site = function.site
        result = cx.call(callee, arguments)
        if type(result) is AbstractIterator:
            cx.series(result)
        return result

    cx.program.reached[function.node] = None
    steps, cx.site = cx.program.policy.steps_of_definition, function.site
    cx.activation = Activation(function.scope, Frame(""))
    hook = hook_of(instance, function.name.rpartition(".")[2]) if instance else None
    if hook is not None and instance is not None:
        _run_with_steps(cx, steps, lambda: run_hook(cx, instance, hook, call))
    else:
        module = instance if function.name.endswith(".forward") else None
        _run_with_steps(cx, steps, lambda: note_result(cx, call(), module))
    cx.program.policy.long_runs += cx.budget.spent > DEFINITION_STEPS


def _construct(cx: Context, cls: Class) -> Instance | None:
    built: list[Value] = []
    initialiser = next(
        (m for c in cls.mro if type(c) is Class for m in c.methods if m.name.endswith(".__init__")), None
    )

    def construct() -> None:
        arguments = _arguments(cx, initialiser, 1) if initialiser else Arguments()
        arguments.more_keywords |= initialiser is None
        cx.site = cls.site or cx.site
        built.append(cx.call(cls, arguments))

    mode = mode_of(cx)
    cx.heap.write(cx.world, MODE, Mode())  # models are not built under `no_grad`
    _run_with_steps(cx, DEFINITION_STEPS, construct)
    cx.heap.write(cx.world, MODE, mode)
    return built[0] if built and type(built[0]) is Instance else None


def _apply(cx: Context, cls: Class, forward: Function) -> None:
    """Uses a custom Function with the fewest arguments that it takes."""
    skipped = 0 if "setup_context" in cls.slots else 1
    cx.site = forward.site

    def apply() -> None:
        given = _arguments(cx, forward, skipped).positional
        cx.call(cx.load(cls, "apply"), Arguments(given[: len(given) - len(forward.node.args.defaults)]))

    if not (forward.node.args.vararg or forward.node.args.kwarg):
        _run_with_steps(cx, DEFINITION_STEPS, apply)
        if forward.defaults:
            cx.program.reached.pop(forward.node, None)  # its other arguments may take it elsewhere


def _havoc_since_construction(cx: Context, instance: Instance) -> None:
    """Other methods may have run since the constructor, in any order."""
    reason = "another method may have changed it"
    havoc_mutable_attributes(cx, instance, reason)
    sites = [base.site for base in instance.cls.mro if type(base) is Class and base.site]
    sets_flags = any(touches_flags(file, method) for file, cls in sites for method in later_methods(cls))
    training = scalar(cx, Kind.BOOL)
    for value in reachable(cx, [instance]):
        if (type(value) is List and not value.items.values) or (type(value) is Dict and not value.slots):
            havoc_contents(cx, value, reason)
        elif type(value) is Instance and "training" in value.slots:
            cx.heap.write(value, "training", training)
        elif type(value) is Tensor and value.is_parameter and not value.node.requires_grad and sets_flags:
            havoc_flag(cx, value, reason)


def _stored_since(cx: Context, snapshot: Snapshot) -> list[Value]:
    """What a method has left in the objects that were there before it."""
    stored: list[Value] = []
    for cell, key in cx.heap.changes(snapshot):
        held = cell.slots.get(key)
        if isinstance(held, Value):
            stored.append(held)
        elif type(cell) is List or type(cell) is Tensor:
            stored.append(cell)
    return stored


def _drive(cx: Context, cls: Class, instance: Instance) -> None:
    """Lets the framework that the class was written for call its hooks."""
    if (driver := driver_of(cx, instance)) is not None:
        built = cx.heap.snapshot()
        cx.site = cls.site or cx.site
        _run_with_steps(cx, TOP_LEVEL_STEPS, lambda: cx.call(driver, Arguments()))
        cx.heap.rewind(built)


def _run_class(cx: Context, cls: Class) -> None:
    reached, defined = cx.program.reached, cx.program.defined
    instance = None if FUNCTION in cls.ancestors else _construct(cx, cls)
    forward = next((method for method in cls.methods if method.name.endswith(".forward")), None)
    if FUNCTION in cls.ancestors and forward is not None and forward.node not in reached:
        start = cx.heap.snapshot()
        _apply(cx, cls, forward)
        cx.heap.rewind(start)
    methods = _callers_first([m for m in cls.methods if m.node not in reached])
    mark_outliving(cx, [instance] if instance else [])
    if methods and instance is not None:
        _havoc_since_construction(cx, instance)
        cx.heap.write(cx.world, HIDDEN_BACKWARD, TimeRange.of(cx.now()))
        _drive(cx, cls, instance)
    for method in methods:
        if method.node in reached:
            continue
        built, member = cx.heap.snapshot(), defined[method.node][1]
        kind = member.kind if type(member) is Descriptor else ""
        target = member.function if type(member) is Descriptor else member
        if type(target) is Unknown or kind.endswith("property"):
            target = method
        receiver = cls if kind == "classmethod" else None if kind == "staticmethod" else instance
        _call(
            cx, method, Bound(target, receiver) if receiver else target, int(receiver is not None), instance
        )
        mark_outliving(cx, _stored_since(cx, built))
        cx.heap.rewind(built)


def _run_definition(cx: Context, definition: Function | Class) -> None:
    if isinstance(definition, Function):
        decorated = cx.program.defined[definition.node][1]
        _call(cx, definition, definition if type(decorated) is Unknown else decorated, 0)
    elif any(method.node not in cx.program.reached for method in definition.methods):
        _run_class(cx, definition)


def _unreached(cx: Context, path: str) -> list[Function | Class]:
    reached = cx.program.reached
    found: list[Function | Class] = []
    for node, (definition, _) in cx.program.defined.items():
        if node in reached or definition.site is None or definition.site.file.path != path:
            continue
        if type(definition) is Class:
            if any(method.node not in reached for method in definition.methods):
                found.append(definition)
        elif type(definition) is Function and definition.owner is None:
            found.append(definition)
    return found


def _callers_first(definitions: list[D]) -> list[D]:
    """A definition tells more when a caller reaches it. Classes and `forward` come before the rest."""
    users: dict[str, list[D]] = {definition.name.rpartition(".")[2]: [] for definition in definitions}
    for definition in definitions:
        file, node = definition.site or (None, None)
        for name in users.keys() & mentioned_definitions(file, node) if file and node else ():
            users[name].append(definition)
    ordered: list[D] = []
    visited: set[D] = set()

    def visit(definition: D) -> None:
        if definition not in visited:
            visited.add(definition)
            for user in users[definition.name.rpartition(".")[2]]:
                visit(user)
            ordered.append(definition)

    for definition in definitions:
        visit(definition)
    return sorted(ordered, key=lambda one: type(one) is not Class and not one.name.endswith(".forward"))


def run_entries(cx: Context, selected: Selection = iter) -> Iterator[tuple[EventLog, bool]]:
    """Gives the facts of each entry point, and whether it is the top level, before the next one runs."""
    file = cx.activation.scope.file
    cx.budget = Budget(TOP_LEVEL_STEPS)
    cx.program.policy.begin(file.tree)
    _guarded(cx, lambda: run_top_level(cx))
    cx.program.policy.top_level_steps = cx.budget.spent + cx.budget.wasted
    waiting = _unreached(cx, file.path) if uses_torch(file) and not cx.log.stopped else []
    functions = [
        f
        for d in waiting
        for f in (d.methods if isinstance(d, Class) else [d])
        if f.node not in cx.program.reached
    ]
    cx.budget = Budget(TOP_LEVEL_STEPS)
    _guarded(cx, lambda: mark_outliving(cx, functions))
    report_endings(cx)
    yield cx.log, True
    if not waiting:
        return
    # The top level's objects may be in any state by the time that something else is called.
    cx.log = EventLog(file.path)
    _guarded(cx, lambda: havoc(cx, list(functions), "it may have changed before this function is called"))
    cx.heap.write(cx.world, MODE, Mode(assumed=True))
    havoc_unlisted(cx)
    offered: set[Function | Class] = set()
    while waiting:
        offered.update(waiting)
        for definition in selected(_callers_first(waiting)):
            node = definition.site.node if definition.site else None
            if node is None or node in cx.program.reached:
                continue
            start, cx.log = cx.heap.checkpoint(), EventLog(file.path)
            cx.program.policy.begin(node)
            cx.program.reached[node] = None
            cx.site = definition.site or cx.site
            _guarded(cx, partial(_run_definition, cx, definition))
            report_endings(cx)
            yield cx.log, False
            cx.heap.roll_back(start)
        waiting = [definition for definition in _unreached(cx, file.path) if definition not in offered]
