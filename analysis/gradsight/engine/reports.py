"""What an entry file gives, or one of its runs. It is plain data, to be cached and sent between processes."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from gradsight.resolve.description import Lookups
from gradsight.resolve.launch import Launch
from gradsight.results.absence import Absence
from gradsight.results.coverage import Callee, PossibleCaller
from gradsight.results.explanations import BackwardReach, EntryExplanation, EntryKind
from gradsight.results.findings import Finding
from gradsight.results.runs import ParameterRow
from gradsight.source.spans import Span
from gradsight.trace.options import Option


class Detail(IntEnum):
    """How much to record; each level includes those before it."""

    FINDINGS = 0
    ASSIGNMENTS = 1  # for `explain`
    EXPRESSIONS = 2  # for hovers and lenses


Skipped = tuple[tuple[str, tuple[int, ...]], ...]  # in each body that has run; see `executed.py`


class Variant(NamedTuple):
    """Another value for a selector."""

    option: Option
    value: str
    is_file: bool
    functions: tuple[str, ...]  # the methods of the class that the value names, or its function
    skipped: Skipped  # by the run that found the value on offer


class Progress(NamedTuple):
    """How far a file's definitions without a caller have got; see `parts.py`."""

    follows_defaults: bool
    parts: int = 0  # that have ended
    reached: tuple[tuple[int, ...], ...] = ()
    exceeded: tuple[tuple[str, int, int], ...] = ()  # a file, a definition in it, and too few steps for that
    long_runs: int = 0
    installed_steps: int = 0


class LaterRun(NamedTuple):
    """A run with the options unknown, or a further part of a run. This is all that it needs of others."""

    pinned: tuple[Option, ...]  # selectors, which keep their defaults
    given_up: tuple[str, ...]  # calls into installed code that are not worth another try
    takes_the_rest: bool  # it runs the definitions that it does not reach, and plans the variants
    variant: Variant | None = None
    resumes: Progress | None = None  # it runs only the definitions that are left then


def is_first_run(run: LaterRun | None) -> bool:
    """Whether it is the run with the options' defaults, or a part of that."""
    return run is None or (run.resumes is not None and run.resumes.follows_defaults)


class EngineOptions(NamedTuple):
    source_roots: tuple[str, ...] = ()  # searched for imports after the script's own folder
    python: str | None = None  # the user's interpreter or environment; never started
    cuda: bool = True  # whether the program may run on CUDA
    cache_folder: str | None = None  # for jedi's answers
    detail: Detail = Detail.FINDINGS
    focus: frozenset[str] = frozenset()  # the files to explain
    # For a quick hover: only this cell and line are explained, and the analysis stops once it has an answer.
    hover_line: tuple[int, int] | None = None
    stands_alone: bool = False  # no file imports the hovered one, so its own text shows all its callers
    first_run_only: bool = False  # only explanations, and only of the top level with its options' defaults
    launch: Launch = Launch()
    later_run: LaterRun | None = None  # in place of the run with the options' defaults


class EntryStep(NamedTuple):
    """A training step as one entry point saw it."""

    span: Span
    entry: EntryKind
    followed: bool
    callee: Callee | None = None  # the entry point, where it has no caller


class Claim(NamedTuple):
    """A finding that stands only if the run with the options unknown shows the same absences."""

    finding: Finding
    absences: frozenset[Absence]


class Continuation(NamedTuple):
    """What a run leaves to later ones."""

    runs: tuple[LaterRun, ...] = ()
    claims: tuple[Claim, ...] = ()
    options: frozenset[Option] = frozenset()  # whose defaults decided something
    selects: bool = False  # some are selectors, for whose other values no run confirms a fact
    steps: int = 0  # that its program took


class EntryReport(NamedTuple):
    path: str
    findings: tuple[Finding, ...] = ()
    reads: frozenset[str] = frozenset()  # every workspace path read or looked for, present or not
    explanations: tuple[EntryExplanation, ...] = ()
    backwards: tuple[BackwardReach, ...] = ()
    lookups: Lookups | None = None  # in the environment
    steps: tuple[EntryStep, ...] = ()
    callers: tuple[PossibleCaller, ...] = ()  # those of its top level
    has_relative_imports: bool = False  # so it runs only with `-m`
    parameters: tuple[ParameterRow, ...] = ()  # of its top level, with its options' defaults
    continuation: Continuation = Continuation()
    absences: frozenset[Absence] = frozenset()  # that a later run has shown
