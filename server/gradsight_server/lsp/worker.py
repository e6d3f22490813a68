"""The one thread that does all analysis, because jedi is not thread-safe."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "analysis")
        self._urgent: deque[tuple[Callable[[], Any], Future[Any]]] = deque()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        return self._thread.submit(work)

    def overtake(self, work: Callable[[], T]) -> Future[T]:
        """Runs it in the middle of other work, as soon as that gives way."""
        outcome: Future[T] = Future()
        self._urgent.append((work, outcome))
        self._thread.submit(self.give_way)
        return outcome

    def give_way(self) -> None:
        """Long work calls this often, wherever it can pause."""
        while self._urgent:
            work, outcome = self._urgent.popleft()
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work())
                except Exception as error:
                    outcome.set_exception(error)
