"""What real torch can show about a finding: it fails before a good fix and holds after it."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from gradsight.source.spans import Span


class NoError(NamedTuple):
    """The statement at `span` runs without raising."""

    span: Span
    fragment: str = ""  # of the message that it raises before the fix; empty for any
    keeps_gradients: bool = True  # the gradients that came before the error must stay as they were
    is_deferred: bool = False  # a framework raises it once the statement has run, as in its backward


class Quality(str, Enum):
    """Of a value. A module or a container stands for the tensors in it."""

    PRESENT = "present"  # never None: for a `.grad` read
    TRACKED = "tracked"  # has a graph whenever grad mode is on, and a backward goes through it
    UNTRACKED = "untracked"  # never has a graph
    REACHED = "reached"  # a backward gives this very tensor a gradient
    REGISTERED = "registered"  # for `owner.name`: it ends up in `owner.parameters()`
    TRAINED = "trained"  # gets a gradient that is not zero, and moves if anything is stepped
    FROZEN = "frozen"  # does not require grad at the next backward
    NOT_EMPTY = "not empty"  # an iterable that yields something each time
    LASTING = "lasting"  # a layer that an enclosing module owns, rather than a new one for each call


class ValueIs(NamedTuple):
    """The expression at `span`, or the target just after its assignment, has the quality."""

    span: Span
    quality: Quality


class Fault(str, Enum):
    """Of a training loop."""

    REUSED = "reused"  # an update applies a gradient that an earlier one has applied
    DISCARDED = "discarded"  # what a backward computed is cleared before any update applies it
    UNCLIPPED = "unclipped"  # a clip has no effect on the update, or acts on scaled gradients
    SCALED = "scaled"  # a step applies gradients that a `GradScaler` has not unscaled
    OUTDATED = "outdated"  # a loss uses a value that was computed from a parameter before its last update
    NOT_FINITE = "not finite"  # a gradient holds NaN or infinity
    IDLE = "idle"  # a parameter gets no gradient, or gets one and never moves


class FreeOf(NamedTuple):
    """Training runs without the fault, for the parameters that had it."""

    fault: Fault


Witness = NoError | ValueIs | FreeOf
