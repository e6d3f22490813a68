"""Containing gradsight's own crashes: a rule, a fix or an entry point that fails costs only itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

CrashHandler = Callable[[str, Exception], None]  # takes the part that crashed: "the rule `zero-grad`"


def reraise(part: str, error: Exception) -> None:
    """The default handler, so that no crash passes unless a caller has offered to report it."""
    raise error


@contextmanager
def contained(on_crash: CrashHandler, part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        on_crash(part, error)
