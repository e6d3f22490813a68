"""The probe's answer about a fix or a finding."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from gradsight.probe.inputs import Inputs
from gradsight.source.spans import Edit


class Status(str, Enum):
    VERIFIED = "verified"
    REJECTED = "rejected"  # a run or the static check spoke against it
    UNVERIFIED = "unverified"  # nothing could be shown either way


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Status
    summary: str  # one line, with the evidence or the reason
    substitutions: tuple[str, ...] = ()  # how the run differed from a real one
    edits: tuple[Edit, ...] = ()
    inputs: Inputs = frozenset()  # it holds only while these are unchanged
    effects: tuple[str, ...] = ()  # what the edited program does to each part of the model

    @property
    def verified(self) -> bool:
        return self.status is Status.VERIFIED
