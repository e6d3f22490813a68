import pytest

from benchmarks.growth import GROWTHS, RULE
from gradsight.engine.reports import Detail
from tests.harness.program import analyse


@pytest.mark.parametrize("kind", ["length", "branches", "depth"])
def test_the_bug_at_the_end_of_a_large_program_is_found(kind):
    growth = GROWTHS[kind]
    analysis = analyse(growth.build(10 * growth.size), Detail.FINDINGS)
    assert [finding.rule for finding in analysis.alarms] == [RULE]


def test_each_of_many_findings_is_reported():
    analysis = analyse(GROWTHS["findings"].build(100), Detail.FINDINGS)
    assert [finding.rule for finding in analysis.alarms] == [RULE] * 100
