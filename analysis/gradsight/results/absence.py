"""What never happens to a parameter, in a form that two runs of one program can compare."""

from __future__ import annotations

from typing import Literal, NamedTuple

from gradsight.source.spans import Span

Effect = Literal["reached", "updated"]


class Absence(NamedTuple):
    effect: Effect
    # Where the parameter and the modules around it are made. With none, it says that the effect can be seen.
    places: tuple[Span, ...] = ()
