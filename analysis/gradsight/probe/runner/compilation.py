"""`torch.compile` without the compiler: the code runs eagerly, and what the compiler may refuse is reported.

Every backend but "eager" turns a compiled call into one autograd node, with one backward function and
one set of saved tensors. Eager mode has a node for each operator, and so allows more.
"""

from __future__ import annotations

import bisect
import contextlib
import dis
import functools
import importlib
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Callable

import torch

from gradsight.recorder.autograd_graph import AutogradGraph
from gradsight.trace.events import Backward

_EAGERLY = "which `torch.compile` may refuse, and the probe runs compiled code eagerly"
_DOUBLE_BACKWARD = f"uses `create_graph=True` on compiled code, {_EAGERLY}"
_SECOND_BACKWARD = f"runs two backward passes through one compiled call, {_EAGERLY}"
_DONATED_BUFFERS = f"uses `retain_graph=True` on compiled code after a backward without it, {_EAGERLY}"
_INNER_GRADIENT = f"asks for the gradient of a value inside a compiled call, {_EAGERLY}"
_FULL_GRAPH = f"has a change in code with `fullgraph=True`, {_EAGERLY}"
_UNTRACEABLE = "uses `torch.compile`, which the probe cannot follow on this version of torch"

# Autograd numbers its nodes in the order in which they are made.
_next_node_number: Any = getattr(torch._C._autograd, "_get_sequence_nr", None)


@dataclass(eq=False)
class _Call:
    """The autograd nodes that the compiler would have merged."""

    function: object  # calls of one function share their compiled backward
    start: int
    end: int = sys.maxsize  # while it is open; a leaf's node has a larger number still
    freed: bool = False
    exposed: set[int] = field(default_factory=set)  # the nodes of results whose own gradient is wanted


class EagerCompiler:
    def __init__(
        self, note: Callable[[str], None], doubt: Callable[[str], None], edited: Mapping[str, list[int]]
    ) -> None:
        self._note, self._doubt, self._edited = note, doubt, edited
        self._calls: list[_Call] = []
        self._starts: list[int] = []
        self._open: _Call | None = None
        self._donates: dict[object, bool] = {}  # by function; its first backward decides

    def install(self) -> None:
        real = torch.compile

        @functools.wraps(real)
        def compile_eagerly(model: Any = None, **options: Any) -> Any:
            inspect.signature(real).bind(model, **options)
            if model is None:
                return functools.partial(compile_eagerly, **options)
            return model if options.get("disable") else self._compile(model, options)

        vars(torch)["compile"] = compile_eagerly  # `Module.compile` calls it too
        for name in ("retain_grad", "register_hook"):
            setattr(torch.Tensor, name, self._exposing(getattr(torch.Tensor, name)))

    def _compile(self, model: Any, options: dict[str, Any]) -> Any:
        self._note("`torch.compile` runs eagerly")
        merges, whole = options.get("backend") != "eager", bool(options.get("fullgraph"))

        def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(function)
            def compiled(*args: Any, **kwargs: Any) -> Any:
                with contextlib.ExitStack() as stack:
                    if merges and self._open is None:
                        stack.enter_context(self._merging(compiled))
                    if whole and self._edited:
                        stack.enter_context(self._looking_for_edits())
                    return function(*args, **kwargs)

            return compiled

        if isinstance(model, torch.nn.Module):  # libraries look for this class and its `_orig_mod`
            return importlib.import_module("torch._dynamo.eval_frame").OptimizedModule(model, _Context(wrap))
        return wrap(model)

    @contextlib.contextmanager
    def _merging(self, function: object) -> Iterator[None]:
        if _next_node_number is None:
            self._doubt(_UNTRACEABLE)
        else:
            self._begin(function)
        try:
            yield
        finally:
            self._end()

    def _begin(self, function: object) -> None:
        self._open = _Call(function, _next_node_number())
        self._calls.append(self._open)
        self._starts.append(self._open.start)

    def _end(self) -> None:
        if self._open is not None:
            self._open.end = _next_node_number()
            if self._open.end == self._open.start:
                del self._calls[-1], self._starts[-1]
        self._open = None

    def _break_graph(self) -> None:
        """The compiler ends a graph at a call that it cannot trace, and starts another after it."""
        if self._open is not None:
            function = self._open.function
            self._end()
            self._begin((function, "resumed"))

    @contextlib.contextmanager
    def _looking_for_edits(self) -> Iterator[None]:
        """Only the compiler knows whether it can trace an edited function without a graph break."""

        def on_call(frame: types.FrameType, event: str, _: Any) -> None:
            lines = self._edited.get(frame.f_code.co_filename)
            if lines and any(line in lines for _, line in dis.findlinestarts(frame.f_code)):
                self._doubt(_FULL_GRAPH)

        earlier = sys.gettrace()
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(earlier)

    def _call_of(self, node: Any) -> _Call | None:
        if node is None or not self._calls:
            return None
        number = node._sequence_nr()
        call = self._calls[bisect.bisect_right(self._starts, number) - 1]
        return call if call.start <= number < call.end else None

    def _expose(self, tensor: Any) -> None:
        if call := self._call_of(tensor.grad_fn):
            call.exposed.add(tensor.grad_fn._sequence_nr())

    def _exposing(self, real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def method(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if self._calls:
                self._break_graph()
                self._expose(tensor)
            return real(tensor, *args, **kwargs)

        return method

    @contextlib.contextmanager
    def differentiating(self, roots: list[Any], inputs: list[Any], backward: Backward) -> Iterator[None]:
        """Around a `backward` or an `autograd.grad`. Hooks tell which nodes it really runs."""
        if not self._calls or not roots:
            yield
            return
        self._break_graph()
        for tensor in inputs:
            self._expose(tensor)
        entered: set[_Call] = set()

        def on_entry(call: _Call, hides_gradient: bool, _: Any) -> None:
            entered.add(call)
            if hides_gradient:
                self._doubt(_INNER_GRADIENT)

        hooks = []
        for node in AutogradGraph(roots).below:
            if call := self._call_of(node):
                below = (other._sequence_nr() for other, _ in node.next_functions if other is not None)
                hides_gradient = not call.exposed.isdisjoint(below)
                hooks.append(node.register_prehook(functools.partial(on_entry, call, hides_gradient)))
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()
        for call in entered:
            self._judge(call, backward)

    def _judge(self, call: _Call, backward: Backward) -> None:
        donates = self._donates.setdefault(call.function, not backward.retains_graph)
        if backward.creates_graph:
            self._doubt(_DOUBLE_BACKWARD)
        elif call.freed:
            self._doubt(_SECOND_BACKWARD)
        elif donates and backward.retains_graph:
            self._doubt(_DONATED_BUFFERS)
        call.freed = call.freed or not backward.retains_graph


class _Context:
    """What an `OptimizedModule` wraps its `forward` in. It is copied and saved with the module."""

    def __init__(self, wrap: Callable[[Any], Any] | None = None) -> None:
        self._wrap = wrap

    def __call__(self, function: Any) -> Any:
        return self._wrap(function) if self._wrap else function

    def __deepcopy__(self, memo: Any) -> _Context:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Context, ()
