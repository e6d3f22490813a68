"""The notifications that tell of a change: to text, to files on disk, to folders or to settings."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Sequence
from typing import Any

from lsprotocol import types

from gradsight.workspace.files import CONFIG_SUFFIXES, SUFFIXES
from gradsight.workspace.settings import CONFIG_NAMES
from gradsight_server.lsp.diagnostics import Publisher
from gradsight_server.lsp.documents import path_of
from gradsight_server.lsp.preferences import SECTION, folders, lookup
from gradsight_server.lsp.session import Session

DID_HIDE = "gradsight/didHide"

_WATCHED = ("*.py", "*.ipynb", ".gitignore", *CONFIG_NAMES, *(f"*{suffix}" for suffix in CONFIG_SUFFIXES))


def _is_source(path: str) -> bool:
    """Whether it counts even if no analysis has looked for it: any script may call an open file."""
    return path.endswith(SUFFIXES) or os.path.basename(path) in (".gitignore", *CONFIG_NAMES)


def _holds_source(folder: str) -> bool:
    return any(any(map(_is_source, names)) for _, _, names in os.walk(folder))


def _matters(change: types.FileEvent, reads: set[str]) -> bool:
    """A training run may write files all the time. Of a folder's files, an editor reports only the folder."""
    path = path_of(change.uri) or ""
    if path in reads or change.type == types.FileChangeType.Changed:
        return path in reads
    is_listed = os.path.join(os.path.dirname(path), "") in reads
    if is_listed and (path.endswith(CONFIG_SUFFIXES) or not os.path.isfile(path)):
        return True
    return any(read.startswith(os.path.join(path, "")) for read in reads) or _holds_source(path)


def register(session: Session, publisher: Publisher) -> None:
    feature, documents = session.server.feature, session.documents

    def closed(uri: str) -> None:
        if path := documents.close(uri):
            session.preferences.forget(path)
            publisher.changed()

    @feature(DID_HIDE)
    def did_hide(params: Any) -> None:
        if documents.hide(params.uris):
            publisher.changed()

    @feature(types.TEXT_DOCUMENT_DID_OPEN)
    def did_open(params: types.DidOpenTextDocumentParams) -> None:
        publisher.changed(documents.open(params.text_document))

    @feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def did_change(params: types.DidChangeTextDocumentParams) -> None:
        publisher.changed(documents.change(params), debounce=True)

    @feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def did_close(params: types.DidCloseTextDocumentParams) -> None:
        closed(params.text_document.uri)

    @feature(types.TEXT_DOCUMENT_DID_SAVE)
    def did_save(_: types.DidSaveTextDocumentParams) -> None:
        publisher.changed()  # the only moment to reread the disk when the client watches no files

    @feature(types.NOTEBOOK_DOCUMENT_DID_OPEN)
    def did_open_notebook(params: types.DidOpenNotebookDocumentParams) -> None:
        publisher.changed(documents.open_notebook(params))

    @feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE)
    def did_change_notebook(params: types.DidChangeNotebookDocumentParams) -> None:
        publisher.changed(documents.change_notebook(params), debounce=True)

    @feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE)
    def did_close_notebook(params: types.DidCloseNotebookDocumentParams) -> None:
        closed(params.notebook_document.uri)

    @feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
    def did_change_files(params: types.DidChangeWatchedFilesParams) -> None:
        if any(_is_source(path_of(change.uri) or "") for change in params.changes):
            publisher.changed(debounce=True)
        else:
            session.in_background(recheck_if_read(params.changes))

    async def recheck_if_read(changes: Sequence[types.FileEvent]) -> None:
        reads = await session.analyses.reads()
        if await asyncio.to_thread(any, (_matters(change, reads) for change in changes)):
            publisher.changed(debounce=True)

    @feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)
    def did_change_settings(params: types.DidChangeConfigurationParams) -> None:
        session.preferences.reset(lookup(params.settings, SECTION))
        publisher.changed()

    @feature(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS)
    def did_change_folders(_: types.DidChangeWorkspaceFoldersParams) -> None:
        documents.home = next(iter(folders(session.server)), documents.home)
        session.preferences.reset()
        publisher.changed()

    @feature(types.INITIALIZED)
    def watch_files(_: types.InitializedParams) -> None:
        if session.capability("workspace.did_change_watched_files.dynamic_registration"):
            watchers = [types.FileSystemWatcher(f"**/{name}") for name in _WATCHED]
            # For folders, which no pattern can tell from files.
            watchers.append(types.FileSystemWatcher("**", types.WatchKind.Create | types.WatchKind.Delete))
            options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
            registration = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            session.server.client_register_capability(types.RegistrationParams([registration]))
