"""Runs slow work on a thread, with progress that the user can cancel."""

from __future__ import annotations

import asyncio
import threading
import uuid
from collections.abc import Callable
from typing import TypeVar

from lsprotocol import types

from gradsight.results.cancellation import Cancelled
from gradsight_server.lsp.markup import notice
from gradsight_server.lsp.session import Session

T = TypeVar("T")
ShowStep = Callable[[str], None]
IsCancelled = Callable[[], bool]


async def with_progress(
    session: Session, title: str, work: Callable[[ShowStep, IsCancelled], T], stop: threading.Event
) -> T | None:
    """Gives `None` if the user cancels, which sets `stop`."""
    loop = asyncio.get_running_loop()
    progress, token = session.server.work_done_progress, str(uuid.uuid4())
    if session.capability("window.work_done_progress"):
        await progress.create_async(token)
        progress.begin(token, types.WorkDoneProgressBegin(notice(title), cancellable=True))
        progress.tokens[token].add_done_callback(lambda _: stop.set())

    def report(message: str) -> None:
        if token in progress.tokens:
            progress.report(token, types.WorkDoneProgressReport(message=notice(message)))

    def show_step(message: str) -> None:
        loop.call_soon_threadsafe(report, message)

    def run() -> T | None:
        try:
            return work(show_step, lambda: stop.is_set() or session.ending.is_set())
        except Cancelled:
            return None

    try:
        outcome = await asyncio.to_thread(run)
        return None if stop.is_set() else outcome
    finally:
        stop.set()  # the request itself may have been cancelled
        if token in progress.tokens:
            progress.end(token, types.WorkDoneProgressEnd())
            progress.tokens.pop(token, None)
