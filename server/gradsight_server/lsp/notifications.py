"""The notifications that tell of a change: to text, to files on disk, to folders or to settings."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable
from pathlib import PurePath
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


def _alters_listings(paths: Iterable[str], reads: set[str]) -> bool:
    """Of paths that have come or gone. Of a folder's files, an editor reports only the folder."""
    above_reads = {str(folder) for read in reads for folder in PurePath(read).parents}
    listed = {os.path.dirname(read) for read in reads if read.endswith(os.sep)}

    def is_listed(path: str) -> bool:
        return os.path.dirname(path) in listed and (
            path.endswith(CONFIG_SUFFIXES) or not os.path.isfile(path)
        )

    return any(path in above_reads or path in listed or is_listed(path) for path in paths)


def _folders_with_source(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if os.path.isdir(path) and _holds_source(path)]


def register(session: Session, publisher: Publisher) -> None:
    feature, documents = session.server.feature, session.documents

    def closed(uri: str) -> None:
        if path := documents.close(uri):
            session.preferences.forget(path)
            session.analyses.notice([path])  # it may have been saved among data, and no watcher have said so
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
    def did_save(params: types.DidSaveTextDocumentParams) -> None:
        # The only moment to reread the disk when the client watches no files.
        publisher.changed(path_of(params.text_document.uri), cancel=False)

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
        changes = [(path_of(change.uri) or "", change.type) for change in params.changes]
        paths = {path for path, _ in changes}
        if sources := {path for path in paths if _is_source(path)}:
            session.analyses.notice(sources)
            # An open file's text comes from the editor, so this is most likely the echo of a save.
            is_echo = sources <= documents.files().keys()
            publisher.changed(min(sources) if is_echo else None, debounce=not is_echo, cancel=not is_echo)
        if others := paths - sources:
            came_or_went = {path for path, kind in changes if kind != types.FileChangeType.Changed}
            session.in_background(recheck_if_read(others, came_or_went - sources))

    async def recheck_if_read(paths: set[str], came_or_went: set[str]) -> None:
        """A training run may write files all the time."""
        if folders := await asyncio.to_thread(_folders_with_source, came_or_went):
            session.analyses.notice(folders)
        else:
            reads = await session.analyses.reads()
            if reads.isdisjoint(paths) and not await asyncio.to_thread(_alters_listings, came_or_went, reads):
                return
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
