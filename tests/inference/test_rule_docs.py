"""The wrong and the right example in each rule's doc."""

import re

import pytest

from gradsight.results.findings import Severity
from gradsight.rules.catalogue import all_rules
from tests.harness.program import ENTRY, analyse
from tests.harness.real_torch import run_on_torch
from tests.harness.syntax import statements

RULES = [name for name, rule in all_rules().items() if not rule.needs_run]  # tests/recorder has the others


def example(rule: str, heading: str) -> str:
    section = re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", all_rules()[rule].doc, re.MULTILINE | re.DOTALL)
    assert section, f"the doc has no section {heading!r}"
    blocks = re.findall(r"^```python\n(.*?)^```", section[1], re.MULTILINE | re.DOTALL)
    assert len(blocks) == 1, f"section {heading!r} needs exactly one Python block"
    return blocks[0]


def test_there_are_rules():
    assert RULES


@pytest.mark.parametrize("rule", RULES)
def test_the_wrong_example_gives_the_rule(rule: str):
    assert rule in [finding.rule for finding in analyse(example(rule, "Wrong")).findings]


@pytest.mark.parametrize("rule", RULES)
def test_the_right_example_gives_nothing(rule: str):
    assert [(finding.rule, finding.message) for finding in analyse(example(rule, "Right")).findings] == []


@pytest.mark.torch
@pytest.mark.parametrize("rule", RULES)
def test_the_right_example_runs(rule: str):
    assert run_on_torch(example(rule, "Right")).raised == []


@pytest.mark.torch
@pytest.mark.parametrize("rule", RULES)
def test_the_wrong_example_fails_as_its_severity_says(rule: str):
    source = example(rule, "Wrong")
    analysis = analyse(source)
    finding = next(finding for finding in analysis.findings if finding.rule == rule)
    raised = run_on_torch(source).raised
    if finding.severity is Severity.HINT:
        assert raised == []
        return
    assert raised, "it runs without failing; end it with an assert that only the right example passes"
    last = ENTRY, statements(source)[len(source.rstrip().splitlines())].lineno
    allowed = analysis.places(finding) | (set() if finding.severity is Severity.ERROR else {last})
    assert allowed & set(raised[0].places), f"it fails elsewhere: {raised[0]}"
