"""The server's end: starts the analyst, passes questions on, and starts another if it dies."""

from __future__ import annotations

import itertools
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from gradsight_server.analyst.messages import Kind, Message, received, send

if TYPE_CHECKING:
    from gradsight_server.analyst.questions import Question, View

T = TypeVar("T")

# The path is replaced before anything is imported, so no module comes from the working directory.
_START = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[1:]; "
    "from gradsight_server.analyst.serving import serve; serve()"
)


class AnalystFailed(Exception):
    """The log has the details."""


def settle(answer: Future[Any], outcome: object) -> None:
    """Unless it has been settled or cancelled meanwhile."""
    with suppress(InvalidStateError):
        if isinstance(outcome, AnalystFailed):
            answer.set_exception(outcome)
        else:
            answer.set_result(outcome)


class _Process:
    def __init__(self) -> None:
        flags = ["-I"] * sys.flags.isolated + ["-B"] * sys.dont_write_bytecode
        flags += ["-P"] * (sys.version_info >= (3, 11))  # from 3.13, `-c` itself imports `linecache`
        command = [sys.executable, *flags, "-c", _START, *sys.path]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._writer = ThreadPoolExecutor(1, "questions")  # a pipe holds little, and the analyst may be busy
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self.end: AnalystFailed | None = None
        threading.Thread(target=self._read, name="answers", daemon=True).start()

    def ask(self, kind: Kind, body: bytes) -> Future[Any]:
        def withdraw(_: Future[Any]) -> None:
            if self._waiting.pop(number, None):
                self._send(Message(Kind.WITHDRAW, number))

        number = next(self._numbers)
        answer = self._waiting[number] = Future()
        self._send(Message(kind, number, body))
        answer.add_done_callback(withdraw)
        if self.end:  # it died just now, perhaps after the reader had failed all that it knew of
            settle(answer, self.end)
        return answer

    def kill(self) -> None:
        self._child.kill()

    def _send(self, message: Message) -> None:
        """A broken pipe needs no handling here: the reader sees the end too."""
        assert self._child.stdin is not None
        self._writer.submit(send, self._child.stdin, message)

    def _read(self) -> None:
        assert self._child.stdout is not None
        try:
            for kind, number, body in received(self._child.stdout):
                outcome = pickle.loads(body)
                if answer := self._waiting.pop(number, None):
                    settle(answer, outcome if kind is Kind.ANSWER else AnalystFailed(outcome))
        finally:
            self.kill()
            self.end = AnalystFailed(f"its analysis process ended with status {self._child.wait()}")
            for answer in self._waiting.copy().values():
                settle(answer, self.end)


class Analyst:
    """Safe to use from several threads. Its process ends when this one does."""

    def __init__(self) -> None:
        self._process = _Process()
        self._restarting = threading.Lock()

    def ask(self, view: View, question: Question[T], *, urgent: bool = False) -> Future[T]:
        """Cancelling or settling the future stops the work. It, or this call, may raise `AnalystFailed`."""
        with self._restarting:
            if self._process.end:
                try:
                    self._process = _Process()
                except OSError as error:
                    raise AnalystFailed(f"its analysis process cannot be started again: {error}") from error
        return self._process.ask(Kind.ASK_URGENTLY if urgent else Kind.ASK, pickle.dumps((view, question)))

    def close(self) -> None:
        self._process.kill()
