"""Lists where gradsight, or real torch, disagrees with a case."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from gradsight.results.coverage import is_step_hint
from gradsight.results.findings import Finding, Severity
from tests.harness.markdown import Case
from tests.harness.program import UNDECIDED, Analysis, analyse
from tests.harness.real_torch import PROOF, Raised, Run, run_on_torch
from tests.harness.syntax import Place


def analyse_case(case: Case) -> Analysis:
    return analyse(case.files, cuda="no-cuda" not in case.flags, packages="packages" in case.flags)


def gradsight_problems(case: Case, analysis: Analysis) -> list[str]:
    problems = list(_compare_findings(case, analysis, case.expected | case.pinned_rules, analysis.alarms))
    if case.hints or "hints" in case.flags:
        hints = [finding for finding in analysis.findings if finding.severity is Severity.HINT]
        hints = [hint for hint in hints if not is_step_hint(hint)]  # most cases leave their model unknown
        problems += _compare_findings(case, analysis, case.hints, hints)
    named = {place for finding in analysis.findings for place in analysis.places(finding)}
    problems += [_at(case, place, "no finding points to this cause") for place in sorted(case.causes - named)]
    for place, state in case.states.items():
        said = analysis.state(place)
        for fact, value in (state | case.pinned_states.get(place, {})).items():
            if said[fact] != value:
                problems.append(_at(case, place, f"{fact}={value}, but gradsight gives {said[fact]}"))
    return problems


def torch_problems(case: Case, analysis: Analysis | None) -> list[str]:
    """With an analysis, also checks that torch raises wherever gradsight reports an error."""
    run = run_on_torch(
        case.files,
        watch=case.states,
        survive=case.expected,
        proof=case.proof,
        libraries="libraries" in case.flags,
    )
    problems = list(_compare_states(case, run))
    in_proof = {place for raised in run.raised if _breaks_the_caller(raised) for place in raised.places}
    accounted = set(case.expected) | case.causes | (in_proof if case.expected else set())
    for error in analysis.errors if analysis else ():
        places = analysis.places(error) | in_proof
        accounted |= places
        place = analysis.place(error.primary.span)
        if place not in case.pinned_rules and not any(places & set(raised.places) for raised in run.raised):
            problems.append(_at(case, place, f"{error.rule} is an error, but torch raises nothing here"))
    # What follows the first exception may fail only because of it.
    if run.raised and not accounted & set((first := run.raised[0]).places):
        place = first.places[-1] if first.places else (PROOF, 0)
        problems.append(_at(case, place, f"torch raises {first.message}"))
    return problems


def _breaks_the_caller(raised: Raised) -> bool:
    """A fault in library code may raise only in the `backward` that the proof calls."""
    return {file for file, _ in raised.places} == {PROOF} and raised.message.startswith("RuntimeError")


def _compare_findings(
    case: Case, analysis: Analysis, expected: dict[Place, list[str]], findings: list[Finding]
) -> Iterator[str]:
    waiting = Counter((place, rule) for place, rules in expected.items() for rule in rules)
    for finding in findings:
        place = analysis.place(finding.primary.span)
        if waiting[place, finding.rule]:
            waiting[place, finding.rule] -= 1
        else:
            yield _at(case, place, f"surplus {finding.severity.value} {finding.rule}: {finding.message}")
    for place, rule in waiting.elements():
        yield _at(case, place, f"missing {rule}")


def _compare_states(case: Case, run: Run) -> Iterator[str]:
    for place, state in case.states.items():
        if (place, 0) not in run.seen and any(value not in UNDECIDED for value in state.values()):
            yield _at(case, place, "gives no tensor on torch, or never runs")
        for contradiction in run.contradictions(place, state):
            yield _at(case, place, contradiction)
        for fact, value in state.items():
            if value == "varies" and len(run.values(place, fact)) < 2:
                yield _at(case, place, f"{fact} does not vary on torch")


def _at(case: Case, place: Place, problem: str) -> str:
    file, line = place
    text = "".join(case.files.get(file, case.proof).splitlines()[line - 1 : line])
    return f"{file}:{line}: {problem}\n    {text.strip()}"
