"""Where and when something happens in an abstract run."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gradsight.source.file import Located, SourceFile
from gradsight.source.spans import Span
from gradsight.trace.points import records
from gradsight.trace.tri import Tri


class Site(NamedTuple):
    """A place in the syntax tree; cheaper to make than a span."""

    file: SourceFile
    node: Located

    @property
    def span(self) -> Span:
        """Of a compound statement, only its header."""
        node = self.node
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return self.file.header(node)
        if isinstance(node, ast.For | ast.AsyncFor):
            return self.file.span(node.iter)
        if isinstance(node, ast.If | ast.While):
            return self.file.span(node.test)
        if isinstance(node, ast.With | ast.AsyncWith):
            return self.file.span(node.items[0].context_expr)
        return self.file.span(node)

    @property
    def text(self) -> str:
        return self.file.text(self.node)

    def at(self, node: Located) -> Site:
        return Site(self.file, node)


@dataclass(slots=True, eq=False)
class Frame:
    """One activation of user code."""

    name: str  # "Net.forward"; empty at a file's top level
    call: Site | None = None  # None where the analysis starts
    parent: Frame | None = None
    definition: Site | None = None
    receiver: object = None  # `self`, in a method
    started: int = 0
    framework: str = ""  # "Lightning", where its loop runs rather than the user's code
    is_installed: bool = False  # it stands for a call into an installed package, with all that this calls

    def chain(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.parent

    @property
    def method(self) -> str:
        return self.name.rpartition(".")[2]


class Mode(NamedTuple):
    """The thread's autograd state."""

    enabled: Tri = True
    inference: Tri = False
    autocast: Tri = False
    site: Site | None = None  # what switched gradients off
    since: int = 0
    label: str = ""  # "no_grad"
    assumed: bool = False  # no caller is in sight, and one might have switched gradients off

    @property
    def records(self) -> Tri:
        return records(self.enabled, self.inference)


class PathCondition(NamedTuple):
    """A branch that the analysis could not decide."""

    site: Site
    frame: Frame
    time: int
    parent: PathCondition | None


class LoopPass(NamedTuple):
    site: Site
    frame: Frame
    loop_started: int
    started: int
    number: int  # from 0
    parent: LoopPass | None


class ProgramPoint(NamedTuple):
    site: Site
    frame: Frame
    time: int
    mode: Mode
    path_condition: PathCondition | None
    loop: LoopPass | None
    catching: bool  # an enclosing handler expects an error here

    def conditions_since(self, time: int) -> Iterator[PathCondition]:
        path_condition = self.path_condition
        while path_condition is not None and path_condition.time > time:
            yield path_condition
            path_condition = path_condition.parent

    def passes(self) -> Iterator[LoopPass]:
        current = self.loop
        while current is not None:
            yield current
            current = current.parent


class TimeRange(NamedTuple):
    """When something last happened. Paths may differ, so it is a range; 0 is "never"."""

    earliest: int
    latest: int
    at: ProgramPoint
    label: str = ""

    @staticmethod
    def of(at: ProgramPoint, label: str = "", certain: bool = True) -> TimeRange:
        return TimeRange(at.time if certain else 0, at.time, at, label)


def happened_after(stamp: TimeRange | None, time: int) -> Tri:
    if stamp is None or stamp.latest <= time:
        return False
    return True if stamp.earliest > time else None
