"""Bytes to text as Python reads them, and text to lines as Python counts them."""

from __future__ import annotations

import codecs
import re
import tokenize

from gradsight.source.errors import UnreadableSource

LINE_END = re.compile(r"\r\n|\r|\n")  # not `splitlines`, which also breaks at a form feed
_UNPARSABLE = re.compile("[\0\ud800-\udfff]")
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def decode(data: bytes, *, coding_line: bool = True) -> tuple[str, str]:
    """The text, with its own line ends, and the encoding that writes it back, BOM included."""
    if data.startswith(_WIDE_MARKS):
        raise UnreadableSource("it is saved as UTF-16 or UTF-32; save it as UTF-8")
    if b"\0" in data:
        raise UnreadableSource("it is a binary file (it has null bytes)")
    encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    try:
        if coding_line:
            # `detect_encoding` wants UTF-8, while Python allows any bytes beside a coding line.
            lines = (line.decode(errors="replace").encode() for line in data.splitlines(keepends=True))
            encoding = tokenize.detect_encoding(lines.__next__)[0]
        return data.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        name = encoding.removesuffix("-sig").upper()
        raise UnreadableSource(f"line {line} is not valid {name}; save the file as UTF-8") from error
    except (SyntaxError, LookupError, ValueError) as error:
        raise UnreadableSource(f"Python refuses its coding line ({error})") from error


def split_lines(text: str) -> list[str]:
    """At least one line. What the parser cannot take is replaced, one character for one."""
    if "\0" in text or not text.isascii():
        text = _UNPARSABLE.sub("\ufffd", text)
    return LINE_END.split(text) if "\r" in text else text.split("\n")
