"""The scripts and notebooks that the editor has open, and the file that each stands for."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from lsprotocol import types
from pygls.uris import to_fs_path

from gradsight.workspace.files import Unsaved, cell_code
from gradsight_server.lsp.text import Text


class Document(NamedTuple):
    """A script, or one cell of a notebook."""

    uri: str
    version: int
    text: Text
    path: str
    cell: int = 0  # as in spans
    language: str = "python"


@dataclass(slots=True)
class _Notebook:
    path: str
    cells: list[types.NotebookCell]
    documents: dict[str, Document] = field(default_factory=dict)


class OpenFile(NamedTuple):
    uri: str
    path: str
    documents: dict[int, Document]  # by cell; of a notebook, only the cells with Python in them
    content: Unsaved


class Documents:
    def __init__(self) -> None:
        self.encoding: str = types.PositionEncodingKind.Utf16
        self.home = os.getcwd()  # where documents that have no file are taken to lie
        self._scripts: dict[str, Document] = {}
        self._notebooks: dict[str, _Notebook] = {}
        self._files: dict[str, OpenFile] = {}  # by the URI of the script or notebook
        self._hidden: frozenset[str] = frozenset()

    def files(self) -> dict[str, OpenFile]:
        """By path. Later edits do not alter the result."""
        return {file.path: file for key, file in self._files.items() if key not in self._hidden}

    def __iter__(self) -> Iterator[Document]:
        shown = (file for key, file in self._files.items() if key not in self._hidden)
        return (document for file in shown for document in file.documents.values())

    def get(self, uri: str) -> Document | None:
        key = unquote(uri)
        return next((each for each in self if unquote(each.uri) == key), None)

    def hide(self, uris: Iterable[str]) -> bool:
        """These count as closed, in place of those hidden before. Says whether that changes anything.

        VS Code keeps a document open for minutes after its tab has gone, even if its file has gone too.
        """
        before, self._hidden = self._hidden, frozenset(map(unquote, uris))
        return not (before ^ self._hidden).isdisjoint(self._files)

    def open(self, item: types.TextDocumentItem) -> str:
        """Like the other changes, returns the path of the file that it touches."""
        return self._put_script(self._document(item, self._path(item.uri, ".py")))

    def change(self, params: types.DidChangeTextDocumentParams) -> str | None:
        old = self._scripts.get(unquote(params.text_document.uri))
        if old is None:
            return None
        text = old.text.edited(params.content_changes)
        return self._put_script(old._replace(version=params.text_document.version, text=text))

    def close(self, uri: str) -> str | None:
        """`None` if it was not open. VS Code closes a deleted cell as if it had been a script."""
        key = unquote(uri)
        self._scripts.pop(key, None)
        self._notebooks.pop(key, None)
        return self._files.pop(key).path if key in self._files else None

    def open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> str:
        uri = params.notebook_document.uri
        notebook = _Notebook(self._path(uri, ".ipynb"), list(params.notebook_document.cells))
        self._open_cells(notebook, params.cell_text_documents)
        return self._put_notebook(uri, notebook)

    def change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> str:
        uri = params.notebook_document.uri
        notebook = self._notebooks[unquote(uri)]
        changes = params.change.cells or types.NotebookDocumentCellChanges()
        if structure := changes.structure:
            start = structure.array.start
            notebook.cells[start : start + structure.array.delete_count] = structure.array.cells or []
            for closed in structure.did_close or ():
                notebook.documents.pop(closed.uri, None)
            self._open_cells(notebook, structure.did_open or ())
        updated = {cell.document: cell for cell in changes.data or ()}
        notebook.cells = [updated.get(cell.document, cell) for cell in notebook.cells]
        for edit in changes.text_content or ():
            old = notebook.documents[edit.document.uri]
            text = old.text.edited(edit.changes)
            notebook.documents[old.uri] = old._replace(version=edit.document.version, text=text)
        return self._put_notebook(uri, notebook)

    def _open_cells(self, notebook: _Notebook, items: Iterable[types.TextDocumentItem]) -> None:
        for item in items:
            cell = self._document(item, notebook.path)
            notebook.documents[item.uri] = cell._replace(language=item.language_id)

    def _put_script(self, script: Document) -> str:
        key = unquote(script.uri)
        self._scripts[key] = script
        self._files[key] = OpenFile(script.uri, script.path, {0: script}, script.text.content)
        return script.path

    def _put_notebook(self, uri: str, notebook: _Notebook) -> str:
        code, texts = {}, {}
        for number, cell in enumerate(notebook.cells, 1):
            document = notebook.documents.get(cell.document)
            if document and cell.kind == types.NotebookCellKind.Code:
                texts[number] = cell_code(document.text.content, document.language)
                if texts[number] is not None:
                    code[number] = document._replace(cell=number)
        content = tuple(map(texts.get, range(1, len(notebook.cells) + 1)))
        self._notebooks[unquote(uri)] = notebook
        self._files[unquote(uri)] = OpenFile(uri, notebook.path, code, content)
        return notebook.path

    def _document(self, item: types.TextDocumentItem, path: str) -> Document:
        return Document(item.uri, item.version, Text(item.text, self.encoding), path)

    def _path(self, uri: str, suffix: str) -> str:
        if path := path_of(uri):
            return path
        # An untitled document can import the workspace's files, and its name hides none of them.
        return os.path.join(self.home, f"untitled-{hashlib.sha256(uri.encode()).hexdigest()[:8]}{suffix}")


def path_of(uri: str) -> str | None:
    path = to_fs_path(uri)
    return os.path.abspath(path) if path and os.path.isabs(path) else None
