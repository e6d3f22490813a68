"""Remembers which `no_grad`, `inference_mode` or `set_grad_enabled` has switched gradients off."""

from __future__ import annotations

import ast
import sys
from types import FrameType
from typing import Any

import torch

from gradsight.recorder.call_stack import PYTHON, TORCH, USER, CallStack, variables_of
from gradsight.recorder.interception import Interceptor, Observation
from gradsight.recorder.syntax import called_name
from gradsight.source.spans import Span
from gradsight.trace.points import Mode

_DECORATORS = ("decorate_context", "generator_context")  # the frames of torch's wrappers


class GradModes:
    def __init__(self, stack: CallStack, interceptor: Interceptor) -> None:
        self._stack, self._interceptor = stack, interceptor
        self._outer: dict[int, Mode | None] = {}  # for each context that is entered, the switch before it

    def install(self) -> None:
        for context in (torch.no_grad, torch.inference_mode, torch.set_grad_enabled):
            self._interceptor.wrap(context, "__enter__", self._enter, while_suspended=True)
            self._interceptor.wrap(context, "__exit__", self._exit, while_suspended=True)
        self._interceptor.wrap(torch.set_grad_enabled, "__init__", self._set)

    def _set(self, context: Any, mode: bool) -> Observation:
        was_enabled = torch.is_grad_enabled()
        yield None
        if was_enabled and not mode and self._stack.caller() is not TORCH:
            self._stack.switch = self._switch("set_grad_enabled")

    def _enter(self, context: Any) -> Observation:
        if self._interceptor.in_backward:
            return
        self._outer[id(context)] = self._stack.switch
        was_recording = self._stack.mode().records
        yield None
        is_inference = isinstance(context, torch.inference_mode) and torch.is_inference_mode_enabled()
        if is_inference or (was_recording and not torch.is_grad_enabled()):
            self._stack.switch = self._switch(type(context).__name__)

    def _exit(self, context: Any, *_: Any) -> Observation:
        if id(context) in self._outer:
            yield None
            self._stack.switch = self._outer.pop(id(context))

    def _switch(self, label: str) -> Mode:
        at = self._stack.now()
        span = self._decorator(label) or self._with_item(label) or at.span
        return Mode(False, torch.is_inference_mode_enabled(), False, span, at.time, label)

    def _with_item(self, label: str) -> Span | None:
        call = self._stack.current
        if not isinstance(call.site.node, ast.With):
            return None
        return call.function.file.span(_named([item.context_expr for item in call.site.node.items], label))

    def _decorator(self, label: str) -> Span | None:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and self._stack.owner(frame) is PYTHON:
            frame = frame.f_back
        if frame is None or frame.f_code.co_name not in _DECORATORS:
            return None
        decorated: Any = variables_of(frame).get("func")
        while hasattr(decorated, "__wrapped__"):
            decorated = decorated.__wrapped__
        code = getattr(decorated, "__code__", None)
        if code is None or self._stack.owner_of_file(code.co_filename, str(decorated.__module__)) is not USER:
            return None
        function = self._stack.function(code)
        decorators = function.definition.decorator_list if function.definition else []
        return function.file.span(_named(decorators, label)) if decorators else None


def _named(expressions: list[Any], label: str) -> Any:
    return next((one for one in expressions if called_name(one) == label), expressions[0])
