"""Starts a worker process, sends it requests, and replaces it if it dies or is stuck."""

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

from gradsight.workspace.worker.messages import Kind, Message, WorkspaceState, received, send

if TYPE_CHECKING:
    from gradsight.workspace.snapshot import Workspace

logger = logging.getLogger(__name__)

T = TypeVar("T")
Request = Callable[["Workspace"], T]  # is pickled, so a module's function or a `partial` of one

_STOP_SECONDS = 3.0  # to obey a cancellation; longer than a slow call of jedi, which cannot be interrupted

# The path is replaced before anything is imported, so no module comes from the working directory.
# Ctrl-C is the client's to handle.
_START = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[1:]; "
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "from gradsight.workspace.worker.process import serve; serve({is_long_lived})"
)


class WorkerFailed(Exception):
    """The request raised or the process died. Standard error has the details."""


def settle(future: Future[Any], outcome: object) -> None:
    """Completes the future, unless it is done or cancelled already."""
    with suppress(InvalidStateError):
        if isinstance(outcome, WorkerFailed):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


class _Pending(NamedTuple):
    message: Message
    future: Future[Any]
    on_early: Callable[[Any], object] | None


class _Process:
    def __init__(
        self,
        program: str,
        on_message: Callable[[_Process, Message], None],
        on_end: Callable[[_Process, int], None],
    ) -> None:
        flags = ["-I"] * sys.flags.isolated + ["-B"] * sys.dont_write_bytecode
        flags += ["-P"] * (sys.version_info >= (3, 11))  # from 3.13, `-c` itself imports `linecache`
        command = [sys.executable, *flags, "-c", program, *sys.path]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._writer = ThreadPoolExecutor(1, "requests")  # a pipe holds little, and the worker may be busy
        self.running: set[int] = set()  # the requests that it has started and not finished
        threading.Thread(target=self._read, args=(on_message, on_end), name="results", daemon=True).start()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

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
            with suppress(OSError), self._child:  # closes the pipes
                on_end(self, self._child.returncode)


class Worker:
    """Safe to use from several threads. Its process ends when this one does."""

    def __init__(self, is_long_lived: bool = True) -> None:
        self._program = _START.format(is_long_lived=is_long_lived)
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._waiting: dict[int, _Pending] = {}
        self._process: _Process | None = None
        with self._lock:
            self._started()

    def submit(
        self,
        state: WorkspaceState,
        request: Request[T],
        *,
        urgent: bool = False,
        on_early: Callable[[Any], object] | None = None,
    ) -> Future[T]:
        """Cancelling or settling the future stops the work. It, or this call, may raise `WorkerFailed`.

        `on_early` gets, in another thread, what the request gives to `Workspace.send_early`.
        """
        kind = Kind.URGENT_REQUEST if urgent else Kind.REQUEST
        message = Message(kind, next(self._numbers), pickle.dumps((state, request)))
        future: Future[T] = Future()
        with self._lock:
            process = self._started()
            self._waiting[message.number] = _Pending(message, future, on_early)
            process.send(message)
        future.add_done_callback(lambda _: self._cancel(message.number))
        return future

    def close(self) -> None:
        with self._lock:
            if self._process:
                self._process.kill()

    def _started(self) -> _Process:
        if self._process is None:
            try:
                self._process = _Process(self._program, self._receive, self._ended)
            except OSError as error:
                raise WorkerFailed(f"its analysis process cannot be started: {error}") from error
        return self._process

    def _cancel(self, number: int) -> None:
        with self._lock:
            if self._waiting.pop(number, None) and self._process:
                self._process.send(Message(Kind.CANCEL, number))
                if number in self._process.running:
                    self._expect_stop(self._process, number)

    def _receive(self, process: _Process, message: Message) -> None:
        kind, number, body = message
        outcome = pickle.loads(body) if body else None
        with self._lock:
            if kind is Kind.EARLY:
                if (pending := self._waiting.get(number)) and pending.on_early:
                    pending.on_early(outcome)
                return
            if kind is Kind.STARTED:
                process.running.add(number)
                if number not in self._waiting:  # the cancellation is on its way
                    self._expect_stop(process, number)
                return
            process.running.discard(number)
            pending = self._waiting.pop(number, None)
        if pending:
            settle(pending.future, outcome if kind is Kind.RESULT else WorkerFailed(outcome))

    def _expect_stop(self, process: _Process, number: int) -> None:
        timer = threading.Timer(_STOP_SECONDS, self._replace_if_stuck, (process, number))
        timer.daemon = True
        timer.start()

    def _replace_if_stuck(self, process: _Process, number: int) -> None:
        """Work inside one long call of C code never polls for cancellation, so only a kill ends it."""
        with self._lock:
            if process is not self._process or number not in process.running:
                return
            logger.warning("An analysis did not stop when it was cancelled, so its process is replaced")
            self._process = None
            process.kill()
            try:
                for pending in self._waiting.values():
                    self._started().send(pending.message)
            except WorkerFailed as error:
                self._fail_all(error)

    def _ended(self, process: _Process, status: int) -> None:
        with self._lock:
            if process is self._process:
                self._process = None
                self._fail_all(WorkerFailed(f"its analysis process ended with status {status}"))

    def _fail_all(self, error: WorkerFailed) -> None:
        waiting, self._waiting = self._waiting, {}
        for pending in waiting.values():
            settle(pending.future, error)
