"""The parameters that a flow shows as reached are those that get a `.grad` on real torch."""

from dataclasses import replace

import pytest

from tests.flow.flows import backward_flows, program
from tests.flow.scoring import add_score, observe, score_correct_programs, verdicts
from tests.harness.program import ENTRY
from tests.harness.scoring import Score

pytestmark = pytest.mark.torch


def test_the_correct_programs():
    score = score_correct_programs()
    misses = "\n".join(score.misses)
    assert score.counts["wrong"] == 0, misses
    assert score.percent("right", "cases") >= 90, misses


@pytest.mark.parametrize("name", ["dead_term", "gan", "resnet", "gpt"])
def test_all_is_known_of_the_sample_models(name):
    score = Score()
    add_score(score, name, {ENTRY: program(name)})
    assert score.misses == []
    assert score.counts["right"] >= 8


def test_a_wrong_claim_is_noticed():
    files = {ENTRY: program("dead_term")}
    ((place, flow),) = backward_flows(files).items()
    hopeful = replace(flow, nodes=tuple(replace(node, reached=True) for node in flow.nodes))
    found = verdicts(hopeful, observe(files)[place])
    wrong = {name.partition("@")[0] for name, verdict in found if verdict == "wrong"}
    assert wrong == {"model.classifier.weight", "model.classifier.bias"}
