from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from tests.differential import properties
from tests.differential.shrinking import shrink
from tests.differential.strategy import programs

pytestmark = pytest.mark.filterwarnings("ignore:The recursion limit")  # the engine raises it

# `python -m tests.differential` shrinks failures; here it would only make a failing run slow.
QUICK = settings(
    max_examples=150,
    phases=[Phase.generate],
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.mark.torch
def test_claims_are_what_torch_does_and_most_facts_are_decided():
    counts = Counter()

    @seed(0)
    @QUICK
    @given(programs())
    def check(source: str):
        source, runs = properties.without_what_raises(source)
        verdict = properties.judge_claims(source, runs)
        counts.update(facts=verdict.facts, decided=verdict.decided)
        assert verdict.failures == [], source

    check()
    assert counts["decided"] >= 0.8 * counts["facts"] > 0


@pytest.mark.torch
@seed(0)
@QUICK
@given(programs(), st.data())
def test_making_a_value_opaque_adds_no_finding(source: str, data: st.DataObject):
    source, runs = properties.without_what_raises(source)
    source = properties.made_opaque(source, data.draw(st.sampled_from(properties.values_in(source))))
    assert properties.judge_opacity(source, runs) == [], source


def test_shrinking_keeps_only_what_the_failure_needs():
    source = "a = 1\nfor _ in range(2):\n    b = 2\n    c = wrap(fault(a), b)\nd = 4\n"
    assert shrink(source, lambda candidate: "fault(" in candidate) == "c = fault(a)\n"
