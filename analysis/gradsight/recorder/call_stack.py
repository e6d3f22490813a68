"""Turns Python's stack into program points: the user's calls, their loop passes and the grad mode.

The program is not instrumented. A loop starts a new pass when its function's instruction pointer has
moved backwards since the last recorded call.
"""

from __future__ import annotations

import inspect
import os
import sys
import sysconfig
from types import CodeType, FrameType
from typing import Any, Callable

import torch

from gradsight.recorder.records import make
from gradsight.recorder.syntax import Function, ParsedFile, Site
from gradsight.source.spans import Span
from gradsight.trace.graph import Object
from gradsight.trace.labels import PEFT
from gradsight.trace.points import Frame, LoopPass, Mode, ProgramPoint

# Who owns a file. An installed library other than torch goes by its package's name.
USER, TORCH, PYTHON = "<user>", "<torch>", "<python>"

_GRADSIGHT = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STANDARD_LIBRARY = tuple({f(sysconfig.get_path("stdlib")) + os.sep for f in (str, os.path.realpath)})
_ENABLED, _DISABLED, _INFERENCE = Mode(), Mode(False), Mode(False, True, label="inference_mode")


def _owner(path: str, module: str) -> str:
    package = module.partition(".")[0]
    if package == "torch":
        return TORCH
    if path.startswith(_GRADSIGHT) or package == "gradsight_server":
        return PYTHON
    if "-packages" + os.sep in path:
        return PEFT if package == "peft" else package or "a library"
    is_generated = path.startswith("<") and not path.startswith("<ipython-input")
    return PYTHON if is_generated or path.startswith(_STANDARD_LIBRARY) else USER


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, `f_locals` is a snapshot that would keep the tensors in it alive."""
    snapshot = frame.f_locals
    variables = dict(snapshot)
    if type(snapshot) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED and frame.f_trace is None:
        snapshot.clear()
    return variables


class Call:
    """A running call of the user's code, and the instruction that it is at."""

    def __init__(self, function: Function, identity: int, frame: Frame, outer_loop: LoopPass | None) -> None:
        self.function, self.identity, self.frame, self.outer_loop = function, identity, frame, outer_loop
        self.offset = -1
        self.site: Site
        self.passes: list[LoopPass] = []
        self.loop = outer_loop
        self.library = ""  # that runs between this instruction and the next call of the user's code
        self.library_frame: Frame | None = None
        self.is_driven = False  # that library has called the model or the user's code, as a trainer does
        self.library_pass: LoopPass | None = None
        self.backwards = 0  # how many had run when this instruction, or the library's pass, began


