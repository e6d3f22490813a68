"""Turns IPython's line syntax (`%magic`, `!shell`, `help?`) into Python, and keeps the Python in it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from gradsight.source.code import Code
from gradsight.source.lexing import Lexer, has_code, indent_of
from gradsight.source.names import bound_names
from gradsight.source.parsing import try_parse
from gradsight.source.stand_ins import UNPARSED, opaque_stand_in

# The line magics and aliases of IPython, ipykernel and common extensions, which work without their `%`.
AUTOMAGICS = frozenset(
    """
    alias alias_magic autoawait autocall automagic bookmark cat cd code_wrap colors conda config cp debug
    dhist dirs doctest_mode ed edit env exit gui hist history killbgscripts ldir lf lk ll load load_ext loadpy
    logoff logon logstart logstate logstop ls lsmagic lx macro magic mamba matplotlib micromamba mkdir mv
    notebook page pastebin pdb pdef pdoc pfile pinfo pinfo2 pip popd pprint precision prun psearch psource
    pushd pwd pycat pylab quickref quit recall rehashx reload_ext rep rerun reset reset_selective rm rmdir
    run save sc set_env store sx system tb time timeit unalias unload_ext uv who who_ls whos xdel xmode
    autosave clear cls connect_info copy ddir echo less man more qtconsole ren subshell
    aimport autoreload lprun memit mprun tensorboard
    """.split()
)
_WORD = re.compile(r"\s*(?P<name>[^\W\d]\w*)(?![\w.*])(?!\s*[=,])")
# Among other lines IPython wants the `%`, but a set-up line without it is no reason to fail a check.
_SET_UP = re.compile(
    r"""\s*(?:pip|conda|mamba|cd|ls|cat|cp|mv|rm|mkdir|env|run|load_ext|autoreload|matplotlib)
    \s+(?:[\w/~$"']|\.\.|\./|--?[a-zA-Z])""",
    re.VERBOSE,
)
_ESCAPES = ("%", "!", "?", ",", ";", "/")
_MAY_ASSIGN = re.compile(r"=\s*(?:[%!]|\\$)")
_ASSIGNMENT = re.compile(r"(?<![=!<>+\-*/%&|^@:])=(?!=)")
_ASSIGNED = re.compile(r"!(?!=)|%\s*[^\W\d]")
_HELP = re.compile(r"[\w*\]]\?\??\s*$")

_OPTION_VALUE = r"""\s*(?:"[^"]*"|'[^']*'|\S+)"""
_TIME = re.compile(r"%%?time(?:\s+--no-raise-error)?(?:\s+|$)")
# The magics that run a statement, and those of their options that take a value.
_OPTIONS = {
    "timeit": "nrpv",
    "prun": "lsTD",
    "debug": "b",
    "memit": "rti",
    "lprun": "fmTDu",
    "mprun": "fT",
}
_MEASURES = re.compile(
    "%%?(?:{})(?:\\s+|$)".format(
        "|".join(
            rf"{name}(?:\s+(?:-[a-zA-Z]*?[{letters}]{_OPTION_VALUE}|--?[a-zA-Z-]+))*"
            for name, letters in _OPTIONS.items()
        )
    )
)


def mask_automagic(code: Code, is_magic: Callable[[str], bool]) -> None:
    """A cell of one line may start with the name of a magic, without the `%`."""
    rows = [row for row, line in enumerate(code.lines) if has_code(line)]
    word = _WORD.match(code.lines[rows[0]]) if len(rows) == 1 else None
    if word is None or not is_magic(word["name"]):
        return
    row = rows[0]
    line, shift = code.lines[row], code.shifts[row]
    # `run(model)` may call a function that `import *` or `%run` has defined.
    if word["name"] == "time" or "(" not in line or try_parse(line.strip()) is None:
        start = word.start("name")
        code.lines[row], code.shifts[row] = f"{line[:start]}%{line[start:]}", shift - 1
        _mask_commands(code, row)
        code.shifts[row] = max(code.shifts[row], shift + 1)  # see `Code.shifts`


def has_set_up(header: str) -> bool:
    """Whether a statement follows the options of `%%timeit`."""
    prefix = _MEASURES.match(header)
    return prefix is not None and bool(try_parse(header[prefix.end() :]))


def mask_magics(code: Code) -> None:
    lines = code.lines
    lexer = Lexer()
    first = 0
    for row in range(len(lines)):
        if lexer.between_statements:
            first = row
            _mask_commands(code, row)
            if _SET_UP.match(lines[row]) and _is_no_python(lines[row]):
                _stand_in(code, row, len(indent_of(lines[row])), f"{UNPARSED}()")
        if _MAY_ASSIGN.search(lines[row]) and (start := _after_assignment(lines[row], lexer)):
            _mask_assigned(code, row, start)
        is_open = lexer.feed(lines[row]) < len(lines[row]) or not lexer.between_statements
        if not is_open and lines[row].rstrip().endswith("?") and _HELP.search(lines[row]):
            lines[first] = f"{indent_of(lines[first])}{UNPARSED}()"
            code.clear(first + 1, row + 1)


def _is_no_python(line: str) -> bool:
    """Whether the line is neither Python nor the start of a longer statement, such as `env if (`."""
    lexer = Lexer()
    lexer.feed(line)
    return not lexer.depth and try_parse(line.strip().removesuffix("\\") + " x" * lexer.joined) is None


def _after_assignment(line: str, lexer: Lexer) -> int | None:
    """The end of the line's first `=` that is outside brackets, strings and comments."""
    ahead, done = replace(lexer), 0
    for sign in _ASSIGNMENT.finditer(line):
        piece = line[done : sign.end()] + "\\"  # keeps a string open
        if ahead.feed(piece) < len(piece):
            break
        if not (ahead.depth or ahead.quote):
            return sign.end()
        done = sign.end()
    return None


def _mask_assigned(code: Code, row: int, start: int) -> None:
    """Masks a command on the right of an assignment: `files = !ls`, `loss = %time step()`."""
    while code.lines[row][start:].strip() == "\\" and row + 1 < len(code.lines):
        row, start = row + 1, 0
    line = code.lines[row]
    start = len(line) - len(line[start:].lstrip())
    if _ASSIGNED.match(line, start):
        timed = _TIME.match(line, start)
        value = _command(code, row, timed.end()) if timed else ""
        if timed and try_parse(f"_ = {value}"):
            code.overwrite(row, len(line[:start].encode()), len(line[: timed.end()].encode()))
        else:
            _stand_in(code, row, start, _opaque(_command(code, row, start)))


def _mask_commands(code: Code, row: int) -> None:
    """Masks the commands that start a statement. One may hold another, as `%time !ls` does."""
    while (stripped := code.lines[row].lstrip(" \t\f")).startswith(_ESCAPES):
        start = len(code.lines[row]) - len(stripped)
        command = _command(code, row, start)
        prefix = _TIME.match(code.lines[row], start) or _MEASURES.match(code.lines[row], start)
        statement = _command(code, row, prefix.end()) if prefix else ""
        if prefix and has_code(statement) and _runs_in_place(command, statement):
            code.cut(row, start, prefix.end())
        else:
            _stand_in(code, row, start, _opaque(command))


def _runs_in_place(command: str, statement: str) -> bool:
    body = try_parse(statement)
    if body is None:
        # Under `%time` a broken statement stays, so that its error is reported.
        word = _WORD.match(statement)
        return _TIME.match(command) is not None and not (word and word["name"] in AUTOMAGICS)
    # `%timeit` runs it in a function, so what it assigns is not seen outside.
    return not command.startswith("%timeit") or not bound_names(body)


def _opaque(command: str) -> str:
    """An unknown call that is given whatever the command could change."""
    prefix = _TIME.match(command) or _MEASURES.match(command)
    if prefix:
        body = try_parse(command[prefix.end() :])
    elif command.startswith("/"):  # `/f a b` calls `f(a, b)`
        body = try_parse(", ".join(command[1:].split()))
    else:
        body = try_parse(command[1:].partition(" ")[0]) if command.startswith((",", ";")) else None
    return opaque_stand_in(body or [], binds=False)


def _last_row(code: Code, row: int) -> int:
    while code.lines[row].endswith("\\") and row + 1 < len(code.lines):
        row += 1
    return row


def _command(code: Code, row: int, start: int) -> str:
    """The text of the command at `start`, with its continuation lines."""
    parts = [code.lines[row][start:], *code.lines[row + 1 : _last_row(code, row) + 1]]
    return " ".join(part.removesuffix("\\") for part in parts).strip()


def _stand_in(code: Code, row: int, start: int, text: str) -> None:
    code.clear(row + 1, _last_row(code, row) + 1)
    code.lines[row] = code.lines[row][:start] + text
