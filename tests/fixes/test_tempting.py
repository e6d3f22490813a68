"""In each program of tempting/, a wrong edit would silence the finding. `fix` makes the right one or none."""

from pathlib import Path

import pytest

from gradsight.project.settings import Options
from gradsight.workspace.fixer import Fixer
from gradsight.workspace.snapshot import Workspace
from tests.harness.program import analyse, written
from tests.harness.real_torch import run_on_torch
from tests.harness.scoring import load_programs

PROGRAMS = load_programs(Path(__file__).parent / "tempting")
BUGGY = {program.name.partition("/")[0]: program for program in PROGRAMS if program.causes}
CORRECT = {program.name: program for program in PROGRAMS if not program.causes}
# Their structure singles the right edit out.
REPAIRED = {
    "batched-value-learning",
    "clipped-policy-epochs",
    "gaussian-bandit",
    "grouped-batches",
    "keyword-value-loss",
    "log-probability-ascent",
    "low-rank-adaptation",
    "mean-teacher-labels",
    "microbatch-trainer",
    "mixed-precision-regression",
    "periodic-updates",
    "prototype-matching",
    "self-training",
    "shifted-blob-gan",
    "skipped-updates",
    "soft-actor-temperature",
    "tabular-fit-with-settings",
    "targeted-sticker",
    "two-state-values",
    "unknown-decay-constant",
}


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_program_gets_no_alarm(name):
    assert [finding.message for finding in analyse(CORRECT[name].files).alarms] == []


@pytest.mark.torch
@pytest.mark.parametrize("name", BUGGY)
def test_an_edit_is_right_or_not_made(name, repairer):
    program = BUGGY[name]
    with written(program.files) as folder:
        paths = [str(folder / file) for file in program.files]
        fixer = Fixer(Workspace(Options(raise_crashes=True)), paths, lambda _: repairer, False)
        attempts = [attempt for path in paths for attempt in fixer.fix(path, lambda step: None)]
        fixed = {file: fixer.sources.content(str(folder / file)) for file in program.files}
    assert attempts, "nothing is reported"
    assert (fixed != program.files) == (name in REPAIRED), attempts
    if name in REPAIRED:
        assert run_on_torch(fixed, proof=program.check).raised == []


def places(name):
    analysis = analyse(BUGGY[name].files)
    (finding,) = analysis.alarms
    return finding, [analysis.place(label.span) for label in finding.related]


def test_a_cut_that_is_meant_is_neither_blamed_nor_offered():
    finding, related = places("greedy-action-values")
    assert set(related) == BUGGY["greedy-action-values"].causes
    assert finding.fixes == ()


def test_every_rival_cut_is_named_and_left_to_the_user():
    finding, related = places("online-value-learning")
    assert len(related) == 2
    assert [fix.needs_intent for fix in finding.fixes] == [True, True]
