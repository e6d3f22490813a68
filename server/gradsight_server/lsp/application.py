"""Puts the server together, and handles its start and its end."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable

from lsprotocol import types

from gradsight.workspace.worker.client import Worker
from gradsight_server.lsp import actions, flow, hover, inline, notifications, parameters, status
from gradsight_server.lsp.diagnostics import PULL_OPTIONS, Publisher
from gradsight_server.lsp.fix_command import FixCommand
from gradsight_server.lsp.line_command import LineCommand
from gradsight_server.lsp.preferences import folders, lookup
from gradsight_server.lsp.probes import Probes
from gradsight_server.lsp.run_command import RunCommand
from gradsight_server.lsp.session import Session
from gradsight_server.lsp.transport import Transport

_CLIENT_POLL_SECONDS = 2


def create_server(worker: Worker, end: Callable[[int], None]) -> Transport:
    """`end` is called with the exit status once nothing of the server's is left running."""
    server = Transport()
    session = Session(server, worker)
    publisher, probes = Publisher(session), Probes(session)
    notifications.register(session, publisher)
    hover.register(session, LineCommand(session, probes))
    inline.register(session)
    actions.register(session)
    FixCommand(session, probes)
    status.register(session)
    flow.register(session)
    parameters.register(session)
    runs = RunCommand(session, probes, publisher)
    was_shut_down = False

    def finish() -> None:
        session.ending.set()
        try:
            probes.close()
            worker.close()
        finally:
            end(0 if was_shut_down else 1)

    @server.feature(types.INITIALIZE)
    def initialize(params: types.InitializeParams) -> None:
        options = params.initialization_options
        session.trusted = lookup(options, "trusted") is not False
        session.has_flow_panel = lookup(options, "flowPanel") is True
        session.preferences.reset(lookup(options, "settings"))
        session.documents.encoding = server.workspace.position_encoding or session.documents.encoding
        session.documents.home = next(iter(folders(server)), session.documents.home)
        if publisher.client_pulls:

            @server.feature(types.TEXT_DOCUMENT_DIAGNOSTIC, PULL_OPTIONS)
            async def pull(params: types.DocumentDiagnosticParams) -> types.DocumentDiagnosticReport:
                return await publisher.pull(params)

        session.in_background(runs.pick_up_runs())
        session.in_background(_wait_for_client_exit(params.process_id)).add_done_callback(lambda _: finish())

    @server.feature(types.SHUTDOWN)
    def shutdown(_: None) -> None:
        nonlocal was_shut_down
        was_shut_down = True
        session.ending.set()
        publisher.stop()
        session.analyses.invalidate(debounce=False)

    @server.feature(types.EXIT)
    def exit_now(_: None) -> None:
        finish()

    return server


async def _wait_for_client_exit(client: int | None) -> None:
    """Ends when the client's process does, or by cancellation when the input closes."""
    # Windows has no signal 0, and a client outside our container has a number that means nothing here.
    if client is None or client <= 0 or os.name != "posix" or not _is_running(client):
        await asyncio.Event().wait()
    while client and _is_running(client):
        await asyncio.sleep(_CLIENT_POLL_SECONDS)


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
