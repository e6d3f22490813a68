"""The messages between a worker and its client: pickles, over pipes that only those two hold."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import IO, NamedTuple

from gradsight.project.settings import Options
from gradsight.source.store import Unsaved


class WorkspaceState(NamedTuple):
    """What a worker builds a request's `Workspace` from. Within a revision, it reads each file once."""

    revision: int
    unsaved: Mapping[str, Unsaved]
    options: Options
    appeared: frozenset[str] = frozenset()  # where programs may be new since an earlier revision


class Kind(Enum):
    REQUEST = "request"
    URGENT_REQUEST = "urgent request"  # interrupts an ordinary one, which then goes on
    CANCEL = "cancel"
    STARTED = "started"
    CANCELLED = "cancelled"
    EARLY = "early"  # a first answer, which the result will replace
    RESULT = "result"
    FAILURE = "failure"


class Message(NamedTuple):
    kind: Kind
    number: int  # of the request
    body: bytes = b""  # a pickle of its own, since reading it may import much


def send(stream: IO[bytes], message: Message) -> None:
    pickle.dump(message, stream)
    stream.flush()


def received(stream: IO[bytes]) -> Iterator[Message]:
    """Ends when the other process does, even in the middle of a message."""
    while True:
        try:
            yield pickle.load(stream)
        except (EOFError, OSError, pickle.UnpicklingError):
            return
