"""How a rule declares itself and states what it found."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from gradsight.results.absence import Absence
from gradsight.results.findings import Fix, Severity
from gradsight.results.witness import Witness
from gradsight.rules.editing.expressions import Edits, joined
from gradsight.rules.syntax import Code
from gradsight.source.spans import Span
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace

Cause = tuple[Span, str]
Fixes = Iterator[Fix | None]  # best first; None stands for an edit that cannot be made


class Family(str, Enum):
    READING = "reading-gradients"
    NEVER_TRAINED = "untrained-parameters"
    CUT = "cut-graphs"
    MODES = "flags-and-modes"
    LIFETIME = "graph-lifetime"
    IN_PLACE = "in-place-writes"
    LOOP = "training-loop"
    OTHER = "other"
    HINTS = "hints"


class Violation(NamedTuple):
    """One place where a program breaks a rule, with the ways to mend it."""

    at: ProgramPoint
    message: str
    help: str
    causes: Sequence[Cause] = ()  # the root cause first
    label: str = ""
    raises: str = ""  # part of the error's message; with it the finding is an error
    variant: str = ""
    span: Span | None = None  # where to show it, if not at `at`
    is_hint: bool = False
    on_cuda: bool = False
    claims_absence: bool = False  # it says that something never happens, so it needs every path
    absence: frozenset[Absence] = (
        frozenset()
    )  # that claim alone, which a run that sees every path can confirm
    doubt: str = ""  # why the program singles out no fix
    fixes: Iterable[Fix | None] = ()  # from a generator, so that only the findings shown pay for them
    witness: Witness | None = None  # what a run must show after a fix; by default, that the error is gone


def fix(title: str, *parts: Edits, intent: bool = False) -> Fix | None:
    """None unless every part could be made. With `intent`, only the author can choose the fix."""
    edits = joined(*parts)
    return Fix(title, tuple(dict.fromkeys(edits)), intent) if edits else None


Check = Callable[[Trace, Code], Iterator[Violation]]


class Checker(NamedTuple):
    family: Family
    severity: Severity  # the highest that it reports
    check: Check
    once_per_cause: bool  # else once per place
    needs_run: bool = False  # only a recorded trace has what it reads


def rule(
    family: Family, severity: Severity, once_per_cause: bool = True, needs_run: bool = False
) -> Callable[[Check], Checker]:
    return lambda check: Checker(family, severity, check, once_per_cause, needs_run)
