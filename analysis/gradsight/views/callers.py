"""Links a function that no known code calls to the code that is not followed and may call it."""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.coverage import Callee, PossibleCaller
from gradsight.results.findings import Label
from gradsight.rules.evidence import entry_frame
from gradsight.rules.syntax import Code
from gradsight.rules.unknown_sources import handed_message, is_argument, source_message
from gradsight.trace.events import Handed
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace


def callee_of(at: ProgramPoint) -> Callee:
    """The function in which the run that leads to this point began."""
    frame = entry_frame(at.frame)
    cls = frame.receiver.cls.span if frame.receiver else None
    return Callee(tuple(filter(None, (frame.definition, cls))), frame.method if cls else "")


def possible_callers(trace: Trace, code: Code) -> Iterator[PossibleCaller]:
    """The surer kind comes first."""
    handed = {span: event.at.span for event in trace.of(Handed) for span in event.definitions}
    for definition, call in handed.items():
        if name := getattr(code.definition(definition).node, "name", None):
            yield PossibleCaller(Label(call, handed_message(code, call, f"`{name}`")), definition)
    for method, source in trace.unknown_calls.items():
        if not is_argument(code, source):
            why = f"{source_message(code, source)}, so it is not known whose `{method}` is called"
            yield PossibleCaller(Label(source, why), method=method)
