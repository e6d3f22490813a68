"""jedi carries its part: with no answer from it, each case about installed code is lost."""

import pytest

from gradsight.resolve.installed import InstalledTypes
from tests.harness.judging import analyse_case, gradsight_problems
from tests.inference.test_suites import CASES

NEED_JEDI = {name: case for name, case in CASES.items() if name.startswith("installed")}


@pytest.mark.parametrize("case", NEED_JEDI.values(), ids=NEED_JEDI)
def test_the_case_is_lost(case, monkeypatch):
    monkeypatch.setattr(InstalledTypes, "_answer", lambda *_: None)
    assert gradsight_problems(case, analyse_case(case))


def test_there_are_such_cases():
    assert NEED_JEDI
