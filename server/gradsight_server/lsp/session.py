"""The state that the handlers share, for one client."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Awaitable
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from gradsight.workspace.worker.client import Worker
from gradsight_server.lsp import markup
from gradsight_server.lsp.analyses import Analyses
from gradsight_server.lsp.documents import Document, Documents, path_of
from gradsight_server.lsp.preferences import PreferenceStore
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.transport import ContentModified

logger = logging.getLogger(__name__)


class Session:
    def __init__(self, server: LanguageServer, worker: Worker) -> None:
        self.server = server
        self.documents = Documents()
        self.preferences = PreferenceStore(server)
        self.analyses = Analyses(worker, self.documents, self.preferences)
        self.trusted = True  # whether the workspace's code may be run
        self.has_flow_panel = False
        self.ending = threading.Event()
        self._background: set[asyncio.Future[Any]] = set()

    def capability(self, name: str) -> Any:
        """A capability of the client, by its dotted name in lsprotocol; `None` if it is not declared."""
        value: Any = self.server.client_capabilities
        for part in name.split("."):
            value = getattr(value, part, None)
        return value

    async def analysed(
        self, uri: str, *, urgent: bool, only: types.Position | None = None
    ) -> tuple[Document, FileReport] | None:
        """The document and its report. Refuses the request if the document changes while it waits.

        With `only`, the report may hold nothing but the explanations on that position's line.
        """
        asked, report = self.documents.get(uri), None
        if asked is not None and only is not None:
            report = await self.analyses.quick_hover(asked.path, (asked.cell, asked.text.locate(only)[0]))
        elif asked is not None:
            report = await self.analyses.report(asked.path, urgent=urgent)
        document = self.documents.get(uri)
        if asked is None or document is None or report is None:
            return None
        if document.text is not asked.text:
            raise ContentModified
        return document, report

    async def latest(self, uri: str, *, urgent: bool) -> tuple[Document, FileReport] | None:
        """Like `analysed`, whatever is typed meanwhile. A script that is not open is read from disk."""
        asked = self.documents.get(uri)
        path = asked.path if asked else path_of(uri)
        report = await self.analyses.report(path, urgent=urgent, even_closed=True) if path else None
        document = report and (self.documents.get(uri) or report.file.documents.get(0))
        return (document, report) if report and document else None

    def inform(self, message: str, kind: types.MessageType = types.MessageType.Info) -> None:
        """Shows a pop-up, so it is only for the outcome of a command that the user ran."""
        self.server.window_show_message(types.ShowMessageParams(kind, markup.notice(message)))

    def warn(self, message: str) -> None:
        self.inform(message, types.MessageType.Warning)

    async def ask(self, message: str, *choices: str) -> str | None:
        question = types.ShowMessageRequestParams(
            types.MessageType.Warning, markup.notice(message), [*map(types.MessageActionItem, choices)]
        )
        answer = await self.server.window_show_message_request_async(question)
        return answer.title if answer and answer.title in choices else None

    @property
    def takes_versions(self) -> bool:
        return bool(self.capability("workspace.workspace_edit.document_changes"))

    async def apply_edit(self, title: str, edit: types.WorkspaceEdit) -> bool:
        reason: str | None = "it takes no edits from a language server"
        if self.capability("workspace.apply_edit"):
            result = await self.server.workspace_apply_edit_async(types.ApplyWorkspaceEditParams(edit, title))
            if result.applied:
                return True
            reason = result.failure_reason
        self.warn(f"The editor did not apply the edit: {reason or 'it gave no reason'}.")
        return False

    async def reveal(self, place: types.Location) -> None:
        if self.capability("window.show_document.support"):
            cursor = types.Range(place.range.start, place.range.start)
            wanted = types.ShowDocumentParams(place.uri, take_focus=True, selection=cursor)
            await self.server.window_show_document_async(wanted)

    def in_background(self, work: Awaitable[Any]) -> asyncio.Future[Any]:
        def finished(task: asyncio.Future[Any]) -> None:
            self._background.discard(task)
            if not task.cancelled() and task.exception():
                logger.error("Background work failed", exc_info=task.exception())

        task = asyncio.ensure_future(work)
        self._background.add(task)  # the loop holds tasks only weakly
        task.add_done_callback(finished)
        return task
