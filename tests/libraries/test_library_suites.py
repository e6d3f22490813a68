"""The Markdown cases with the flag `libraries` hold on the real libraries."""

import pytest

from tests.harness.judging import analyse_case, torch_problems
from tests.inference.test_suites import CASES, report

WITH_LIBRARIES = {name: case for name, case in CASES.items() if "libraries" in case.flags}


@pytest.mark.parametrize("case", WITH_LIBRARIES.values(), ids=WITH_LIBRARIES)
def test_real_libraries(case):
    report(case, torch_problems(case, analyse_case(case)))
