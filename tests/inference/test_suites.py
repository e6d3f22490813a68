"""The Markdown suites under tests/suites/."""

from pathlib import Path

import pytest

from tests.harness.judging import analyse_case, gradsight_problems, torch_problems
from tests.harness.markdown import Case, read_suite

SUITES = Path(__file__).parents[1] / "suites"
CASES = {
    f"{path.relative_to(SUITES).with_suffix('').as_posix()}: {case.title}": case
    for path in sorted(SUITES.rglob("*.md"))
    for case in read_suite(path)
}
RUNNABLE = {name: case for name, case in CASES.items() if not {"no-run", "libraries"} & set(case.flags)}


def report(case: Case, problems: list[str]) -> None:
    if problems:
        pytest.fail("\n".join([case.origin, *problems]), pytrace=False)


def test_no_case_is_hidden_by_another_with_the_same_heading():
    assert len(CASES) == sum(len(read_suite(path)) for path in SUITES.rglob("*.md")) > 0


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_gradsight(case: Case):
    report(case, gradsight_problems(case, analyse_case(case)))


@pytest.mark.torch
@pytest.mark.parametrize("case", RUNNABLE.values(), ids=RUNNABLE)
def test_torch(case: Case):
    report(case, torch_problems(case, analyse_case(case)))
