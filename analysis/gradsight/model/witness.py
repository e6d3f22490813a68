"""What real torch can show about a finding: it fails before a good fix and holds after it."""

from __future__ import annotations

from dataclasses import dataclass

from gradsight.source.spans import Span


@dataclass(frozen=True, slots=True)
class NoError:
    """The statement at `span` runs without raising."""

    span: Span
    fragment: str  # of the message that it raises before the fix


Witness = NoError
