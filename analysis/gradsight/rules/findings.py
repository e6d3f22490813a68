"""Runs every rule on the trace of an entry point, and turns their violations into findings."""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.coverage import STEP_VARIANT
from gradsight.results.crashes import CrashHandler
from gradsight.results.findings import Entry, Finding, Fix, Label, Severity
from gradsight.results.witness import NoError
from gradsight.rules.catalogue import all_checkers
from gradsight.rules.evidence import entry_frame
from gradsight.rules.reporting import Checker, Family, Violation
from gradsight.rules.syntax import Code
from gradsight.source.spans import Edit, Span
from gradsight.trace.events import Event
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace, derived

_MOST_FIXES = 5  # each costs a run of the probe
_ON_CUDA = "on the CPU nothing is copied, so the program works there"
_ABOUT_THE_CALL = (Family.LOOP, Family.HINTS)  # they fault the call itself, so never one of a framework


@derived
def _events_by_time(trace: Trace) -> dict[int, Event]:
    return {event.at.time: event for events in trace.events.values() for event in events}


def _calls(at: ProgramPoint, place: Span) -> tuple[Span, ...]:
    by_user = (frame.call for frame in at.frame.chain() if frame.parent and not frame.parent.framework)
    innermost: dict[str, Span] = {}
    for span in (place, at.span, *filter(None, by_user)):
        innermost.setdefault(span.path, span)
    return tuple(innermost.values())[1:]


@derived
def _installed_calls(trace: Trace) -> set[Span]:
    return {event.at.span for event in _events_by_time(trace).values() if event.at.frame.is_installed}


def _has_outside_cause(report: Violation, trace: Trace) -> bool:
    """What installed code does wrong by itself is not the user's to change."""
    calls = _installed_calls(trace)
    return any(span != report.at.span and span not in calls for span, _ in report.causes)


def _finding(name: str, checker: Checker, report: Violation, entry: Entry, trace: Trace) -> Finding:
    event = _events_by_time(trace).get(report.at.time)
    assumes = event.assumes if event else ()
    is_error = report.raises and not assumes
    severity = Severity.HINT if report.is_hint else Severity.ERROR if is_error else Severity.WARNING
    place = report.span or report.at.span
    labels = list(dict.fromkeys(Label(site, message) for site, message in report.causes))
    own = next((label.message for label in labels if label.span == place), report.label)
    notes = []
    if report.raises:
        is_none = report.raises == "NoneType"
        notes.append(
            "the None is then used as a tensor, which raises"
            if is_none
            else f'torch raises "{report.raises}"'
        )
    if assumes and report.variant != STEP_VARIANT:
        notes.append("this assumes that " + " and that ".join(dict.fromkeys(one.text for one in assumes[:2])))
    if report.on_cuda:
        notes.append(_ON_CUDA)
    return Finding(
        name,
        severity,
        report.message,
        Label(place, own),
        report.help,
        tuple(label for label in labels if label.span != place),
        tuple(notes),
        entry=entry,
        calls=_calls(report.at, place),
        time=report.at.time,
        variant=report.variant,
        phrase=report.raises,
        device="cuda" if report.on_cuda else None,
        root=labels[0].span if labels and checker.once_per_cause else place,
        doubt=report.doubt,
    )


def _run_rule(
    name: str, checker: Checker, trace: Trace, code: Code, top_level: bool, sees_every_path: bool
) -> Iterator[tuple[Finding, Violation]]:
    seen = set()
    for report in checker.check(trace, code):
        expected = report.at.catching and report.raises
        key = (report.span or report.at.span, report.variant, report.raises, next(iter(report.causes), None))
        is_about_call = checker.family in _ABOUT_THE_CALL and report.variant != STEP_VARIANT
        if report.at.by_framework and is_about_call and not report.raises:
            continue
        if report.at.frame.is_installed and not (report.raises and _has_outside_cause(report, trace)):
            continue
        if expected or key in seen or (report.claims_absence and not (sees_every_path or report.absence)):
            continue
        seen.add(key)
        definition = "" if top_level else entry_frame(report.at.frame).name
        yield _finding(name, checker, report, Entry(trace.path, definition), trace), report


def run_rules(
    trace: Trace, code: Code, top_level: bool, sees_every_path: bool, on_crash: CrashHandler
) -> dict[Finding, Violation]:
    findings: dict[Finding, Violation] = {}
    for name, checker in all_checkers().items():
        try:
            findings.update(_run_rule(name, checker, trace, code, top_level, sees_every_path))
        except Exception as error:
            on_crash(f"the rule `{name}`", error)
    return findings


def with_fixes(finding: Finding, violation: Violation, code: Code) -> Finding:
    """Adds the violation's witness and its distinct fixes, which are only now computed."""
    distinct: dict[tuple[Edit, ...], Fix] = {}
    for candidate in filter(None, violation.fixes):
        distinct.setdefault(candidate.edits, candidate)
        if len(distinct) == _MOST_FIXES:
            break
    fixes = (fix._replace(needs_intent=True) if finding.doubt else fix for fix in distinct.values())
    no_error = NoError(code.at(finding.primary.span).span) if violation.raises else None
    witness = violation.witness or no_error
    if isinstance(witness, NoError) and violation.at.by_framework:
        witness = witness._replace(is_deferred=True)
    return finding._replace(witness=witness, fixes=tuple(fixes))
