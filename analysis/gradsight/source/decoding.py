"""Bytes to text as Python reads them, and text to lines as Python counts them."""

from __future__ import annotations

import codecs
import re

from gradsight.source.errors import UnreadableSource

LINE_END = re.compile(r"\r\n|\r|\n")  # not `splitlines`, which also breaks at a form feed
_CODING = re.compile(
    rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n|\r|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)"
)
_EDITOR_SUFFIX = re.compile(r"-(?:unix|dos|mac)$")
_UNPARSABLE = re.compile("[\0\ud800-\udfff]")
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def decode(data: bytes, *, coding_line: bool = True) -> tuple[str, str]:
    """The text, with its own line ends, and the encoding that writes it back, BOM included."""
    if data.startswith(_WIDE_MARKS):
        raise UnreadableSource("it is saved as UTF-16 or UTF-32; save it as UTF-8")
    if b"\0" in data:
        raise UnreadableSource("it is a binary file (it has null bytes)")
    encoding = "utf-8"
    if data.startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
    elif coding_line and (declared := _CODING.match(data)):
        encoding = _EDITOR_SUFFIX.sub("", declared[1].decode())
    try:
        return data.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        name = encoding.removesuffix("-sig").upper()
        raise UnreadableSource(f"line {line} is not valid {name}; save the file as UTF-8") from error
    except (LookupError, ValueError) as error:
        raise UnreadableSource(f"its coding line names an unknown encoding, `{encoding}`") from error


def split_lines(text: str) -> list[str]:
    """At least one line. What the parser cannot take is replaced, one character for one."""
    if "\0" in text or not text.isascii():
        text = _UNPARSABLE.sub("\ufffd", text)
    return LINE_END.split(text) if "\r" in text else text.split("\n")
