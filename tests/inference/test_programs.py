"""Floors on the scores of the whole programs in tests/programs/."""

import pytest

from tests.harness.scoring import load_programs, score_facts, score_findings


def test_bugs_are_caught_with_no_false_alarm():
    score = score_findings(load_programs())
    misses = "\n".join(score.misses)
    assert score.counts["false_alarms"] == 0, misses
    assert score.percent("caught", "bugs") == 100, misses
    assert score.percent("cause_named", "bugs") == 100, misses


@pytest.mark.torch
def test_facts_are_what_torch_shows():
    score = score_facts(load_programs())
    misses = "\n".join(score.misses)
    assert score.counts["flags_wrong"] == 0, misses
    assert score.counts["grad_fn_wrong"] == 0, misses
    assert score.counts["grad_wrong"] == 0, misses
    assert score.percent("flags_right", "flags") >= 99.5
