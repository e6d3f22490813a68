"""The analyst's own end: answers one question at a time, because jedi is not thread-safe."""

from __future__ import annotations

import gc
import importlib
import logging
import os
import pickle
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import IO, NoReturn

from gradsight.results.cancellation import Cancelled
from gradsight.workspace.files import SourceStore
from gradsight.workspace.jobs import collect_garbage
from gradsight.workspace.memory import Memory
from gradsight.workspace.snapshot import Workspace
from gradsight_server.analyst.messages import Kind, Message, received, send
from gradsight_server.analyst.questions import View
from gradsight_server.analyst.streams import take_standard_output

logger = logging.getLogger(__name__)

_MOST_CLOSED_FILES_KEPT = 32
_IDLE_SECONDS = 0.05


class _Workspaces:
    """Keeps what earlier revisions have in common with the next."""

    def __init__(self) -> None:
        self._memory = Memory()
        self._opened: set[str] = set()
        self._latest: tuple[int, SourceStore] | None = None

    def of(self, view: View, cancelled: Callable[[], bool]) -> Workspace:
        if self._latest is None or self._latest[0] != view.revision:
            if len(self._opened - view.unsaved.keys()) > _MOST_CLOSED_FILES_KEPT:
                self._memory, self._opened = Memory(), set()
            self._opened.update(view.unsaved)
            self._latest = view.revision, self._memory.sources(view.unsaved)
        return Workspace(view.options, self._latest[1], self._memory, cancelled)


class _Desk:
    def __init__(self, output: IO[bytes]) -> None:
        self._output = output
        self._workspaces = _Workspaces()
        self._wanted: set[int] = set()
        self._urgent: deque[Message] = deque()
        self._others: deque[Message] = deque()
        self._arrival = threading.Event()

    def receive(self, stream: IO[bytes]) -> NoReturn:
        """Ends the process when the server has gone, whatever is under way."""
        for message in received(stream):
            if message.kind is Kind.WITHDRAW:
                self._wanted.discard(message.number)
            else:
                self._wanted.add(message.number)
                (self._urgent if message.kind is Kind.ASK_URGENTLY else self._others).append(message)
                self._arrival.set()
        os._exit(0)

    def work(self) -> NoReturn:
        while True:
            # An analysis leaves its whole heap as garbage, which the next hover should not have to clear.
            if not self._arrival.wait(_IDLE_SECONDS):
                collect_garbage(0)
                self._arrival.wait()
            self._arrival.clear()
            while waiting := self._urgent or self._others:
                self._answer(waiting.popleft())

    def _answer(self, message: Message) -> None:
        def is_withdrawn() -> bool:
            """The analysis asks this often, wherever it can pause."""
            while self._urgent and message.kind is Kind.ASK and message.number in self._wanted:
                self._answer(self._urgent.popleft())
            return message.number not in self._wanted

        if is_withdrawn():
            return
        send(self._output, Message(Kind.STARTED, message.number))
        try:
            view, question = pickle.loads(message.body)
            kind, body = Kind.ANSWER, pickle.dumps(question(self._workspaces.of(view, is_withdrawn)))
        except Cancelled:
            kind, body = Kind.DROPPED, b""
        except Exception as error:
            logger.exception("The analysis failed")
            kind, body = Kind.FAILURE, pickle.dumps(repr(error))
        self._wanted.discard(message.number)
        send(self._output, Message(kind, message.number, body))


def serve() -> NoReturn:
    desk = _Desk(take_standard_output())
    threading.Thread(target=desk.receive, args=[sys.stdin.buffer], daemon=True).start()
    importlib.import_module("gradsight.engine.entry")  # now, rather than for the first question

    gc.freeze()
    gc.enable()
    desk.work()
