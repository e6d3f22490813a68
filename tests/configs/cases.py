"""Reads values.md: programs that collect what their config libraries give them in the list `seen`."""

import ast
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

_HEADING_OR_BLOCK = re.compile(r"^## ([^\n]+)|^```\w+ (\S+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass
class Case:
    title: str
    files: dict[str, str] = field(default_factory=dict)
    args: tuple[str, ...] = ()
    seen: object = None


def read_cases():
    cases = []
    for title, name, text in _HEADING_OR_BLOCK.findall(Path(__file__).with_name("values.md").read_text()):
        if title:
            cases.append(Case(title))
        elif name == "args":
            cases[-1].args = tuple(shlex.split(text))
        elif name == "seen":
            cases[-1].seen = ast.literal_eval(text)
        else:
            cases[-1].files[name] = text
    return cases


CASES = read_cases()
