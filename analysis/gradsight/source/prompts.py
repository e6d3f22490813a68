"""Strips the prompts from code that was pasted from a console, as IPython does."""

from __future__ import annotations

import re

from gradsight.source.code import Code
from gradsight.source.lexing import Lexer

_PYTHON = re.compile(r"[ \t]*(?:(?P<first>>>>)|\.\.\.(?!\.*:))[ \t]?")
_IPYTHON = re.compile(r"[ \t]*(?:(?:\[nav\] |\[ins\] )?In \[\d+\]: |\.{3,}: ?)")


def strip_prompts(code: Code) -> None:
    if any(">>>" in line for line in code.lines):
        prompts = _python_prompts(code.lines)
        if any(prompt["first"] for prompt in prompts.values()):  # else `...` is the Ellipsis
            for row, prompt in prompts.items():
                code.cut(row, 0, prompt.end())
    start = next((row for row, line in enumerate(code.lines) if line.strip()), 0)
    if any(map(_IPYTHON.match, code.lines[start : start + 2])) and not _in_string(code.lines[start]):
        for row, line in enumerate(code.lines):
            if found := _IPYTHON.match(line):
                code.cut(row, 0, found.end())


def prompt_of(line: str) -> str:
    found = _PYTHON.match(line) or _IPYTHON.match(line)
    return found[0] if found else ""


def _in_string(first_line: str) -> bool:
    """Whether the line opens a string that shows a session, and is not part of one."""
    lexer = Lexer()
    lexer.feed(first_line)
    return bool(lexer.quote) and not _IPYTHON.match(first_line)


def _python_prompts(lines: list[str]) -> dict[int, re.Match[str]]:
    """The prompts by row. Those inside a string are a doctest's, unless the string opened after a prompt."""
    prompts = {}
    lexer = Lexer()
    prompted = False
    for row, line in enumerate(lines):
        prompt = _PYTHON.match(line) if prompted or not lexer.quote else None
        if not lexer.quote:
            prompted = prompt is not None
        if prompt:
            prompts[row] = prompt
        lexer.feed(line)
    return prompts