class CallStack:
    def __init__(self, fallback: Span, describe_receiver: Callable[[Any], Object | None]) -> None:
        self._describe_receiver = describe_receiver
        self._owners: dict[str, str] = {}
        self._package = ""
        self._files: dict[str, ParsedFile] = {}
        self._functions: dict[int, Function] = {}  # each keeps its code alive, and so its id
        self._root = Call(
            Function(compile("", "", "exec"), ParsedFile("")),
            0,
            Frame("", None, None, None, (), None, 0),
            None,
        )
        self._root.site = Site(fallback, None, None, (), None)
        self.calls: list[Call] = []
        self.time = 0
        self.backwards = 0
        self.switch: Mode | None = None  # what has switched gradients off
        self.is_pinned = False  # in a backward, whose hooks may run on another thread

    def own(self, frame: FrameType) -> Span:
        """Takes the frame's package for the user's, even if it is installed. Returns the frame's place."""
        self._package = str(frame.f_globals.get("__name__")).partition(".")[0]
        self._owners[frame.f_code.co_filename] = USER
        return self.now().span

    def owner_of_file(self, path: str, module: str) -> str:
        if path not in self._owners:
            owner = _owner(path, module)
            self._owners[path] = USER if owner == self._package else owner
        return self._owners[path]

    def owner(self, frame: FrameType) -> str:
        path = frame.f_code.co_filename
        return self._owners.get(path) or self.owner_of_file(path, str(frame.f_globals.get("__name__")))

    def caller(self) -> str:
        """The owner of the code that made the intercepted call."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and self.owner(frame) is PYTHON:
            frame = frame.f_back
        return PYTHON if frame is None else self.owner(frame)

    def torch_entry(self) -> str:
        """The name of the Python function through which the nearest other code has entered torch."""
        frame: FrameType | None = sys._getframe(1)
        name = ""
        while frame is not None and (owner := self.owner(frame)) in (PYTHON, TORCH):
            name = frame.f_code.co_name if owner is TORCH else name
            frame = frame.f_back
        return name

    def file(self, path: str) -> ParsedFile:
        """By the name that its code has, or that its spans have."""
        if path not in self._files:
            file = self._files[path] = ParsedFile(path)
            self._files[file.path] = file
        return self._files[path]

    @property
    def texts(self) -> dict[str, str]:
        return {file.path: file.text for file in self._files.values() if file.path}

    def function(self, code: CodeType) -> Function:
        function = self._functions.get(id(code))
        if function is None:
            function = self._functions[id(code)] = Function(code, self.file(code.co_filename))
        return function

    @property
    def reached(self) -> frozenset[Span]:
        return frozenset(span for function in self._functions.values() for span in function.reached)

    @property
    def current(self) -> Call:
        """The innermost call, as of the last program point."""
        return self.calls[-1] if self.calls else self._root

    def user_frames(self) -> list[tuple[FrameType, str]]:
        """Innermost first, each with the library that it has called."""
        found = []
        library, owners = "", self._owners
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            owner = owners.get(frame.f_code.co_filename) or self.owner(frame)
            if owner is USER:
                found.append((frame, library))
                library = ""
            elif owner is not TORCH and owner is not PYTHON:
                library = owner
            frame = frame.f_back
        return found

    def _follow(self) -> Call:
        calls, depth = self.calls, 0
        parent = None
        for frame, library in reversed(self.user_frames()):
            call = calls[depth] if depth < len(calls) else None
            if call is None or call.identity != id(frame) or call.function.code is not frame.f_code:
                call = None
            elif call.offset != frame.f_lasti:
                del calls[depth + 1 :]
                call = call if self._move(call, frame) else None
            if call is None:
                is_repeat = depth < len(calls) and calls[depth].function.code is frame.f_code
                del calls[depth:]
                call = self._enter(frame, parent, is_repeat)
                calls.append(call)
            call.library, parent = library, call
            depth += 1
        del calls[depth:]
        return parent or self._root

    def _enter(self, frame: FrameType, parent: Call | None, is_repeat: bool) -> Call:
        function = self.function(frame.f_code)
        if parent is not None and parent.library:
            self.library_calls_back(parent)
        elif parent is not None and is_repeat and parent.passes and parent.backwards < self.backwards:
            self._next_pass(parent, len(parent.passes))  # the call is the loop's whole body
            parent.backwards = self.backwards
        if parent is not None and function.is_comprehension:
            record = parent.frame
        else:
            receiver = variables_of(frame).get(frame.f_code.co_varnames[0]) if function.is_method else None
            self.time += 1
            fields = {
                "name": function.name,
                "call": parent and parent.site.span,
                "parent": parent and parent.frame,
                "definition": function.header,
                "decorators": function.decorators,
                "receiver": self._describe_receiver(receiver),
                "started": self.time,
            }
            record = make(Frame, fields)
        call = Call(function, id(frame), record, (parent.library_pass or parent.loop) if parent else None)
        self._move(call, frame)
        return call

    def _move(self, call: Call, frame: FrameType) -> bool:
        """Moves the call to the frame's instruction. False if only a new call can have got there."""
        site = call.function.site(frame.f_lasti, frame.f_lineno)
        loops = () if call.function.is_comprehension else site.loops
        shared = 0
        for running, loop in zip(call.passes, loops):
            if running.span != loop:
                break
            shared += 1
        del call.passes[shared:]
        if frame.f_lasti < call.offset:
            if shared:
                self._next_pass(call, shared)
            elif site.statement is not call.site.statement:
                return False
        call.loop = call.passes[-1] if call.passes else call.outer_loop
        for loop in loops[shared:]:
            self.time += 2
            call.loop = LoopPass(loop, call.frame, self.time - 1, self.time, 0, call.loop)
            call.passes.append(call.loop)
        call.offset, call.site, call.backwards = frame.f_lasti, site, self.backwards
        call.library_frame, call.library_pass, call.is_driven = None, None, False
        return True

    def _next_pass(self, call: Call, depth: int) -> None:
        last = call.passes[depth - 1]
        self.time += 1
        call.loop = LoopPass(
            last.span, last.frame, last.loop_started, self.time, last.number + 1, last.parent
        )
        call.passes[depth - 1 :] = [call.loop]

    def library_calls_back(self, call: Call) -> None:
        """A trainer's loop is not read. Its next pass begins with the first such call after a backward."""
        call.is_driven = True
        if call.backwards < self.backwards:
            last, call.backwards = call.library_pass, self.backwards
            self.time += 2
            began, number = (last.loop_started, last.number + 1) if last else (self.time - 1, 0)
            call.library_pass = LoopPass(call.site.span, call.frame, began, self.time, number, call.loop)

    def mode(self) -> Mode:
        if torch.is_inference_mode_enabled():
            return self.switch if self.switch and self.switch.inference else _INFERENCE
        return _ENABLED if torch.is_grad_enabled() else self.switch or _DISABLED

    def now(self, of_operator: bool = False) -> ProgramPoint:
        """An operator in a library is the library's own work.

        Any other event is the user's unless the library drives the training, so that
        `accelerator.backward(loss)` counts as the user's call.
        """
        call = self.current if self.is_pinned else self._follow()
        frame = call.frame
        if call.library and (of_operator or call.is_driven):
            if call.library_frame is None:
                call.library_frame = Frame("", call.site.span, frame, None, (), None, self.time, call.library)
            frame = call.library_frame
        self.time += 1
        loop = call.library_pass or call.loop
        return ProgramPoint(call.site.span, frame, self.time, self.mode(), None, loop, False)
