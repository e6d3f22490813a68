"""Analyses one entry file: its top level, then each definition that this did not reach."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Final

from gradsight.engine.early_exit import exit_point_of
from gradsight.engine.freezing import freeze
from gradsight.engine.merging import distinct_findings
from gradsight.engine.observers import FactObserver
from gradsight.engine.reports import Detail, EngineOptions, EntryReport, EntryStep
from gradsight.engine.runs import Run, Runner, on_deep_stack
from gradsight.interp.context import Stop
from gradsight.results.coverage import PossibleCaller
from gradsight.results.crashes import CrashHandler, contained, reraise
from gradsight.results.explanations import BackwardReach, EntryExplanation, EntryKind, TensorFacts
from gradsight.results.findings import Finding
from gradsight.results.runs import ParameterRow
from gradsight.rules.editing.budget import SearchExhausted, limited_search
from gradsight.rules.findings import run_rules, with_fixes
from gradsight.rules.reporting import Violation
from gradsight.rules.syntax import Code
from gradsight.rules.training_steps import training_steps
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.trace.options import Option, option_assumptions
from gradsight.trace.trace import Trace
from gradsight.views.callers import callee_of, possible_callers
from gradsight.views.facts import explanations
from gradsight.views.inferred_parameters import inferred_rows
from gradsight.views.parameters import backward_reaches

# Is given what `first_run_only` would report, and the findings that are worth showing before the rest.
FirstRunHandler = Callable[[EntryReport, tuple[Finding, ...]], None]

_LONG_RUN_STEPS: Final = 1000
_NO_SEARCH: Final = "the search for fixes stopped before this one, as the file has too many findings"


def _with_option_defaults(
    rows: list[EntryExplanation], options: set[Option], unconfirmed: bool = False
) -> list[EntryExplanation]:
    """A fact rests on the options' defaults when the run without them does not confirm it."""
    general = {
        (row.span, row.is_target): (row.facts.requires_grad, row.facts.is_leaf)
        for explained in rows
        if explained.entry is EntryKind.OTHER_OPTIONS
        and isinstance((row := explained.explanation).facts, TensorFacts)
    }
    result = []
    for explained in rows:
        row = explained.explanation
        if explained.entry is EntryKind.PROGRAM and isinstance(facts := row.facts, TensorFacts):
            flags = facts.requires_grad, facts.is_leaf
            differs = unconfirmed or general.get((row.span, row.is_target), flags) != flags
            if flags != (None, None) and differs:
                assumes = facts.assumes + option_assumptions(options)
                explained = explained._replace(
                    explanation=row._replace(facts=facts._replace(assumes=assumes))
                )
        result.append(explained)
    return result


def completed_findings(
    violations: dict[Finding, Violation], sources: SourceStore, on_crash: CrashHandler
) -> tuple[Finding, ...]:
    def completed(finding: Finding) -> Finding:
        with contained(on_crash, f"a fix for `{finding.rule}`"):
            try:
                return with_fixes(finding, violations[finding], Code(sources))
            except SearchExhausted:
                return finding._replace(notes=(*finding.notes, _NO_SEARCH))
        return finding

    with limited_search():
        return tuple(map(completed, distinct_findings(violations)))


def _quick_hover(runner: Runner, options: EngineOptions, place: tuple[int, int]) -> EntryReport:
    observer, file = FactObserver(options.focus, True, place), runner.file
    exit_point = exit_point_of(file, file.tree_line(*place)) if options.stands_alone else None
    stop = Stop(exit_point, observer.is_finished) if exit_point else None
    rows: list[EntryExplanation] = []
    callers: list[PossibleCaller] = []
    code = Code(runner.sources)
    for log, entry, top_level, sees_every_path, *_ in runner.runs(observer, stop):
        if top_level or observer.has_observations:
            observer.flush(log)
            trace = freeze(log)
            rows += explanations(trace, code, entry)
            callers += possible_callers(trace, code) if top_level else ()
        if rows and entry is EntryKind.PROGRAM:  # nothing later would count against these
            rows = _with_option_defaults(rows, log.options_tested, unconfirmed=not sees_every_path)
            break
    return EntryReport(runner.file.path, (), runner.reads, tuple(rows), callers=tuple(callers))


