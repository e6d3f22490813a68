"""The server's end: starts the analyst, passes questions on, and starts another if it dies or is stuck."""

from __future__ import annotations

import itertools
import logging
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from gradsight_server.analyst.messages import Kind, Message, received, send

if TYPE_CHECKING:
    from gradsight_server.analyst.questions import Question, View

logger = logging.getLogger(__name__)

T = TypeVar("T")

_STOP_SECONDS = 3.0  # for withdrawn work; a slow answer from jedi, which cannot be interrupted, takes less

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


class _Request(NamedTuple):
    message: Message
    answer: Future[Any]


class _Process:
    def __init__(
        self, on_message: Callable[[_Process, Message], None], on_end: Callable[[_Process, int], None]
    ) -> None:
        flags = ["-I"] * sys.flags.isolated + ["-B"] * sys.dont_write_bytecode
        flags += ["-P"] * (sys.version_info >= (3, 11))  # from 3.13, `-c` itself imports `linecache`
        command = [sys.executable, *flags, "-c", _START, *sys.path]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._writer = ThreadPoolExecutor(1, "questions")  # a pipe holds little, and the analyst may be busy
        self.running: set[int] = set()  # the questions that it has started and not finished
        threading.Thread(target=self._read, args=(on_message, on_end), name="answers", daemon=True).start()

    def kill(self) -> None:
        self._child.kill()

    def send(self, message: Message) -> None:
        """A broken pipe needs no handling here: the reader sees the end too."""
        assert self._child.stdin is not None
        self._writer.submit(send, self._child.stdin, message)

    def _read(
        self, on_message: Callable[[_Process, Message], None], on_end: Callable[[_Process, int], None]
    ) -> None:
        assert self._child.stdout is not None
        try:
            for message in received(self._child.stdout):
                on_message(self, message)
        finally:
            self.kill()
            on_end(self, self._child.wait())


class Analyst:
    """Safe to use from several threads. Its process ends when this one does."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._waiting: dict[int, _Request] = {}
        self._process: _Process | None = None
        with self._lock:
            self._started()

    def ask(self, view: View, question: Question[T], *, urgent: bool = False) -> Future[T]:
        """Cancelling or settling the future stops the work. It, or this call, may raise `AnalystFailed`."""
        kind = Kind.ASK_URGENTLY if urgent else Kind.ASK
        message = Message(kind, next(self._numbers), pickle.dumps((view, question)))
        answer: Future[T] = Future()
        with self._lock:
            process = self._started()
            self._waiting[message.number] = _Request(message, answer)
            process.send(message)
        answer.add_done_callback(lambda _: self._withdraw(message.number))
        return answer

    def close(self) -> None:
        with self._lock:
            if self._process:
                self._process.kill()

    def _started(self) -> _Process:
        if self._process is None:
            try:
                self._process = _Process(self._receive, self._ended)
            except OSError as error:
                raise AnalystFailed(f"its analysis process cannot be started: {error}") from error
        return self._process

    def _withdraw(self, number: int) -> None:
        with self._lock:
            if self._waiting.pop(number, None) and self._process:
                self._process.send(Message(Kind.WITHDRAW, number))
                if number in self._process.running:
                    self._expect_stop(self._process, number)

    def _receive(self, process: _Process, message: Message) -> None:
        kind, number, body = message
        outcome = pickle.loads(body) if body else None
        with self._lock:
            if kind is Kind.STARTED:
                process.running.add(number)
                if number not in self._waiting:  # the withdrawal is on its way
                    self._expect_stop(process, number)
                return
            process.running.discard(number)
            request = self._waiting.pop(number, None)
        if request:
            settle(request.answer, outcome if kind is Kind.ANSWER else AnalystFailed(outcome))

    def _expect_stop(self, process: _Process, number: int) -> None:
        timer = threading.Timer(_STOP_SECONDS, self._replace_if_stuck, (process, number))
        timer.daemon = True
        timer.start()

    def _replace_if_stuck(self, process: _Process, number: int) -> None:
        """Work inside one long call of C code never looks for its withdrawal, so only a kill ends it."""
        with self._lock:
            if process is not self._process or number not in process.running:
                return
            logger.warning("An analysis did not stop when it was withdrawn, so its process is replaced")
            self._process = None
            process.kill()
            try:
                for request in self._waiting.values():
                    self._started().send(request.message)
            except AnalystFailed as error:
                self._fail_all(error)

    def _ended(self, process: _Process, status: int) -> None:
        with self._lock:
            if process is self._process:
                self._process = None
                self._fail_all(AnalystFailed(f"its analysis process ended with status {status}"))

    def _fail_all(self, error: AnalystFailed) -> None:
        requests, self._waiting = self._waiting, {}
        for request in requests.values():
            settle(request.answer, error)
