"""Where a run and the static analysis disagree about a definite fact, one of them has a bug."""

import pytest

from gradsight.engine.reports import Detail
from gradsight.results.explanations import TensorFacts
from gradsight.workspace.runs import ALL_STEPS, run_program
from tests.harness.scoring import load_programs
from tests.recorder.runs import observed

pytestmark = pytest.mark.torch

FACTS = ("requires_grad", "is_leaf", "grad_fn", "dtype")
PROGRAMS = {program.name: program for program in load_programs()}


def facts_by_place(analysis):
    rows = (row for row in analysis.explanations if row.is_target and isinstance(row.facts, TensorFacts))
    return {(row.span, row.text): row.facts for row in rows}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_run_confirms_what_is_inferred(runs, name):
    program = PROGRAMS[name]
    for file, text in program.files.items():
        (runs.folder / file).parent.mkdir(parents=True, exist_ok=True)
        (runs.folder / file).write_text(text, encoding="utf-8")
    report = run_program(runs.workspace, runs.repairer, runs.path, steps=ALL_STEPS)
    if not program.causes:
        assert (observed(report), report.conditions.ending) == ([], "")
    inferred = facts_by_place(runs.workspace.analyse(report.conditions.files, Detail.ASSIGNMENTS))
    seen = facts_by_place(report.analysis)
    assert seen or not inferred or report.conditions.ending
    # What varies in the analysis need not in one run, which takes only some paths.
    claims = (
        (span.line, text, fact, getattr(inferred[span, text], fact), getattr(seen[span, text], fact))
        for span, text in inferred.keys() & seen.keys()
        for fact in FACTS
    )
    assert [claim for claim in claims if claim[3] not in (None, "varies", claim[4])] == []
