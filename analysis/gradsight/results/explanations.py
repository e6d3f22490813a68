"""What is known about the value at a place in the source, as `explain` and hovers show it."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, IntEnum
from typing import Final, Literal, NamedTuple

from gradsight.results.coverage import Callee
from gradsight.results.findings import Label
from gradsight.source.spans import Span
from gradsight.trace.tri import Tri, agreed

Answer = bool | Literal["varies"] | None


def combined_answer(answers: Iterable[Answer]) -> Answer:
    seen = set(answers)
    if "varies" in seen or {True, False} <= seen:
        return "varies"
    return agreed(seen)


NO_CALLER: Final = "no caller is known, so gradients are taken to be on and modules to be as constructed"
LOST_CALLER: Final = "its caller is not followed, so gradients are taken to be on and modules as constructed"


class GradPresence(str, Enum):
    NONE = "none"
    SET = "set"
    UNKNOWN = "unknown"


class Change(str, Enum):
    """How an assignment alters the gradient state of what it was computed from."""

    LEAF = "leaf"
    NON_LEAF = "non-leaf"
    GRAPH_CUT = "graph cut"
    NO_GRAD = "no_grad"


class CallContext(NamedTuple):
    """One of the ways in which a line runs, listed when they disagree."""

    description: str  # "called from `evaluate`, under `no_grad`"
    span: Span | None  # the call that sets it apart
    requires_grad: Tri
    is_leaf: Tri


class TensorFacts(NamedTuple):
    requires_grad: Answer
    is_leaf: Answer
    grad_fn: str | None = None  # a name only when it is certain
    grad: GradPresence = GradPresence.UNKNOWN  # `.grad` at this place
    keeps_grad: Tri = None  # a backward that reaches it fills `.grad`: a grad leaf, or `retain_grad`
    reached: Tri = None  # some backward in the program reaches it
    is_parameter: Tri = None
    dtype: str | None = None  # "float32"
    shape: tuple[int | None, ...] | None = None
    device: str | None = None
    why: tuple[Label, ...] = ()  # from this value back to its origin; says why when a fact is unknown
    contexts: tuple[CallContext, ...] = ()
    assumes: tuple[str, ...] = ()
    change: Change | None = None


class NamedParameter(NamedTuple):
    name: str  # "encoder.0.weight"
    span: Span  # where it is created


class ModuleFacts(NamedTuple):
    class_name: str
    trainable: tuple[NamedParameter, ...] = ()
    frozen: tuple[NamedParameter, ...] = ()
    undecided: tuple[NamedParameter, ...] = ()
    unregistered: tuple[NamedParameter, ...] = ()
    complete: bool = True  # False when it may have parameters that are not listed


class OptimizerFacts(NamedTuple):
    class_name: str
    holds: tuple[NamedParameter, ...] = ()
    complete: bool = True


class Explanation(NamedTuple):
    text: str  # the source of the target or expression
    span: Span
    is_target: bool  # an assignment target, as it is just after the statement
    facts: TensorFacts | ModuleFacts | OptimizerFacts


class EntryKind(IntEnum):
    """How the analysis reached a place. Where there are several ways, only the lowest counts."""

    PROGRAM = 0
    OTHER_OPTIONS = 1  # only with command-line options other than the defaults
    NO_CALLER = 2


class EntryExplanation(NamedTuple):
    """A place as one entry point saw it. Those of all entry points merge into one explanation."""

    explanation: Explanation
    entry: EntryKind
    shown: bool = True  # False when the value is not known to be a tensor; it then only weakens other facts
    callee: Callee | None = None  # the entry point, where a fact is unknown for want of its caller


class BackwardReach(NamedTuple):
    """Which of the program's trainable parameters a `backward()` call gives a gradient."""

    span: Span
    reached: tuple[NamedParameter, ...]
    missed: tuple[NamedParameter, ...]
    undecided: tuple[NamedParameter, ...]
    complete: bool = True
