"""Parses the source files of installed packages. Only the standard `ast` reads them."""

from __future__ import annotations

from functools import lru_cache

from gradsight.source.content import decode_content, read_bytes
from gradsight.source.errors import UnreadableSource
from gradsight.source.file import SourceFile, parse_source


@lru_cache(maxsize=128)
def parse_installed(path: str, stamp: str) -> SourceFile:
    """Shared by all the entry files that this process analyses. Raises `UnreadableSource`."""
    file = parse_source(path, decode_content(path, read_bytes(path)))
    if file.syntax_errors:
        raise UnreadableSource("it does not parse")
    file.is_model = file.is_installed = True
    return file
