"""Hands out parsed files: an editor's unsaved text where there is some, else what is on disk."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from gradsight.source.content import Content, Loaded, decode_content, list_folder, read_bytes
from gradsight.source.errors import UnreadableSource
from gradsight.source.reads import OUTLINE, TEXT, Read, note, recorded

if TYPE_CHECKING:
    from gradsight.source.file import SourceFile

__all__ = ["ParsedFiles", "SourceStore", "UnreadableSource", "Unsaved"]

Unsaved = Content

_KEPT_LINES = 100_000  # their trees take about 150 MB
_STAR_IMPORT = re.compile(r"import[\s\\]*\*")


class ParsedFiles:
    """The latest parse of the files used last. Stores may share one, from any thread."""

    def __init__(self, kept_lines: int = _KEPT_LINES) -> None:
        self._room = kept_lines
        self._files: dict[str, SourceFile] = {}
        self._lock = threading.Lock()

    def parse(self, path: str, content: Content) -> SourceFile:
        from gradsight.source.file import parse_source  # the protocol's process needs it only to probe

        source = self._files.get(path)
        if source is None or source.content != content:
            source = parse_source(path, content)
            source.divide()
        self.keep(source)
        return source

    def keep(self, source: SourceFile) -> None:
        """It is now the file that was used last."""
        with self._lock:
            self._forget(source.path)
            self._files[source.path] = source
            self._room -= source.line_count
            while self._room < 0 and len(self._files) > 1:
                self._forget(next(iter(self._files)))

    def _forget(self, path: str) -> None:
        if path in self._files:
            self._room += self._files.pop(path).line_count


class SourceStore:
    """An immutable view of the files, by absolute path: each stays as it was when first asked for."""

    def __init__(
        self, unsaved: Mapping[str, Unsaved] | None = None, parsed: ParsedFiles | None = None
    ) -> None:
        self._unsaved = dict(unsaved or {})
        self._parsed = parsed or ParsedFiles()
        self._present: dict[str, bool] = {}
        self._listed: dict[str, tuple[str, ...]] = {}
        self._loaded: dict[str, Loaded | UnreadableSource] = {}
        self._refused: dict[str, UnreadableSource] = {}
        self._in_use: WeakValueDictionary[str, SourceFile] = WeakValueDictionary()

    @property
    def unsaved(self) -> Mapping[str, Unsaved]:
        return self._unsaved

    def overlaid(self, unsaved: Mapping[str, Unsaved]) -> SourceStore:
        """The same view, but for these files."""
        store = SourceStore({**self._unsaved, **unsaved}, self._parsed)
        store._present = {path: known for path, known in self._present.items() if path not in unsaved}
        store._loaded = {path: loaded for path, loaded in self._loaded.items() if path not in unsaved}
        return store

    def exists(self, path: str) -> bool:
        if path not in self._present:
            self._present[path] = path in self._unsaved or os.path.isfile(path)
        return self._present[path]

    def read(self, path: str) -> SourceFile:
        """The parsed file. It is the same object for as long as anyone holds it."""
        note(Read(path, OUTLINE))
        source = self._in_use.get(path)
        if source is None:
            if path in self._refused:
                raise self._refused[path].with_traceback(None)
            try:
                source = self._in_use[path] = recorded(self._parsed.parse, path, self._content(path))[0]
            except UnreadableSource as error:
                self._refused[path] = type(error)(str(error))
                raise
        else:
            self._parsed.keep(source)
        return source

    def parsed(self, path: str) -> SourceFile | None:
        """The same, if it is in memory."""
        return self._in_use.get(path)

    def content(self, path: str) -> Content:
        """The code, without the cost of parsing it."""
        note(Read(path, TEXT))
        return self._content(path)

    def may_bind(self, path: str, name: str) -> bool:
        """False only where the outline would show that it does not. That spares the parse."""
        note(Read(path, OUTLINE))
        text = self._content(path)
        return not isinstance(text, str) or name in text or _STAR_IMPORT.search(text) is not None

    def _content(self, path: str) -> Content:
        loaded = self._load(path)
        if isinstance(loaded, UnreadableSource):
            raise loaded.with_traceback(None)
        return loaded.content

    def listing(self, folder: str) -> tuple[str, ...]:
        if folder not in self._listed:
            self._listed[folder] = list_folder(folder)
        return self._listed[folder]

    def digest(self, path: str) -> str:
        """Changes whenever `exists` or `read` would answer otherwise; with a final separator, `listing`."""
        if path.endswith(os.sep):
            return Loaded.of("/".join(self.listing(os.path.dirname(path)))).digest
        if not self.exists(path):
            return "folder" if os.path.isdir(path) else "absent"
        loaded = self._load(path)
        return loaded.digest if isinstance(loaded, Loaded) else str(loaded)

    def _load(self, path: str) -> Loaded | UnreadableSource:
        if path not in self._loaded:
            try:
                content = self._unsaved.get(path)
                if content is None:
                    content = decode_content(path, read_bytes(path))
                self._loaded[path] = Loaded.of(content)
            except UnreadableSource as error:
                self._loaded[path] = type(error)(str(error))  # without the frames, which hold the bytes
        return self._loaded[path]
