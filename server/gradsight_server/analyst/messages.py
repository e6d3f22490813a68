"""What passes between the server and its analyst: pickles, over pipes that only those two hold."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from enum import Enum
from typing import IO, NamedTuple


class Kind(Enum):
    ASK = "ask"
    ASK_URGENTLY = "ask urgently"  # to be answered in the middle of other work
    WITHDRAW = "withdraw"
    STARTED = "started"
    DROPPED = "dropped"  # it was withdrawn, and the work on it has stopped
    ANSWER = "answer"
    FAILURE = "failure"


class Message(NamedTuple):
    kind: Kind
    number: int  # of the question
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
