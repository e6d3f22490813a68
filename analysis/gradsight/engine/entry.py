"""Analyses one entry file: its top level, then each definition that this did not reach."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Final

from gradsight.engine.early_exit import exit_point_of
from gradsight.engine.freezing import freeze
from gradsight.engine.joining import with_option_defaults
from gradsight.engine.merging import distinct_findings
from gradsight.engine.observers import FactObserver
from gradsight.engine.reports import Claim, Continuation, Detail, EngineOptions, EntryReport, EntryStep
from gradsight.engine.runs import Foreseen, Runner, on_deep_stack
from gradsight.interp.context import Stop
from gradsight.results.absence import Absence
from gradsight.results.coverage import PossibleCaller
from gradsight.results.crashes import CrashHandler, contained, reraise
from gradsight.results.explanations import BackwardReach, EntryExplanation, EntryKind
from gradsight.results.findings import Finding
from gradsight.results.runs import ParameterRow
from gradsight.rules.absence import absences_in
from gradsight.rules.editing.budget import SearchExhausted, limited_search
from gradsight.rules.findings import run_rules, with_fixes
from gradsight.rules.reporting import Violation
from gradsight.rules.syntax import Code
from gradsight.rules.training_steps import training_steps
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.trace.trace import Trace
from gradsight.views.callers import callee_of, possible_callers
from gradsight.views.facts import explanations
from gradsight.views.inferred_parameters import inferred_rows
from gradsight.views.parameters import backward_reaches

_NO_SEARCH: Final = "the search for fixes stopped before this one, as the file has too many findings"


def _completed(
    finding: Finding, violation: Violation, sources: SourceStore, on_crash: CrashHandler
) -> Finding:
    with contained(on_crash, f"a fix for `{finding.rule}`"):
        try:
            return with_fixes(finding, violation, Code(sources))
        except SearchExhausted:
            return finding._replace(notes=(*finding.notes, _NO_SEARCH))
    return finding


def completed_findings(
    violations: dict[Finding, Violation], sources: SourceStore, on_crash: CrashHandler
) -> tuple[Finding, ...]:
    with limited_search():
        kept = distinct_findings(violations)
        return tuple(_completed(finding, violations[finding], sources, on_crash) for finding in kept)


def _continuation(runner: Runner, claimed: dict[Finding, Violation]) -> Continuation:
    with limited_search():
        claims = tuple(
            Claim(_completed(finding, violation, runner.sources, runner.on_crash), violation.absence)
            for finding, violation in claimed.items()
        )
    return Continuation(runner.later, claims, frozenset(runner.tested), runner.selects, runner.steps)


def _quick_hover(runner: Runner, options: EngineOptions, place: tuple[int, int]) -> EntryReport:
    observer, file = FactObserver(options.focus, True, place), runner.file
    exit_point = exit_point_of(file, file.tree_line(*place)) if options.stands_alone else None
    stop = Stop(exit_point, observer.is_finished) if exit_point else None
    rows: list[EntryExplanation] = []
    callers: list[PossibleCaller] = []
    code = Code(runner.sources)
    for log, entry, top_level, sees_every_path, _ in runner.runs(observer, stop):
        if top_level or observer.has_observations:
            observer.flush(log)
            trace = freeze(log)
            rows += explanations(trace, code, entry)
            callers += possible_callers(trace, code) if top_level else ()
        if rows and entry is EntryKind.PROGRAM:  # nothing later would count against these
            rows = list(with_option_defaults(rows, log.options_tested, unconfirmed=not sees_every_path))
            break
    return EntryReport(runner.file.path, (), runner.reads, tuple(rows), callers=tuple(callers))


def _first_run(runner: Runner, options: EngineOptions) -> EntryReport:
    observer = FactObserver(options.focus, True, None)
    run, rows = next(runner.runs(observer)), []
    if observer.has_observations:
        observer.flush(run.log)
        rows = list(explanations(freeze(run.log), Code(runner.sources), run.entry))
    explained = with_option_defaults(rows, run.log.options_tested, unconfirmed=not run.sees_every_path)
    return EntryReport(runner.file.path, (), runner.reads, explained)


def _entry_steps(trace: Trace, code: Code, entry: EntryKind) -> Iterator[EntryStep]:
    for at, lost in training_steps(trace, code):
        yield EntryStep(at.span, entry, lost is None, callee_of(at) if entry is EntryKind.NO_CALLER else None)


def _analyse(runner: Runner, options: EngineOptions, on_foreseen: Foreseen | None) -> EntryReport:
    expressions = options.detail >= Detail.EXPRESSIONS
    observer = (
        FactObserver(options.focus, expressions, None) if options.detail >= Detail.ASSIGNMENTS else None
    )
    findings: dict[Finding, Violation] = {}
    claimed: dict[Finding, Violation] = {}  # what never happens with the given options
    absences: frozenset[Absence] = frozenset()
    rows: list[EntryExplanation] = []
    backwards: dict[Span, BackwardReach] = {}
    steps: dict[EntryStep, None] = {}
    callers: dict[PossibleCaller, None] = {}
    parameters: tuple[ParameterRow, ...] = ()
    sources, later = runner.sources, options.later_run
    code = Code(sources)
    runs = runner.later_runs(later, observer) if later else runner.first_runs(observer, None, on_foreseen)
    for log, entry, top_level, sees_every_path, novelty in runs:
        if observer is not None:
            observer.flush(log)
        if not (log.events or (top_level and log.unknown_calls)):
            continue
        trace = freeze(log)
        found = run_rules(trace, code, top_level, sees_every_path, runner.on_crash)
        if not sees_every_path:
            claims = {finding: one for finding, one in found.items() if one.claims_absence}
            found = {finding: one for finding, one in found.items() if finding not in claims}
            claimed |= claims if novelty is None else {}
        elif top_level and novelty is None and later and later.takes_the_rest:
            absences = absences_in(trace)
        findings |= found if novelty is None else novelty.admitted(found, sources)
        with contained(runner.on_crash, "the count of training steps"):
            steps.update(dict.fromkeys(_entry_steps(trace, code, entry)))
            callers.update(dict.fromkeys(possible_callers(trace, code) if top_level else ()))
        if observer is not None:
            with contained(runner.on_crash, "the explanations"):
                rows += explanations(trace, code, entry)
                for row in backward_reaches(trace, options.focus) if expressions else ():
                    backwards.setdefault(row.span, row)
                if expressions and entry is EntryKind.PROGRAM:
                    parameters = inferred_rows(trace, code)
    return EntryReport(
        runner.file.path,
        completed_findings(findings, sources, runner.on_crash),
        runner.reads,
        tuple(rows),
        tuple(backwards.values()),
        steps=tuple(steps),
        callers=tuple(callers),
        parameters=parameters,
        has_relative_imports=any(
            type(each) is ast.ImportFrom and each.level for each in runner.file.tree.body
        ),
        continuation=_continuation(runner, claimed) if runner.later or later else Continuation(),
        absences=absences,
    )


def analyse_entry(
    path: str,
    sources: SourceStore,
    options: EngineOptions,
    cancelled: Callable[[], bool] | None = None,
    on_crash: CrashHandler = reraise,
    on_foreseen: Foreseen | None = None,
) -> EntryReport:
    """Raises `gradsight.results.cancellation.Cancelled` soon after `cancelled` turns true.

    The report lacks what belongs to each part whose crash `on_crash` takes without raising.
    If it has a continuation, `join_runs` completes it with the reports of those runs.
    """
    runner = Runner(path, sources, options, cancelled, on_crash)

    def analyse() -> EntryReport:
        if options.hover_line is not None:
            return _quick_hover(runner, options, options.hover_line)
        if options.first_run_only:
            return _first_run(runner, options)
        return _analyse(runner, options, on_foreseen)

    return on_deep_stack(analyse)._replace(lookups=runner.installed.lookups())
