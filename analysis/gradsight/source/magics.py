"""Turns a cell's IPython syntax into Python, leaving the Python in it where it stands."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gradsight.source.lexing import Lexer, indent_of
from gradsight.source.stand_ins import statement_stand_in

_CELL_MAGIC = re.compile(r"\s*%%(\w*)")
_RUNS_ITS_CELL = frozenset({"time", "timeit", "capture", "prun", "debug", "memit"})
_TIMED = re.compile(r"\s*%time\s+(?!-|(?:for|while|with|if)\b)\S")
_ESCAPE = re.compile(
    r"""\s*(?:
        [%!?]                                   # %magic, !shell, ?help
      | [\w., ]+=\s*[%!]                        # files = !ls
      | [\w.*\[\]]+\?\??\s*$                    # help?
      | (?:pip|conda|mamba|cd|ls|cat|cp|mv|rm|mkdir|env|run|load_ext|autoreload|matplotlib)
        \s+(?:[\w/~$"']|\.\.|\./|--?[a-zA-Z])   # a magic without its percent sign
    )""",
    re.VERBOSE,
)


def is_python_cell(lines: Sequence[str]) -> bool:
    """False under a cell magic that takes the cell as text, such as `%%bash`."""
    for line in lines:
        if line.strip() and not line.lstrip().startswith("#"):
            magic = _CELL_MAGIC.match(line)
            return magic is None or magic[1] in _RUNS_ITS_CELL
    return True


def mask_magics(lines: Sequence[str]) -> list[str]:
    masked = []
    lexer = Lexer()
    continued = False
    for line in lines:
        if continued or (lexer.between_statements and _CELL_MAGIC.match(line)):
            continued = line.endswith("\\")
            masked.append("")
            continue
        if lexer.between_statements and _TIMED.match(line):
            line = line.replace("%time", "pass;", 1)
        elif lexer.between_statements and _ESCAPE.match(line):
            continued = line.endswith("\\")
            line = indent_of(line) + statement_stand_in(line.strip())
        lexer.feed(line)
        masked.append(line)
    return masked
