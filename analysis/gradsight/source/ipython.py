"""Reads the cells of one notebook, in order, the way that IPython does."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from gradsight.source.code import Code
from gradsight.source.languages import OTHER_LANGUAGES, shows_python
from gradsight.source.lexing import has_code
from gradsight.source.magics import AUTOMAGICS, has_set_up, mask_automagic, mask_magics
from gradsight.source.names import Use, bound_names, global_uses, rename, words_in
from gradsight.source.parsing import parse_tolerantly, try_parse
from gradsight.source.prompts import strip_prompts
from gradsight.source.stand_ins import opaque_stand_in

_CELL_MAGIC = re.compile(r"%%(?!\w+\?)(?P<name>\S*)")
# Databricks and Zeppelin name a cell's language with one percent sign.
_LANGUAGE_MAGIC = re.compile(r"%(?P<name>sql|md|md-sandbox|sh|scala|r|fs|skip)(?P<rest>\s.*|)$")
_PYTHON_MAGIC = re.compile(r"%(?:python|pyspark)\s*$")
# These run their cell in the notebook's own namespace.
_RUNS_ITS_CELL = frozenset(
    """
    time timeit capture prun debug memit mprun pyspark local snakeviz pyinstrument memray_flamegraph scalene
    wandb notify
    """.split()
)
# These take their cell as text, or run it in another process.
_TAKES_TEXT = OTHER_LANGUAGES | {
    *"! sx system script writefile file svg md-sandbox fs skip bigquery configure cython".split(),
    *"python python2 python3 pypy".split(),
}
_RUNS_PYTHON = re.compile(r"%%(?:(?:script\s+\S*)?(?:python|pypy)|(?:write)?file\s.*\.py\b)")
_DEFINES_MAGIC = re.compile(r"\s*%?(?:alias|alias_magic|macro|load_ext)\s+(?:-\w+\s+)*(\w+)")


class Cell(NamedTuple):
    code: Code
    unread: tuple[int, str] | None = None  # the row and name of a cell magic that hides Python code


class Shell:
    """Remembers what earlier cells define, since a variable hides the magic of its name."""

    def __init__(self) -> None:
        self._magics = set(AUTOMAGICS)
        self._bound: set[str] = set()
        self._unseen: list[Code] = []  # parsed only when a name is asked about
        self._renamed: set[str] = set()

    def read(self, lines: Sequence[str], dedent: bool = True) -> Cell:
        code = Code.of(lines)
        strip_prompts(code)
        timers = []
        while True:
            if dedent or any(code.shifts):
                code.dedent()
            row = next((row for row, line in enumerate(code.lines) if has_code(line)), 0)
            name = _cell_magic(code.lines[row:])
            if name not in _RUNS_ITS_CELL:
                break
            if name == "timeit":
                timers.append((row, code.lines[row], code.shifts[row]))
            code.lines[row] = ""
            strip_prompts(code)
        if name is not None:
            return _skipped(code, row, name)
        mask_automagic(code, lambda word: word in self._magics and not self._is_bound(word))
        self._magics.update(found[1] for line in lines if (found := _DEFINES_MAGIC.match(line)))
        for row, line, shift in timers:  # a set-up statement may stand beside it
            if has_set_up(line):
                code.lines[row], code.shifts[row] = line, shift
        mask_magics(code)
        if timers:
            self._keep_local(code)
        else:
            self._unseen.append(code)
        return Cell(code)

    def _is_bound(self, name: str) -> bool:
        while self._unseen:
            self._bound |= bound_names(try_parse("\n".join(self._unseen.pop().lines)) or [])
        return name in self._bound

    def _keep_local(self, code: Code) -> None:
        """`%%timeit` runs its cell as a function, so it assigns none of the notebook's variables."""
        body = try_parse("\n".join(code.lines)) or []
        if any(isinstance(node, ast.Global) for statement in body for node in ast.walk(statement)):
            return
        uses: dict[str, list[Use]] = {name: [] for name in sorted(bound_names(body)) if self._is_bound(name)}
        for use in global_uses(body):
            uses.get(use.name, []).append(use)
        self._renamed |= self._bound | words_in(code.lines)
        for own in uses.values():
            rename(code, own, self._renamed)


def _cell_magic(lines: Sequence[str]) -> str | None:
    if magic := _CELL_MAGIC.match(lines[0]):
        return magic["name"]
    if _PYTHON_MAGIC.match(lines[0]):
        return "pyspark"
    magic = _LANGUAGE_MAGIC.match(lines[0])
    # `%sql select 1` is also a line magic, which Python may follow.
    if magic and not (magic["rest"].strip() and _python_in(lines[1:]) is not None):
        return magic["name"]
    return None


def _python_in(lines: Sequence[str]) -> list[ast.stmt] | None:
    code = Code.of(lines)
    code.dedent()
    mask_magics(code)
    return try_parse("\n".join(code.lines))


def _skipped(code: Code, row: int, name: str) -> Cell:
    header, rest = code.lines[row], code.lines[row + 1 :]
    # A magic that is not known may well run its cell.
    body = None if name.lower() in _TAKES_TEXT else _python_in(rest)
    code = _stand_in(len(code.lines), row, body)
    is_python = body or shows_python(rest) or (_RUNS_PYTHON.match(header) and any(map(has_code, rest)))
    is_prose = name.lower() in ("md", "md-sandbox", "markdown", "html", "latex")
    return Cell(code, (row, header.split()[0]) if is_python and not is_prose else None)


def _stand_in(length: int, row: int, body: list[ast.stmt] | None) -> Code:
    code = Code.of([""] * length)
    if body:
        code.lines[row], code.shifts[row] = opaque_stand_in(body, binds=True), 1
    return code


def dialect_stand_in(lines: Sequence[str]) -> Code:
    """For a cell whose kernel adds to Python, or reads it in a way of its own."""
    body = _python_in(lines)
    if body is None:  # a rule of Python that the dialect breaks hides none of the other statements
        body = parse_tolerantly(lines)[0].body
    return _stand_in(len(lines), 0, body)


def is_plain_python(lines: Sequence[str], language: str) -> bool:
    """Whether a cell of a kernel that is not known to run Python can be read as Python."""
    body = try_parse("\n".join(Shell().read(lines).code.lines))
    nodes = (node for statement in body or () for node in ast.walk(statement))
    is_sage = "sage" in language.lower()  # where `^` is a power
    return body is not None and not (is_sage and any(isinstance(node, ast.BitXor) for node in nodes))
