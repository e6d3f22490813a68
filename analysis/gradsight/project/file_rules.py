"""The rules about files and comments rather than gradients, and every rule by name."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import cache

from gradsight.project.errors import UsageError, suggestion
from gradsight.results.findings import Finding, Label, Severity
from gradsight.rules.catalogue import Rule, all_rules
from gradsight.source.errors import SourceTooLarge, UnreadableSource
from gradsight.source.limits import MAX_CODE_MB, MAX_DEPTH, MAX_NOTEBOOK_MB
from gradsight.source.spans import Problem, Span

SYNTAX_ERROR = Rule(
    "syntax-error",
    Severity.ERROR,
    "files",
    """A statement does not parse.

Why it matters: Python refuses the whole file. gradsight still checks the rest of it, and takes what the
statement assigns, and the objects whose methods it calls, as unknown. It also reports what marimo refuses
in a notebook, such as a name that two cells define.

Limits: the judge is the Python that runs gradsight, so newer syntax is reported too. Install gradsight on a
Python at least as new as the project's. Not shown in the editor, where other tools report it.
""",
)
UNREADABLE_FILE = Rule(
    "unreadable-file",
    Severity.ERROR,
    "files",
    """A file cannot be read as a script or a notebook.

Why it matters: nothing in it is checked. The message names the cause: permissions, binary data, an
encoding that Python would refuse, or a broken notebook.
""",
)
FILE_TOO_LARGE = Rule(
    "file-too-large",
    Severity.ERROR,
    "files",
    f"""A file is over the limit on size or nesting.

Why it matters: nothing in it is checked. Such a file is usually generated, and belongs under `exclude`.

Limits: {MAX_CODE_MB} MB of code, {MAX_NOTEBOOK_MB} MB for a notebook with its outputs, and {MAX_DEPTH} levels
of nesting, where each operator of a chain such as `a + b + c` and each `elif` is a level.
""",
)
UNCHECKED_CELL = Rule(
    "unchecked-cell",
    Severity.HINT,
    "files",
    """A notebook's cell seems to hold Python, and is not checked.

Why it matters: a bug in it goes unreported. The message names the cause: a cell magic such as `%%writefile`
or one that gradsight does not know, the cell's language, or a marimo cell that is disabled.

Limits: silent for shell, SQL, R and other cells that show no sign of Python.
""",
)
UNUSED_SUPPRESSION = Rule(
    "unused-suppression",
    Severity.HINT,
    "files",
    """A `# gradsight: ignore` comment silences nothing.

Why it matters: it would hide a later, real finding, or it misspells the rule that it was meant for.

Limits: silent in a file that has a syntax error.
""",
)

# These say that code went unchecked, so only ignoring them by name turns them off.
ALWAYS_SELECTED = frozenset(
    {SYNTAX_ERROR.name, UNREADABLE_FILE.name, FILE_TOO_LARGE.name, UNCHECKED_CELL.name}
)


@cache
def known_rules() -> dict[str, Rule]:
    own = (SYNTAX_ERROR, UNREADABLE_FILE, FILE_TOO_LARGE, UNCHECKED_CELL, UNUSED_SUPPRESSION)
    return dict(sorted({**all_rules(), **{rule.name: rule for rule in own}}.items()))


def expand_rules(names: Iterable[str]) -> frozenset[str]:
    """The rules meant by names of rules, of families, or `all`. Raises `UsageError`."""
    rules = known_rules()
    chosen: set[str] = set()
    for name in names:
        if name in rules:
            chosen.add(name)
        elif members := {rule.name for rule in rules.values() if name in (rule.family, "all", "ALL")}:
            chosen |= members
        else:
            hint = suggestion(name, {*rules, *(rule.family for rule in rules.values())})
            raise UsageError(f"unknown rule `{name}`{hint or '; `gradsight rule` lists them'}")
    return frozenset(chosen)


def syntax_finding(problem: Problem) -> Finding:
    version = "{}.{}".format(*sys.version_info)
    advice = f"if this is syntax newer than Python {version}, install gradsight on a newer Python"
    advice = "" if problem.is_certain else advice
    return Finding(SYNTAX_ERROR.name, SYNTAX_ERROR.severity, problem.message, Label(problem.span, ""), advice)


def unchecked_finding(problem: Problem) -> Finding:
    return Finding(UNCHECKED_CELL.name, UNCHECKED_CELL.severity, problem.message, Label(problem.span, ""))


def unreadable_finding(path: str, error: UnreadableSource) -> Finding:
    rule = FILE_TOO_LARGE if isinstance(error, SourceTooLarge) else UNREADABLE_FILE
    place = Label(Span(path, 0, 1, 1, 1, 1), "")
    return Finding(rule.name, rule.severity, f"the file is not checked: {error}", place)
