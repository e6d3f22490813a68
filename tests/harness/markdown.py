"""Reads a Markdown suite: each heading with Python blocks under it is a case."""

from __future__ import annotations

import io
import re
import tokenize
from dataclasses import dataclass, field
from pathlib import Path

from tests.harness.program import ENTRY, FACTS, State
from tests.harness.syntax import Place, statement_start

_HEADING_OR_BLOCK = re.compile(
    r"^#+ (?P<title>[^\n]+)|^```(?P<language>\w*)(?P<words>[^\n]*)\n(?P<code>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)
_MARKER = re.compile(r"# (expect:|hint:|state:|cause\b|TODO: gives)([^#]*)")
_FLAGS = {"hints", "libraries", "no-cuda", "no-run", "packages"}


@dataclass
class Case:
    title: str
    origin: str = ""  # "suite.md:12"
    files: dict[str, str] = field(default_factory=dict)
    proof: str = ""  # for torch only
    flags: set[str] = field(default_factory=set)
    expected: dict[Place, list[str]] = field(default_factory=dict)  # errors and warnings
    hints: dict[Place, list[str]] = field(default_factory=dict)
    causes: set[Place] = field(default_factory=set)
    states: dict[Place, State] = field(default_factory=dict)
    pinned_rules: dict[Place, list[str]] = field(default_factory=dict)  # today's wrong answers
    pinned_states: dict[Place, State] = field(default_factory=dict)


def read_suite(path: Path) -> list[Case]:
    return parse_suite(path.read_text(encoding="utf-8"), path.name)


def parse_suite(text: str, name: str = "suite") -> list[Case]:
    cases = [Case(name)]
    for match in _HEADING_OR_BLOCK.finditer(text):
        if match["title"]:
            line = text.count("\n", 0, match.start()) + 1
            cases.append(Case(match["title"], f"{name}:{line}"))
        elif match["language"] in ("py", "python"):
            _add_block(cases[-1], match["words"].split(), match["code"])
        elif match["language"] in ("yaml", "json", "toml") and match["words"].strip():
            cases[-1].files[match["words"].strip()] = match["code"]
    return [case for case in cases if case.files]


def _add_block(case: Case, words: list[str], code: str) -> None:
    if words == ["proof"]:
        case.proof += code
        return
    file = next((word for word in words if word.endswith(".py")), ENTRY)
    if unknown := set(words) - {file} - _FLAGS:
        raise ValueError(f"{case.origin}: unknown flag {unknown.pop()!r}")
    if file in case.files:
        raise ValueError(f"{case.origin}: two blocks are {file}; name one, or give it its own heading")
    case.flags |= set(words) & _FLAGS
    case.files[file] = code
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        if token.type == tokenize.COMMENT:
            for marker, rest in _MARKER.findall(token.string):
                place = file, statement_start(code, token.start[0])
                _add_marker(case, place, marker, rest.replace(",", " ").split())


def _add_marker(case: Case, place: Place, marker: str, words: list[str]) -> None:
    match marker:
        case "expect:":
            case.expected.setdefault(place, []).extend(words)
        case "hint:":
            case.hints.setdefault(place, []).extend(words)
        case "cause":
            case.causes.add(place)
        case "state:":
            case.states[place] = _state(case, words)
        case _ if any("=" in word for word in words):
            case.pinned_states[place] = _state(case, words)
        case _:
            case.pinned_rules[place] = [] if words == ["nothing"] else words


def _state(case: Case, words: list[str]) -> State:
    state = dict(word.partition("=")[::2] for word in words)
    if not state or not set(state) <= set(FACTS) or not all(state.values()):
        raise ValueError(f"{case.origin}: a state is FACT=VALUE pairs, of {', '.join(FACTS)}")
    return state
