"""The worker's main loop. It handles one request at a time, because jedi is not thread-safe."""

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

from gradsight.engine.garbage import IdleCollector, collect_rarely
from gradsight.results.cancellation import Cancelled
from gradsight.workspace.files import SourceStore
from gradsight.workspace.memory_cache import MemoryCache
from gradsight.workspace.snapshot import Workspace
from gradsight.workspace.worker.messages import Kind, Message, WorkspaceState, received, send
from gradsight.workspace.worker.stdio import take_standard_output

logger = logging.getLogger(__name__)

_MOST_CLOSED_FILES_KEPT = 32
_IDLE_SECONDS = 0.05


class _Workspaces:
    """Builds the workspace for each request, and reuses parses and results across revisions."""

    def __init__(self) -> None:
        self._memory = MemoryCache()
        self._opened: set[str] = set()
        self._latest: tuple[int, SourceStore] | None = None

    def of(
        self, state: WorkspaceState, cancelled: Callable[[], bool], send_early: Callable[[object], None]
    ) -> Workspace:
        if self._latest is None or self._latest[0] != state.revision:
            if len(self._opened - state.unsaved.keys()) > _MOST_CLOSED_FILES_KEPT:
                self._memory, self._opened = MemoryCache(), set()
            self._opened.update(state.unsaved)
            self._memory.notice(state.appeared)
            self._latest = state.revision, self._memory.sources(state.unsaved)
        return Workspace(state.options, self._latest[1], self._memory, cancelled, send_early)


class _RequestQueue:
    def __init__(self, output: IO[bytes], collector: IdleCollector | None) -> None:
        self._output, self._collector = output, collector
        self._workspaces = _Workspaces()
        self._wanted: set[int] = set()
        self._urgent: deque[Message] = deque()
        self._others: deque[Message] = deque()
        self._arrival = threading.Event()

    def receive(self, stream: IO[bytes]) -> NoReturn:
        """Ends the process when the client has gone, whatever is under way."""
        for message in received(stream):
            if message.kind is Kind.CANCEL:
                self._wanted.discard(message.number)
            else:
                self._wanted.add(message.number)
                (self._urgent if message.kind is Kind.URGENT_REQUEST else self._others).append(message)
                self._arrival.set()
        os._exit(0)

    def work(self) -> NoReturn:
        while True:
            # An analysis leaves its whole heap as garbage, which the next hover should not have to clear.
            if self._collector and not self._arrival.wait(_IDLE_SECONDS):
                self._collector.collect()
            self._arrival.wait()
            self._arrival.clear()
            while self._urgent or self._others:
                # What is left of it is cleared after a hover's answer, or before any other work.
                if self._urgent:
                    self._handle(self._urgent.popleft())
                if self._collector and not self._urgent:
                    self._collector.catch_up()
                if self._others and not self._urgent:
                    self._handle(self._others.popleft())

    def _handle(self, message: Message) -> None:
        def is_cancelled() -> bool:
            """The analysis polls this often, so urgent requests are handled here."""
            while self._urgent and message.kind is Kind.REQUEST and message.number in self._wanted:
                self._handle(self._urgent.popleft())
            return message.number not in self._wanted

        def send_early(answer: object) -> None:
            send(self._output, Message(Kind.EARLY, message.number, pickle.dumps(answer)))

        if is_cancelled():
            return
        send(self._output, Message(Kind.STARTED, message.number))
        try:
            state, request = pickle.loads(message.body)
            kind, body = (
                Kind.RESULT,
                pickle.dumps(request(self._workspaces.of(state, is_cancelled, send_early))),
            )
        except Cancelled:
            kind, body = Kind.CANCELLED, b""
        except Exception as error:
            logger.exception("The analysis failed")
            kind, body = Kind.FAILURE, pickle.dumps(repr(error))
        self._wanted.discard(message.number)
        send(self._output, Message(kind, message.number, body))


def serve(is_long_lived: bool) -> NoReturn:
    queue = _RequestQueue(take_standard_output(), IdleCollector() if is_long_lived else None)
    threading.Thread(target=queue.receive, args=[sys.stdin.buffer], daemon=True).start()
    importlib.import_module("gradsight.engine.entry")  # now, rather than for the first request

    gc.freeze()
    collect_rarely(is_replaceable=not is_long_lived)
    gc.enable()
    queue.work()
