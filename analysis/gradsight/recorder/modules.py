"""Records how modules are built, what they register, and when they run."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from gradsight.recorder.call_stack import TORCH, USER
from gradsight.recorder.interception import Observation
from gradsight.recorder.names import uncompiled
from gradsight.recorder.objects import qualified_name
from gradsight.recorder.records import WeakTable, amend
from gradsight.recorder.tensors import tensors_in
from gradsight.trace.events import (
    DdpForward,
    DdpWrapped,
    IneffectiveFlagWrite,
    ModuleBuilt,
    NamesListed,
    Store,
    UnregisteredMember,
)
from gradsight.trace.graph import Cut, Object, Origin, Tensor
from gradsight.trace.points import ProgramPoint

if TYPE_CHECKING:
    from gradsight.recorder.session import Recorder

_CONTAINERS = (list, tuple, dict, set)
_WITH_FAST_PATH = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


def _is_like_flag(name: str) -> bool:
    return name.startswith("req") and bool(difflib.get_close_matches(name, ["requires_grad"], cutoff=0.85))


def _members(value: Any, depth: int = 3) -> Iterator[Any]:
    if isinstance(value, (nn.Module, nn.Parameter)):
        yield value
    elif depth and type(value) in _CONTAINERS:
        for item in value.values() if type(value) is dict else value:
            yield from _members(item, depth - 1)


def _leaves(value: Any) -> list[Any]:
    tensors = nn.Module.parameters(value) if isinstance(value, nn.Module) else [value]
    return [t for t in tensors if isinstance(t, torch.Tensor) and t.requires_grad and t.is_leaf]


class Modules:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._objects = recorder, recorder.objects
        self._stack, self._graph, self._log = recorder.stack, recorder.graph, recorder.log
        self.stores: WeakTable[dict[str, ProgramPoint]] = WeakTable()  # where each attribute was assigned
        self.running: list[Any] = []
        self.calls = 0
        self._has_changed = True
        self._unlisted: WeakTable[bool] = WeakTable()  # called, and not yet searched for plain containers

    def install(self) -> None:
        interceptor = self._recorder.interceptor
        for name, observer in {
            "__init__": self._construct,
            "__setstate__": self._construct,  # a copy, or a module from a pickle
            "__setattr__": self._assign,
            "load_state_dict": self._load,
            "named_parameters": self._list_names,
            "register_full_backward_hook": self._register_hook,
            "register_full_backward_pre_hook": self._register_hook,
        }.items():
            interceptor.wrap(nn.Module, name, observer)
        interceptor.wrap(nn.Module, "__call__", self._call, while_suspended=True)
        interceptor.wrap(nn.Parameter, "__setattr__", self._assign_to_parameter)
        interceptor.wrap(nn.parallel.DistributedDataParallel, "__init__", self._wrap_in_ddp)
        new = interceptor.wrapper(nn.Parameter.__new__, self._new_parameter)
        interceptor.replace(nn.Parameter, "__new__", staticmethod(new))

    def _construct(self, module: Any, /, *_: Any, **__: Any) -> Observation:
        at, calls = self._stack.now(of_operator=True), self._stack.calls
        # The module is made where its outermost `__init__` is called.
        initialisers = {
            id(getattr(vars(cls).get("__init__"), "__code__", None)) for cls in type(module).__mro__
        }
        depth = len(calls)
        while (
            depth > 1
            and id(calls[depth - 1].function.code) in initialisers
            and not calls[depth - 1].frame.receiver
        ):
            depth -= 1
        if depth < len(calls):
            outer = calls[depth - 1]
            at = at._replace(span=outer.site.span, frame=outer.frame, loop=outer.loop)
        record = self._objects.of(module, at)
        for call in calls[depth:]:
            amend(call.frame, receiver=record)
        yield None

    def _new_parameter(self, cls: Any, data: Any = None, requires_grad: bool = True) -> Observation:
        source = self._graph.of(data).node if isinstance(data, torch.Tensor) else None
        parameter, error = yield None
        if error is None:
            is_declared = self._stack.caller() is USER
            label = "torch.nn.Parameter" if is_declared else "a layer's constructor"
            inputs = (source,) if source is not None and is_declared else ()
            cut = Cut.COPY if inputs and inputs[0].requires_grad else None
            origin = Origin.OPERATION if inputs else Origin.CREATED
            node = self._graph.node(origin, label, self._stack.now(of_operator=True), parameter, inputs, cut)
            amend(node, name=self._stack.current.site.target if is_declared else None)
            self._graph.add(parameter, node)
            self._has_changed = True

    def _records(self, tensors: list[Any]) -> tuple[Tensor, ...]:
        return tuple(self._graph.of(tensor).record for tensor in tensors)

    def _assign(self, module: Any, name: str, value: Any) -> Observation:
        caller, state = self._stack.caller(), vars(module)
        if not isinstance(value, (torch.Tensor, nn.Module)):
            if caller is not TORCH and (type(value) in _CONTAINERS or callable(value)):
                self._note_store(module, name)
            elif caller is USER and type(value) is bool and _is_like_flag(name):
                needed = any(parameter.requires_grad != value for parameter in nn.Module.parameters(module))
                self._log.add(
                    IneffectiveFlagWrite(self._stack.now(), self._objects.of(module), name, value, needed)
                )
            return
        parameters = state.get("_parameters", {})
        old = parameters.get(name, state.get("_modules", {}).get(name, state.get(name)))
        replaced = () if old is value else self._records(_leaves(old))
        over_parameter = name in parameters
        outcome = yield None
        self._has_changed = self._has_changed or isinstance(value, (nn.Module, nn.Parameter))
        if caller is not USER and not any(tensor.optimizers for tensor in replaced):
            return
        owner, at = self._objects.of(module), self._stack.now()
        held = self._graph.of(value) if isinstance(value, torch.Tensor) else None
        record = held.record if held else self._objects.of(value)
        if outcome.error is None and record.holder is None and isinstance(value, (nn.Module, nn.Parameter)):
            amend(record, holder=owner, name=name)
        brought = self._records(_leaves(value)) if replaced else ()
        store = Store(at, owner, name, record, held.node if held else None, replaced, brought, over_parameter)
        if outcome.error is None:
            self._log.add(store)
        else:
            self._log.add_on_error(outcome.error, store)

    def _note_store(self, module: Any, name: str) -> None:
        (self.stores.get(module) or self.stores.put(module, {}))[name] = self._stack.now()

    def _assign_to_parameter(self, parameter: Any, name: str, value: Any) -> Observation:
        if name != "requires_grad" and type(value) is bool and _is_like_flag(name):
            record = self._graph.of(parameter).record
            needed = parameter.requires_grad != value
            self._log.add(IneffectiveFlagWrite(self._stack.now(), record, name, value, needed))
        yield from ()

    def _register_hook(self, module: Any, *_: Any, **__: Any) -> Observation:
        self._note_store(module, "_backward_hooks")
        yield None

    def hook_place(self, at: ProgramPoint) -> ProgramPoint:
        """Moves the point to where the running module got its backward hook."""
        stores = self.stores.get(self.running[-1]) if self.running else None
        registered = (stores or {}).get("_backward_hooks")
        return at if registered is None else at._replace(span=registered.span)

    def _list_names(self, module: Any, /, *args: Any, **kwargs: Any) -> Observation:
        if self._stack.caller() is USER:
            at = self._stack.now()
            with self._recorder.interceptor.suspended():
                names = tuple(name for name, _ in nn.Module.named_parameters(module, *args, **kwargs))
            self._log.add(NamesListed(at, names))
        yield from ()

    def _load(self, module: Any, /, *_: Any, **__: Any) -> Observation:
        with self._recorder.interceptor.suspended():
            yield None
        for part in nn.Module.modules(module):
            self._objects.mark(part, "loaded")
        self._has_changed = True

    def _wrap_in_ddp(self, wrapper: Any, /, module: Any, *_: Any, **__: Any) -> Observation:
        outcome = yield None
        if outcome.error is None:
            event = DdpWrapped(
                self._stack.now(),
                self._objects.of(wrapper),
                self._objects.of(module),
                self._records(_leaves(module)),
                wrapper.find_unused_parameters,
                wrapper.static_graph,
            )
            self._log.add(event)

    def _call(self, module: Any, /, *args: Any, **kwargs: Any) -> Observation:
        recorder = self._recorder
        if recorder.interceptor.suspensions and not recorder.optimizers.recover():
            return
        if recorder.stops_here():
            return
        self.calls += 1
        record = self._objects.records.get(module)
        if record is None or "called" not in record.marks:
            self._objects.mark(module, "called")
            if next(nn.Module.parameters(module), None) is not None or self.stores.get(module):
                self._unlisted.put(module, True)
                self._has_changed = True
        if vars(module).get("training") is False:
            self._objects.mark(module, "eval")
        if not self.running or record is None or record.cls.span is not None:
            self._stack.now()  # a second call of one `forward` must not look like the first going on
        if not self.running and self._stack.current.library:
            self._stack.library_calls_back(self._stack.current)
        if isinstance(module, nn.parallel.DistributedDataParallel):
            syncs = module.require_backward_grad_sync
            self._log.add(DdpForward(self._stack.now(), self._objects.of(module), syncs))
        compiled = vars(module).get("_compiled_call_impl") or vars(module).get("forward")
        if hasattr(compiled, "_torchdynamo_orig_callable"):
            self._objects.mark(uncompiled(module), "called")
            recorder.unseen["code inside `torch.compile`"] = None
        if isinstance(module, _WITH_FAST_PATH) and not module.training:
            tensors = [*tensors_in([args, kwargs]), *nn.Module.parameters(module)]
            if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)):
                yield from self._call_as_one(module, tensors)
                return
        self.running.append(module)
        try:
            outcome = yield None
        finally:
            self.running.pop()
        if type(module).__module__.startswith("torch.nn.") and vars(module).get("_parameters"):
            self._label_layer(module, outcome.result)
        if record is not None and self._is_built_in_forward(record):
            self.update_owners()

    def _call_as_one(self, layer: Any, tensors: list[Any]) -> Observation:
        """Under a function mode torch would leave its fused kernel, which changes the result's last bits."""
        states = [self._graph.of(tensor) for tensor in tensors]
        restore_mode = self._recorder.lift_mode()
        try:
            with self._recorder.interceptor.suspended():
                outcome = yield None
        finally:
            restore_mode()
        at, inputs = self._stack.now(of_operator=True), tuple(state.node for state in states)
        cut = Cut.MODE if any(node.requires_grad for node in inputs) else None
        for output in (one for one in tensors_in(outcome.result) if self._graph.states.get(one) is None):
            node = self._graph.node(Origin.OPERATION, qualified_name(type(layer)), at, output, inputs, cut)
            self._graph.add(output, node)
            for state in (
                state for state in states if state.storage.leaf is state and state.last_use is None
            ):
                state.last_use = node

    def _label_layer(self, layer: Any, output: Any) -> None:
        """The operator that applies a built-in layer's weights goes by the layer's name, as in the source."""
        weights = {state.node for p in layer._parameters.values() if (state := self._graph.states.get(p))}
        for state in filter(None, map(self._graph.states.get, tensors_in(output))):
            if not weights.isdisjoint(state.node.inputs):
                amend(state.node, label=qualified_name(type(layer)))

    def _is_built_in_forward(self, record: Object) -> bool:
        return self._has_changed and any(frame.method == "forward" for frame in record.at.frame.chain())

    def update_owners(self) -> None:
        """Gives each module and parameter its name and holder, as `named_parameters` of the model would."""
        if not self._has_changed:
            return
        self._has_changed = False
        live = [(m, record) for m, record in self._objects.records.items() if isinstance(m, nn.Module)]
        live = [(module, record) for module, record in live if uncompiled(module) is module]
        children = {
            id(uncompiled(child)) for module, _ in live for child in vars(module).get("_modules", {}).values()
        }
        roots = [(module, record) for module, record in live if id(module) not in children]
        seen: set[int] = set()
        for module, record in sorted(roots, key=lambda root: "called" not in root[1].marks):
            if record.holder is None:
                self._own(module, record, seen)
        self._recorder.names.search()
        for module, _ in self._unlisted.items():
            self._list_members(module, self._objects.of(module))
        self._unlisted.clear()

    def _own(self, module: Any, record: Object, seen: set[int]) -> None:
        state = vars(module)
        for name, part in (*state.get("_parameters", {}).items(), *state.get("_modules", {}).items()):
            part = uncompiled(part)
            if part is None or id(part) in seen:
                continue
            seen.add(id(part))
            if isinstance(part, nn.Module):
                amend(self._objects.of(part), holder=record, name=name)
                self._own(part, self._objects.of(part), seen)
            elif isinstance(part, nn.Parameter):  # `functional_call` puts other tensors there for a while
                self._recorder.gradients.follow(part)
                amend(self._graph.of(part).record, holder=record, name=name)

    def _list_members(self, module: Any, record: Object) -> None:
        unregistered = []
        for name, stored in (self.stores.get(module) or {}).items() if record.cls.span else ():
            container = vars(module).get(name)
            for member in _members(container) if type(container) in _CONTAINERS else ():
                is_module = isinstance(member, nn.Module)
                held = self._objects.of(member) if is_module else self._graph.of(member).record
                kind, leaves = type(container).__name__, self._records(_leaves(member))
                unregistered.append(UnregisteredMember(name, stored.span, kind, held, leaves))
        in_forward = not record.at.by_framework and any(
            f.method == "forward" for f in record.at.frame.chain()
        )
        if unregistered or in_forward:
            parameters = self._records(_leaves(module)) if in_forward else ()
            self._log.add(ModuleBuilt(record.at, record, parameters, tuple(unregistered)))
