"""Hands the recorder what the program's variables hold, just after each assignment."""

from __future__ import annotations

import sys
import types
from typing import Any

import torch

from gradsight.recorder.names import MODULE_TABLES
from gradsight.recorder.session import Recorder
from gradsight.source.spans import Span
from gradsight.trace.observations import Role

from .placeholders import Placeholder

_RECORDED = (torch.Tensor, torch.nn.Module)

Place = tuple[str, int, int, int, int]  # the target's text, and its position as `ast` gives it


def stored_in(owner: Any, name: str) -> Any:
    """The attribute, without running a property or a `__getattr__` of the program's."""
    try:
        state = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return None
    tables = (state, *(state.get(table, {}) for table in MODULE_TABLES if type(owner) is not type))
    return next((table[name] for table in tables if name in table), None)


class Assignments:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._spans: dict[tuple[str, Place], Span] = {}

    def assigned(self, is_call: bool, places: tuple[Place, ...], *values: Any) -> None:
        """For an attribute, the value is its owner. With `is_call`, the places are parameters."""
        for place, value in zip(places, values):
            if "." in place[0]:
                value = stored_in(value, place[0].rpartition(".")[2])
            if type(value) is Placeholder:
                value = value.tensor_
            if issubclass(type(value), _RECORDED) and self._recorder.is_recording():
                role = Role.ARGUMENT if is_call else Role.TARGET
                self._recorder.interceptor.safely(self._see, sys._getframe(1), place, role, value)

    def _see(self, frame: types.FrameType, place: Place, role: Role, value: Any) -> None:
        path = frame.f_code.co_filename
        if (path, place) not in self._spans:
            self._spans[path, place] = self._recorder.stack.file(path).span_at(*place[1:])
        self._recorder.values.see(self._spans[path, place], role, place[0], value)
