"""The names of languages, as notebooks, editors and cell magics give them."""

from __future__ import annotations

import re
from collections.abc import Iterable

OTHER_LANGUAGES = frozenset(
    """
    r ir sparkr julia scala sparkkernel sparkrkernel java kotlin groovy clojure c cpp c++
    cuda csharp c# fsharp f# go rust swift haskell ocaml ruby perl lua php fortran matlab octave stata sas
    wolfram javascript js typescript sql sparksql bash sh zsh shell shellscript powershell pwsh bat cmd
    markdown md html latex json yaml xml plaintext raw
    """.split()
)
_PYTHON = re.compile(r"python|pyspark|pypy|pyodide|^i?py\d*$", re.IGNORECASE)
_SIGN_OF_PYTHON = re.compile(
    r"\s*(?:import [\w.]+(?: as \w+|(?:, *[\w.]+)*) *(?:#|$)|from [\w.]+ import |def \w+\(.*\):)"
    r"|.*(?:\btorch\.\w|\.backward\(|\.zero_grad\()"
)


def is_python(language: str) -> bool:
    return not language or _PYTHON.search(language) is not None


def is_other_language(language: str) -> bool:
    """As in `R`, `C++17` and `julia-1.9`. A name that is neither this nor Python may be a dialect."""
    return re.sub(r"[-_ .\d].*", "", language.lower()) in OTHER_LANGUAGES


def shows_python(lines: Iterable[str]) -> bool:
    return any(map(_SIGN_OF_PYTHON.match, lines))
