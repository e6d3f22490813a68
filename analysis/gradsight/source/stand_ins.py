"""Code to parse in place of a statement that cannot be parsed.

Leaving the statement out would raise false alarms: a half-typed `loss.backward(` is still a backward.
So what it assigns becomes unknown, and the objects whose methods it calls go to an unknown function.
"""

from __future__ import annotations

import ast
import builtins
import keyword
import re
from collections.abc import Sequence

from gradsight.source.names import global_uses

UNPARSED = "__unparsed__"  # never defined, so unknown to the interpreter

_NAME = r"[A-Za-z_]\w{0,200}"
_DOTTED = rf"{_NAME}(?:\.{_NAME}){{0,20}}"
_TARGETS = re.compile(
    rf"({_DOTTED}(?: *, *{_DOTTED}){{0,20}}) *(?:(?::[^=]*|[-+*/@%&|^]{{0,2}})=(?!=))", re.ASCII
)
_BINDER = re.compile(rf"(?:async +)?(?:def|class|for|type) +({_NAME}(?: *, *{_NAME}){{0,20}})", re.ASCII)
_RECEIVER = re.compile(rf"(?<![\w.])({_NAME})(?:\.{_NAME}){{1,20}}\(", re.ASCII)
_FIRST_WORD = re.compile(r"(?:async +)?(\w*)")
_HEADERS = {
    "if": f"if {UNPARSED}:",
    "elif": f"elif {UNPARSED}:",
    "else": "else:",
    "while": f"while {UNPARSED}:",
    "try": "try:",
    "except": f"except {UNPARSED}:",
    "finally": "finally:",
}


def statement_stand_in(code: str) -> str:
    receivers = [name for name in dict.fromkeys(_RECEIVER.findall(code)) if not keyword.iskeyword(name)]
    call = f"{UNPARSED}({', '.join(receivers)})"
    if _first_word(code) == "return":
        return f"return {call}"
    targets = _bound_names(code)
    return f"{targets} = {call}" if targets else call


def opaque_stand_in(body: Sequence[ast.stmt], binds: bool) -> str:
    """A stand-in for statements that parse, but may or may not run."""
    uses = global_uses(body)
    bound = sorted({use.name for use in uses if use.binds})
    read = sorted({use.name for use in uses}.difference(bound, dir(builtins), [UNPARSED]))
    call = f"{UNPARSED}({', '.join(read)})"
    return " = ".join([*bound, call]) if binds else call


def header_stand_in(code: str) -> str | None:
    """A stand-in for a block's broken header, if the body still makes sense without it."""
    word = _first_word(code)
    if word == "for":
        return f"for {_bound_names(code) or '_'} in {UNPARSED}:"
    return _HEADERS.get(word)


def _first_word(code: str) -> str:
    match = _FIRST_WORD.match(code)
    return match[1] if match else ""


def _bound_names(code: str) -> str:
    match = _BINDER.match(code) or _TARGETS.match(code)
    if match is None or any(map(keyword.iskeyword, re.findall(r"\w+", match[1]))):
        return ""
    return match[1]
