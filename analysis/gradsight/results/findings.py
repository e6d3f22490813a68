"""A finding is plain data; the terminal, JSON and LSP are only renderers of it."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from gradsight.results.witness import Witness
from gradsight.source.spans import Edit, Span


class Severity(str, Enum):
    ERROR = "error"
    WARNING = "warning"
    HINT = "hint"


class Evidence(str, Enum):
    INFERRED = "inferred"  # from the source
    OBSERVED = "observed"  # in a real run
    BOTH = "both"


class Label(NamedTuple):
    span: Span
    message: str


class Fix(NamedTuple):
    title: str
    edits: tuple[Edit, ...]
    needs_intent: bool = False  # only the user can choose it (sum or mean), so `fix` just lists it


class Entry(NamedTuple):
    """Where the analysis started on its way to a finding; the probe starts there too."""

    path: str
    definition: str = ""  # "train" or "Net.forward" when nothing calls it; empty for the top level
    programs: tuple[str, ...] = ()  # scripts that may get there all the same, which the probe tries first


class Finding(NamedTuple):
    rule: str
    severity: Severity
    message: str
    primary: Label  # its message may be empty
    help: str = ""
    related: tuple[Label, ...] = ()  # the root cause first
    notes: tuple[str, ...] = ()
    fixes: tuple[Fix, ...] = ()  # best first
    witness: Witness | None = None
    entry: Entry | None = None
    calls: tuple[Span, ...] = ()  # the line in each other file that leads to it, innermost first
    root: Span | None = None  # findings with the same root are one mistake, which is reported once
    time: int = 0  # of such findings, the one that a run meets first speaks for all
    variant: str = ""  # which form of the rule fired; not for users
    phrase: str = ""  # part of the message that torch will raise
    device: str | None = None  # "cuda" when the fault shows only there
    doubt: str = ""  # why the program singles out none of the fixes, which are then all the user's choice
    evidence: Evidence = Evidence.INFERRED
