"""Where and when something happens in a run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from gradsight.source.spans import Span
from gradsight.trace.tri import Tri

if TYPE_CHECKING:
    from gradsight.trace.graph import Object


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """One call of user code."""

    name: str  # "Net.forward"; empty at a file's top level
    call: Span | None  # None where the run starts
    parent: Frame | None
    definition: Span | None  # the header
    decorators: tuple[Span, ...]
    receiver: Object | None  # `self`, in a method
    started: int
    framework: str = ""  # "Lightning", where its loop runs rather than the user's code
    is_installed: bool = False  # it stands for a call into an installed package, with all that this calls

    def chain(self) -> Iterator[Frame]:
        """Itself, then its callers."""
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
    span: Span | None = None  # what switched gradients off
    since: int = 0
    label: str = ""  # "no_grad"
    assumed: bool = False  # no caller is known, and one might have switched gradients off

    @property
    def records(self) -> Tri:
        return records(self.enabled, self.inference)


def records(enabled: Tri, inference: Tri) -> Tri:
    """Whether operations are recorded in the graph."""
    if enabled is False or inference:
        return False
    return None if inference is None else enabled


@dataclass(frozen=True, eq=False, repr=False)
class PathCondition:
    """A test that the analysis could not decide, inside those of `parent`. A real run has none."""

    span: Span
    frame: Frame
    time: int
    parent: PathCondition | None
    branches: tuple[Span, ...]  # of an `if`: the test with its body, and then any `else`
    tests_training: bool  # it reads a module's `training`


@dataclass(frozen=True, eq=False, repr=False)
class LoopPass:
    span: Span
    frame: Frame
    loop_started: int
    started: int
    number: int  # from 0
    parent: LoopPass | None


class ProgramPoint(NamedTuple):
    span: Span
    frame: Frame
    time: int  # orders all that happens in a run
    mode: Mode
    condition: PathCondition | None
    loop: LoopPass | None
    catching: bool  # an enclosing handler expects an error here

    @property
    def by_framework(self) -> bool:
        """A framework's loop does this. `span` is then the user's nearest code, which is not to blame."""
        return bool(self.frame.framework)

    def span_in(self, frame: Frame) -> Span:
        """The call in an enclosing frame that leads here, or else the place itself."""
        return next((one.call for one in self.frame.chain() if one.parent is frame and one.call), self.span)

    def conditions_since(self, time: int) -> Iterator[PathCondition]:
        condition = self.condition
        while condition is not None and condition.time > time:
            yield condition
            condition = condition.parent

    def passes(self) -> Iterator[LoopPass]:
        """Of the enclosing loops, innermost first."""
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
