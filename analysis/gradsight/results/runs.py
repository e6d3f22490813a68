"""What a recorded run says about the parameters and about the program itself, as plain data."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from gradsight.source.spans import Span


class ParameterState(str, Enum):
    TRAINS = "trains"
    FROZEN = "frozen"
    NO_GRADIENT = "no gradient"
    ALWAYS_ZERO = "always zero"
    NOT_FINITE = "not finite"
    NO_OPTIMIZER = "in no optimizer"
    NOT_STEPPED = "not stepped"
    UPDATE_LOST = "update too small"
    UNKNOWN = "unknown"  # never after a run


class ParameterRow(NamedTuple):
    name: str  # "model.encoder.0.weight"
    size: int  # its number of elements; like the dtype and the norm, only a run gives it
    dtype: str
    state: ParameterState
    span: Span | None  # the line to look at
    reason: str
    created: Span
    gradient_norm: float | None  # of the last gradient


class ParameterGroup(NamedTuple):
    """Parameters that are alike in all but their names."""

    pattern: str  # "model.layers.{0-11}.attention.*"
    tensors: int
    state: ParameterState
    span: Span | None
    reason: str


class Program(NamedTuple):
    """A script that trains, with its parameters as the source shows them."""

    path: str
    has_relative_imports: bool  # so it runs only with `-m`
    parameters: tuple[ParameterRow, ...]


class Conditions(NamedTuple):
    """How a recorded program was run, and how it ended."""

    description: str  # "cpu, torch 2.13"
    files: tuple[str, ...]  # the user's, that ran
    is_capped: bool = False  # a loop was cut short
    ending: str = ""  # completes "the program ..." if it ended badly
    details: tuple[str, ...] = ()  # the lines that show that ending
    substitutions: tuple[str, ...] = ()  # how it differed from a real run
    args: tuple[str, ...] = ()
    cwd: str | None = None  # None for the script's folder
