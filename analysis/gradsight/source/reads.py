"""Records which parts of the source a piece of work reads, so that its result can outlast other edits.

The source itself reports each read, so no reader has to: the store when it hands out a tree, a function's
body when it is looked into, and a file when its text is asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, Final, NamedTuple, TypeVar

from gradsight.source.spans import Span

T = TypeVar("T")

OUTLINE: Final = "outline"  # all of a tree but the bodies of its functions
BODY: Final = "body"
TEXT: Final = "text"  # with its comments and layout


class Read(NamedTuple):
    path: str
    part: str  # one of the above, or the name of a trait
    definition: int = 0  # its number in the outline; 0 is the file itself


Reads = set[Read | Span]  # a span stands for the text in it
current_reads: Final[ContextVar[Reads | None]] = ContextVar("reads", default=None)


def note(read: Read | Span) -> None:
    if (reads := current_reads.get()) is not None:
        reads.add(read)


def recorded(work: Callable[..., T], *arguments: object) -> tuple[T, Reads]:
    """The result, and what was read for it. An outer recording learns of these reads only if it raises."""
    reads: Reads = set()
    outer, token = current_reads.get(), current_reads.set(reads)
    try:
        return work(*arguments), reads
    except BaseException:
        if outer is not None:
            outer |= reads
        raise
    finally:
        current_reads.reset(token)


def _noting(method: Callable[..., Any]) -> Any:
    def noting(body: Body, *arguments: object) -> object:
        if (reads := current_reads.get()) is not None:
            reads.add(body.read)
        return method(body, *arguments)

    return noting


class Body(list[Any]):
    """The statements of a function. Every way from the outline to one of them leads through here."""

    __slots__ = ("read",)

    def __init__(self, statements: Iterable[Any], read: Read) -> None:
        super().__init__(statements)
        self.read = read

    def __bool__(self) -> bool:
        return True

    __iter__, __reversed__ = _noting(list.__iter__), _noting(list.__reversed__)
    __getitem__, __len__ = _noting(list.__getitem__), _noting(list.__len__)
    __contains__, index, copy = _noting(list.__contains__), _noting(list.index), _noting(list.copy)
    __add__ = _noting(list.__add__)
    __radd__ = _noting(lambda body, other: NotImplemented)  # the other list then adds it, in place for `+=`
