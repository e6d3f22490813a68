"""The notifications that tell of a change: to text, to files on disk, to folders or to settings."""

from __future__ import annotations

import os

from lsprotocol import types

from gradsight.workspace.files import CONFIG_SUFFIXES
from gradsight.workspace.settings import CONFIG_NAMES
from gradsight_server.lsp.diagnostics import Publisher
from gradsight_server.lsp.documents import path_of
from gradsight_server.lsp.preferences import SECTION, folders, lookup
from gradsight_server.lsp.session import Session

_WATCHED = ("*.py", "*.ipynb", ".gitignore", *CONFIG_NAMES, *(f"*{suffix}" for suffix in CONFIG_SUFFIXES))


def _is_data(path: str) -> bool:
    return path.endswith(CONFIG_SUFFIXES) and os.path.basename(path) not in CONFIG_NAMES


def register(session: Session, publisher: Publisher) -> None:
    feature, documents = session.server.feature, session.documents

    def closed(uri: str) -> None:
        session.preferences.forget(documents.close(uri))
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
        """A training run may write JSON all the time, so only a config that was read counts."""
        paths = {path_of(change.uri) or "" for change in params.changes}
        if not all(map(_is_data, paths)):
            publisher.changed(debounce=True)
            return
        listed = (path_of(c.uri) or "" for c in params.changes if c.type != types.FileChangeType.Changed)
        paths.update(os.path.join(os.path.dirname(path), "") for path in listed)
        session.in_background(recheck_if_read(paths))

    async def recheck_if_read(paths: set[str]) -> None:
        if await session.analyses.depends_on(paths):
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
            options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
            registration = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            session.server.client_register_capability(types.RegistrationParams([registration]))
