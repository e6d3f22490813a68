"""Writing to a terminal: safe text, colour and progress."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import time
from typing import NamedTuple, TextIO

from gradsight.workspace.errors import UsageError

# Control characters, line separators, marks that reorder text, and what UTF-8 or XML cannot hold.
_UNSAFE = "[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
_COLOURS = {
    "bold": "1",
    "dim": "2",
    "error": "1;31",
    "good": "1;32",
    "warning": "1;33",
    "frame": "1;34",
    "hint": "1;36",
}
_QUIET_SECONDS = 1.0
_BAR_WIDTH = 30


def printable(text: str) -> str:
    """One line that a terminal shows rather than obeys."""
    return re.sub(_UNSAFE, lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def note(text: str) -> None:
    """One line on standard error."""
    with contextlib.suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def emit(text: str | bytes) -> None:
    """Results, on standard output. A reader that has left is no error, and changes no exit status."""
    try:
        if isinstance(text, bytes):
            sys.stdout.buffer.write(text)
        else:
            sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # else the flush at exit fails again
        if not isinstance(error, BrokenPipeError) and os.name != "nt":
            raise UsageError(f"the output cannot be written: {error.strerror}") from error


def is_terminal(stream: TextIO) -> bool:
    """Whether it understands escape sequences; of Windows' consoles, only the newer ones do."""
    capable = os.name != "nt" or any(name in os.environ for name in ("WT_SESSION", "TERM_PROGRAM", "TERM"))
    return capable and stream.isatty() and os.environ.get("TERM") != "dumb"


class Style(NamedTuple):
    colour: bool = False

    @classmethod
    def of(cls, stream: TextIO) -> Style:
        return cls(is_terminal(stream) and not os.environ.get("NO_COLOR"))

    def __call__(self, text: str, role: str) -> str:
        return f"\x1b[{_COLOURS[role]}m{text}\x1b[0m" if self.colour and text else text


class Progress:
    """A bar on standard error, if that is a terminal and the work takes a while."""

    def __init__(self, verb: str) -> None:
        self._verb = verb
        self._due = time.monotonic() + _QUIET_SECONDS if is_terminal(sys.stderr) else float("inf")
        self._shown = False

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + 0.1
            self._shown = True
            bar = "=" * (_BAR_WIDTH * done // max(total, 1))
            print(f"\r{self._verb} [{bar:{_BAR_WIDTH}}] {done}/{total}", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
