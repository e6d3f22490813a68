"""Document text as the protocol counts it. The only place where client units become characters.

pygls's own documents break lines at form feeds and U+2028 too, which corrupts incremental edits.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from lsprotocol import types

_LINE_END = re.compile(r"\r\n|\r|\n")
_CODECS: dict[str, tuple[str, int]] = {  # the codec, and the bytes in one of its units
    types.PositionEncodingKind.Utf8: ("utf-8", 1),
    types.PositionEncodingKind.Utf16: ("utf-16-le", 2),
    types.PositionEncodingKind.Utf32: ("utf-32-le", 4),
}


@dataclass(frozen=True)
class Text:
    content: str
    encoding: str  # of the positions that the client sends and expects

    @cached_property
    def lines(self) -> list[str]:
        return _LINE_END.split(self.content)

    @property
    def line_end(self) -> str:
        first = _LINE_END.search(self.content)
        return first.group() if first else "\n"

    def locate(self, position: types.Position) -> tuple[int, int]:
        """The line and column as spans count them, from 1. A position past an end means that end."""
        if position.line >= len(self.lines):
            return len(self.lines), len(self.lines[-1]) + 1
        line = self.lines[position.line]
        if line.isascii():
            return position.line + 1, min(position.character, len(line)) + 1
        units = 0
        for index, character in enumerate(line):
            units += self._units(character)
            if units > position.character:
                return position.line + 1, index + 1
        return position.line + 1, len(line) + 1

    def position(self, line: int, column: int) -> types.Position:
        """The inverse of `locate`."""
        if line > len(self.lines):
            return types.Position(len(self.lines) - 1, self._units(self.lines[-1]))
        return types.Position(line - 1, self._units(self.lines[line - 1][: column - 1]))

    def edited(self, changes: Iterable[types.TextDocumentContentChangeEvent]) -> Text:
        text = self
        for change in changes:
            content = change.text
            if isinstance(change, types.TextDocumentContentChangePartial):
                start, end = sorted((text._offset(change.range.start), text._offset(change.range.end)))
                content = text.content[:start] + change.text + text.content[end:]
            text = Text(content, self.encoding)
        return text

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in _LINE_END.finditer(self.content))]

    def _offset(self, position: types.Position) -> int:
        line, column = self.locate(position)
        return self._line_starts[line - 1] + column - 1

    def _units(self, characters: str) -> int:
        codec, width = _CODECS[self.encoding]
        return len(characters.encode(codec, "surrogatepass")) // width
