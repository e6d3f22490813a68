"""Turns an error that torch has raised into the events from which the rules explain it."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from gradsight.recorder.autograd_graph import AutogradGraph
from gradsight.recorder.call_stack import USER
from gradsight.recorder.records import amend
from gradsight.recorder.tensors import Link, TensorState
from gradsight.source.spans import Span
from gradsight.trace.events import (
    Backward,
    Event,
    InferenceUse,
    InvalidSavedTensor,
    RefusedWrite,
    RequiresDetach,
    WriteFault,
)
from gradsight.trace.labels import BACKWARD_HOOK
from gradsight.trace.measurements import Crash
from gradsight.trace.points import ProgramPoint, TimeRange

if TYPE_CHECKING:
    from gradsight.recorder.session import Recorder

_MODIFIED, _FREED = "modified by an inplace operation", "a second time"
_SOON = 16  # ticks of the trace's clock, within which an error about None is put down to a `.grad`
# torch has one class for nearly all its errors, so only the message tells them apart.
_WRITES = {
    "a view of a leaf Variable that requires grad": WriteFault.VIEW_OF_LEAF,
    "a leaf Variable that requires grad": WriteFault.LEAF,
    "a function that returns multiple views": WriteFault.ONE_OF_MANY,
    "view was created in no_grad mode": WriteFault.UNTRACKED_VIEW,
    "view was created in inference mode": WriteFault.UNTRACKED_VIEW,
}
_EXPORTS = {"call numpy()": "numpy", "deepcopy protocol": "deepcopy", "out=... arguments": "out"}
_INFERENCE = {
    "Inference tensors cannot be saved": "saved",
    "Inplace update to inference tensor": "written",
    "requires_grad=True on inference tensor": "flagged",
}


def _matching(table: dict[str, Any], message: str) -> Any:
    return next((value for phrase, value in table.items() if phrase in message), None)


def note_refusal(recorder: Recorder, error: BaseException, label: str, states: list[TensorState]) -> None:
    """After an operator has raised. `states` are those of its tensors."""
    message, at = str(error), recorder.stack.now()
    tracked = [state for state in states if state.node.requires_grad]
    event: Event | None = None
    if (fault := _matching(_WRITES, message)) and states:
        written, leaf = states[0], states[0].storage.leaf
        node = leaf.node if leaf and fault is WriteFault.VIEW_OF_LEAF else written.node
        event = RefusedWrite(at, fault, label, written.record, node, tuple(s.node for s in states[1:]))
    elif (how := _matching(_EXPORTS, message)) and tracked:
        event = RequiresDetach(at, how, tracked[0].node)
    elif how := _matching(_INFERENCE, message):
        made = next((state for state in states if state.version < 0), None)
        event = InferenceUse(at, how, made.record) if made else None
    elif "view was created inside a custom Function" in message and states:
        view, sources = states[0], tuple(state.node for state in states[1:])
        if view.node.label == BACKWARD_HOOK:
            event = RefusedWrite(at, WriteFault.HOOKED, label, view.record, view.node, sources)
        else:
            cause = (
                view.node.at.span,
                "this custom Function returns a view, which may not be changed in place",
            )
            event = Crash(at, "", (cause,))
    if event is not None:
        recorder.log.add_on_error(error, event)


def _function_causes(recorder: Recorder, message: str) -> Iterator[tuple[Span, str]]:
    for function in recorder.functions.samples:
        if f"unction {function.__name__}Backward" in message or f"'{function.__name__}Backward'" in message:
            methods = recorder.objects.class_of(function).methods
            yield from ((one.span, "this is the `backward`") for one in methods if one.name == "backward")


def _refuses_saved(function: Any, phrase: str) -> bool:
    """Reading what a node has saved raises the error that its backward would."""
    for name in dir(function):
        if name.startswith("_saved_") or name == "saved_tensors":
            try:
                getattr(function, name)
            except RuntimeError as error:
                if phrase in str(error):
                    return True
    return False


def _changed_operand(link: Link) -> InvalidSavedTensor | None:
    for saved, storage in reversed(link.operands):  # its own result first
        write = next((write for write in storage.writes if write.latest > link.node.at.time), None)
        if write is not None:
            return InvalidSavedTensor(link.node, write, saved)
    return None


def explain_backward(event: Backward, graph: AutogradGraph, error: BaseException) -> None:
    """Names the node that could not run, in the event of a backward that has raised."""
    message = str(error)
    latest_first = sorted(graph.links.items(), key=lambda pair: -pair[1].node.at.time)
    for function, link in latest_first:
        if _MODIFIED in message and _refuses_saved(function, _MODIFIED):
            if changed := _changed_operand(link):
                amend(event, modified=changed)
                return
        elif _FREED in message and link.freed is not None and _refuses_saved(function, _FREED):
            stamp = TimeRange(link.freed.time, link.freed.time, link.freed)
            amend(event, freed=InvalidSavedTensor(link.node, stamp))
            return


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that it was raised from, as when a framework wraps one."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _place(recorder: Recorder, error: BaseException) -> ProgramPoint:
    stack, at = recorder.stack, recorder.stack.now()
    entry = error.__traceback__
    while entry is not None:
        if stack.owner(entry.tb_frame) is USER:
            site = stack.function(entry.tb_frame.f_code).site(entry.tb_lasti, entry.tb_lineno)
            at = at._replace(span=site.span)
        entry = entry.tb_next
    return at


def note_crash(recorder: Recorder, error: BaseException) -> None:
    """For the exception that has ended the program."""
    events = [event for cause in _chain(error) for event in recorder.log.events_of(cause)]
    causes = tuple(cause for event in events if isinstance(event, Crash) for cause in event.causes)
    causes += tuple(_function_causes(recorder, str(error)))
    last_recorded = recorder.stack.time
    at = _place(recorder, error)
    message = " ".join("".join(traceback.format_exception_only(type(error), error)).split())
    read = recorder.attributes.missing_gradient
    if read is not None and isinstance(error, (AttributeError, TypeError)) and "None" in message:
        is_near = (read.at.span.path, read.at.span.line) == (at.span.path, at.span.line)
        if is_near or last_recorded - read.at.time < _SOON:
            amend(read, crash=at, guarded=False)
    for event in (*(event for event in events if not isinstance(event, Crash)), Crash(at, message, causes)):
        recorder.log.add(event)
