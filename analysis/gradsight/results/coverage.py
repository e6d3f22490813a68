"""How much of a program's training the analysis could follow, and where it lost track of the calls."""

from __future__ import annotations

from typing import Final, NamedTuple

from gradsight.results.findings import Finding, Label
from gradsight.source.spans import Span

STEP_VARIANT: Final = "training step"


def is_step_hint(finding: Finding) -> bool:
    """Whether it is the hint on a training step that could not be followed."""
    return finding.rule == "not-followed" and finding.variant == STEP_VARIANT


def run_advice(arguments: str = "SCRIPT") -> str:
    return f"watch a few real steps with `gradsight run {arguments}`"


class Callee(NamedTuple):
    """A function that was analysed by itself, because no call of it was found."""

    definitions: tuple[Span, ...]  # its header, and that of its object's class
    method: str  # its name, if it is a method


class PossibleCaller(NamedTuple):
    """Code that is not followed, and that may call a function of the workspace."""

    why: Label
    definition: Span | None = None  # of the function or class that it was handed
    method: str = ""  # or else the method that is called on an object of unknown class


class StepCount(NamedTuple):
    total: int = 0
    unfollowed: int = 0