def _first_run_report(runner: Runner, run: Run, rows: list[EntryExplanation]) -> EntryReport:
    rows = _with_option_defaults(rows, run.log.options_tested, unconfirmed=not run.sees_every_path)
    return EntryReport(runner.file.path, (), runner.reads, tuple(rows), lookups=runner.installed.lookups())


def _early_findings(run: Run, findings: dict[Finding, Violation]) -> tuple[Finding, ...]:
    """Without their fixes. There are none if the other runs will not take long."""
    is_long_wait = run.steps >= _LONG_RUN_STEPS and not run.sees_every_path
    return tuple(distinct_findings(findings)) if is_long_wait else ()


def _first_run(runner: Runner, options: EngineOptions) -> EntryReport:
    observer = FactObserver(options.focus, True, None)
    run, rows = next(runner.runs(observer)), []
    if observer.has_observations:
        observer.flush(run.log)
        rows = list(explanations(freeze(run.log), Code(runner.sources), run.entry))
    return _first_run_report(runner, run, rows)


def _entry_steps(trace: Trace, code: Code, entry: EntryKind) -> Iterator[EntryStep]:
    for at, lost in training_steps(trace, code):
        yield EntryStep(at.span, entry, lost is None, callee_of(at) if entry is EntryKind.NO_CALLER else None)


def _analyse(
    runner: Runner, sources: SourceStore, options: EngineOptions, on_first_run: FirstRunHandler | None
) -> EntryReport:
    expressions = options.detail >= Detail.EXPRESSIONS
    observer = (
        FactObserver(options.focus, expressions, None) if options.detail >= Detail.ASSIGNMENTS else None
    )
    findings: dict[Finding, Violation] = {}
    unconfirmed: dict[Finding, Violation] = {}  # what never happens with the given options
    rows: list[EntryExplanation] = []
    backwards: dict[Span, BackwardReach] = {}
    steps: dict[EntryStep, None] = {}
    callers: dict[PossibleCaller, None] = {}
    parameters: tuple[ParameterRow, ...] = ()
    tested: set[Option] = set()
    selected: set[Option] = set()
    code = Code(sources)
    for run in runner.runs(observer):
        log, entry, top_level, sees_every_path, selectors, novelty, _ = run
        tested |= log.options_tested if novelty is None else set()
        selected |= selectors
        if observer is not None:
            observer.flush(log)
        if not (log.events or (top_level and log.unknown_calls)):
            continue
        trace = freeze(log)
        found = run_rules(trace, code, top_level, sees_every_path, runner.on_crash)
        if not sees_every_path:
            claims = {finding: one for finding, one in found.items() if one.claims_absence}
            found = {finding: one for finding, one in found.items() if finding not in claims}
            unconfirmed |= claims if novelty is None else {}
        elif top_level and unconfirmed:
            findings |= {
                finding: one for finding, one in unconfirmed.items() if one.absence and one.absence(trace)
            }
            unconfirmed.clear()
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
                    if on_first_run is not None:
                        on_first_run(_first_run_report(runner, run, rows), _early_findings(run, findings))
    return EntryReport(
        runner.file.path,
        completed_findings(findings, sources, runner.on_crash),
        runner.reads,
        tuple(_with_option_defaults(rows, tested, unconfirmed=bool(selected))),
        tuple(backwards.values()),
        steps=tuple(steps),
        callers=tuple(callers),
        parameters=parameters,
        has_relative_imports=any(
            type(each) is ast.ImportFrom and each.level for each in runner.file.tree.body
        ),
    )


def analyse_entry(
    path: str,
    sources: SourceStore,
    options: EngineOptions,
    cancelled: Callable[[], bool] | None = None,
    on_crash: CrashHandler = reraise,
    on_first_run: FirstRunHandler | None = None,
) -> EntryReport:
    """Raises `gradsight.results.cancellation.Cancelled` soon after `cancelled` turns true.

    The report lacks what belongs to each part whose crash `on_crash` takes without raising.
    At `Detail.EXPRESSIONS`, `on_first_run` may be called on the way.
    """
    runner = Runner(path, sources, options, cancelled, on_crash)

    def analyse() -> EntryReport:
        if options.hover_line is not None:
            return _quick_hover(runner, options, options.hover_line)
        if options.first_run_only:
            return _first_run(runner, options)
        return _analyse(runner, sources, options, on_first_run)

    return on_deep_stack(analyse)._replace(lookups=runner.installed.lookups())
