"""The examples in the rules' docs, judged by their recorded traces."""

import pytest

from gradsight.results.findings import Severity
from gradsight.rules.catalogue import all_rules
from gradsight.rules.torch_errors import rules_for
from tests.harness.real_torch import run_on_torch
from tests.inference.test_rule_docs import example
from tests.recorder.runs import observed

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("rule", [name for name, rule in all_rules().items() if rule.needs_run])
def test_the_wrong_example_gives_the_rule(runs, rule):
    assert [finding.rule for finding in observed(runs.record(example(rule, "Wrong")))] == [rule]


@pytest.mark.parametrize("rule", all_rules())
def test_the_right_example_gives_nothing(runs, rule):
    report = runs.record(example(rule, "Right"))
    assert (observed(report), report.conditions.ending) == ([], "")


@pytest.mark.parametrize(
    "rule", [name for name, rule in all_rules().items() if rule.severity is Severity.ERROR]
)
def test_torchs_own_message_leads_to_the_rule(rule):
    for raised in run_on_torch(example(rule, "Wrong")).raised[:1]:
        assert "AssertionError" in raised.message or rule in rules_for(raised.message)


@pytest.mark.parametrize(
    "rule", ["detached-prediction", "missing-gradient-estimator", "zero-second-derivative"]
)
def test_a_run_shows_a_cut_that_leaves_backward_running(runs, rule):
    program = example(rule, "Wrong").rpartition("assert ")[0]
    assert [finding.rule for finding in observed(runs.record(program))] == [rule]


def test_a_nan_gradient_with_a_known_cause_is_reported_once(runs):
    report = runs.record(
        "x = torch.eye(2, requires_grad=True)",
        "(x[:, None] - x[None]).square().sum(-1).sqrt().sum().backward()",
    )
    assert [finding.rule for finding in observed(report)] == ["nan-gradient"]
