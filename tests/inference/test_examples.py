"""The programs in examples/, which are the first thing that a new user sees checked."""

from pathlib import Path

import pytest

from tests.harness.program import analyse
from tests.harness.real_torch import run_on_torch

EXAMPLES = {path.stem: path.read_text() for path in (Path(__file__).parents[2] / "examples").glob("*.py")}
# The rules that each gives, and an assert that shows its behaviour on torch.
EXPECTED = {
    "experts": (["graph-cut"], "assert model.router.weight.grad is None"),
    "fine_tuning": ([], "assert not torch.equal(head.weight, teacher.weight)"),
    "forecaster": (["backward-twice"], ""),
    "gradient_penalty": (["missing-create-graph"], "assert not penalty.requires_grad"),
    "saliency": (["grad-of-non-leaf"], "assert importance is None"),
    "temperature": (["unregistered-parameter"], "assert model.temperature.item() == 1"),
}


@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_findings(name: str):
    assert [finding.rule for finding in analyse(EXAMPLES[name]).findings] == EXPECTED[name][0]


@pytest.mark.torch
@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_behaviour(name: str):
    proof = EXPECTED[name][1]
    raised = run_on_torch(EXAMPLES[name], proof=proof).raised
    assert ["a second time" in error.message for error in raised] == ([] if proof else [True]), raised
