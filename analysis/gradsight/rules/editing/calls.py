"""Finds the statements for what happens in different calls, and the names that objects have there."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.rules.editing import variables
from gradsight.rules.editing.nodes import FUNCTIONS, SyntaxNode
from gradsight.rules.syntax import Code
from gradsight.trace.events import Store
from gradsight.trace.graph import Object
from gradsight.trace.points import Frame, ProgramPoint
from gradsight.trace.trace import Trace


def own_frames(at: ProgramPoint) -> Iterator[Frame]:
    """The calls of the user's code that lead to the point, innermost first."""
    return (frame for frame in at.frame.chain() if not frame.framework and not frame.is_installed)


def shared_frame(first: ProgramPoint, second: ProgramPoint) -> Frame | None:
    """The innermost call that runs both."""
    frames = set(second.frame.chain())
    return next((frame for frame in first.frame.chain() if frame in frames), None)


def side_by_side(
    code: Code, first: ProgramPoint, second: ProgramPoint
) -> tuple[SyntaxNode, SyntaxNode] | None:
    """The two statements of one block that lead to these points, if the first is written before the other."""
    shared = shared_frame(first, second)
    if shared is None or shared.framework:
        return None
    early, late = code.at(first.span_in(shared)), code.at(second.span_in(shared))
    pairs = ((outer.statement, late.beside(outer)) for outer in early.outwards() if outer.parent)
    return next(((one, other) for one, other in pairs if other and one.precedes(other)), None)


def _self(place: SyntaxNode) -> str | None:
    arguments = place.scope.part("args").parts("args") if place.scope.is_a(FUNCTIONS) else []
    return str(arguments[0].node.arg) if arguments else None


def _is_visible(name: str, place: SyntaxNode) -> bool:
    top = SyntaxNode.top(place.source)
    return name in variables.local_names(place) or name in variables.texts(variables.assigned(top))


def spelling_of(trace: Trace, part: Object, frame: Frame, place: SyntaxNode) -> str | None:
    """How the code at that place of the call writes a module or an optimizer, such as `self.loss.head`."""
    own, name = _self(place), part.name or ""
    if part is frame.receiver:
        return own
    for store in trace.of(Store):
        if store.value is part and store.owner is frame.receiver and own and store.name.isidentifier():
            return f"{own}.{store.name}"
    if part.holder is not None:
        outer = spelling_of(trace, part.holder, frame, place) if name.isidentifier() else None
        return outer and f"{outer}.{name}"
    if frame.receiver and any(one.receiver is frame.receiver for one in part.at.frame.chain()):
        if name.startswith(f"{own}."):
            return name
    return name if name.isidentifier() and _is_visible(name, place) else None


def is_optional(place: SyntaxNode) -> bool:
    """Whether a test inside its function or its loop decides if it runs."""
    for outer in place.outwards():
        if outer == place.scope or outer in place.loops[-1:]:
            return False
        if outer.is_a((ast.If, ast.IfExp, ast.Match)):
            return True
    return False
