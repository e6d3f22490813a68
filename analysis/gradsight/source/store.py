"""Hands out parsed files: an editor's unsaved text where there is some, else what is on disk."""

from __future__ import annotations

import ast
import os
from collections.abc import Mapping

from gradsight.source.file import SourceFile

Unsaved = str | tuple[str | None, ...]  # a script's text, or a notebook's cells (None: not Python code)


class UnreadableSource(Exception):
    """The file cannot be read as a program; the message names the cause."""


class SourceStore:
    """An immutable view of the files, by absolute path."""

    def __init__(self, unsaved: Mapping[str, Unsaved] | None = None) -> None:
        self._unsaved = dict(unsaved or {})
        self._parsed: dict[str, SourceFile] = {}

    def exists(self, path: str) -> bool:
        return path in self._unsaved or os.path.isfile(path)

    def read(self, path: str) -> SourceFile:
        if path not in self._parsed:
            text = self._unsaved.get(path)
            try:
                if not isinstance(text, str):
                    with open(path, encoding="utf-8") as stream:
                        text = stream.read()
                self._parsed[path] = SourceFile(path, text.split("\n"), ast.parse(text))
            except (OSError, ValueError, SyntaxError) as error:
                raise UnreadableSource(str(error)) from error
        return self._parsed[path]
