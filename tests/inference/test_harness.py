"""The harness must fail when it should, or every suite passes for nothing."""

import pytest

from tests.harness.judging import analyse_case, gradsight_problems, torch_problems
from tests.harness.markdown import Case, parse_suite

START = "import torch\nw = torch.ones(2, requires_grad=True)\n"


def case_of(code: str, flags: str = "", more: str = "") -> Case:
    (case,) = parse_suite(f"## Case\n```py {flags}\n{START}{code}\n```\n{more}")
    return case


def assert_only(problems: list[str], fragment: str | None) -> None:
    assert len(problems) == bool(fragment), problems
    assert all(fragment in problem for problem in problems)


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("w.numpy()  # expect: needs-detach", None),
        ("w.numpy()", "surplus error needs-detach"),
        ("w.sum()  # expect: needs-detach", "missing needs-detach"),
        ("w.sum()  # cause", "no finding points to this cause"),
        ("h = w * 2  # state: is_leaf=yes", "gradsight gives no"),
        ("w.sum()  # expect: needs-detach  # TODO: gives nothing", None),
        ("w.numpy()  # expect: needs-detach  # TODO: gives nothing", "surplus"),
        ("h = w * 2  # state: is_leaf=no  # TODO: gives is_leaf=unknown", "gradsight gives no"),
        ("print('# expect: needs-detach')", None),
    ],
)
def test_comparing_with_gradsight(code: str, problem: str | None):
    case = case_of(code)
    assert_only(gradsight_problems(case, analyse_case(case)), problem)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("code", "more", "problem"),
    [
        ("w * 2  # state: requires_grad=yes is_leaf=no grad_fn=MulBackward0 grad=none", "", None),
        ("h = w * 2  # state: is_leaf=yes", "", "torch gives no"),
        ("h = w * 2  # state: is_leaf=varies", "", "does not vary"),
        ("for t in (w, w * 2):\n    h = t  # state: is_leaf=yes", "", "torch gives no and yes"),
        ("def f():\n    h = w * 2  # state: is_leaf=no", "", "never runs"),
        ("def f():\n    h = w * 2  # state: is_leaf=no", "```py proof\nf()\n```", None),
        (
            "import lib",
            "```py lib.py\nimport torch\nx = torch.ones(1)  # state: is_leaf=no\n```",
            "gives yes",
        ),
        ("w.numpy()", "", "torch raises RuntimeError"),
        ("w.numpy()  # expect: needs-detach\nw  # state: is_leaf=yes", "", None),
        ("w.sum()", "```py proof\nassert w.grad is not None\n```", "AssertionError"),
    ],
)
def test_comparing_with_torch(code: str, more: str, problem: str | None):
    assert_only(torch_problems(case_of(code, more=more), None), problem)


@pytest.mark.torch
def test_an_error_that_torch_does_not_raise_fails():
    analysis = analyse_case(case_of("w.numpy()"))
    assert_only(torch_problems(case_of("w.sum()  # expect: needs-detach"), analysis), "torch raises nothing")


@pytest.mark.parametrize(
    ("code", "flags", "more"),
    [("w  # state: leaf=yes", "", ""), ("w", "norun", ""), ("w", "", "```py\npass\n```")],
)
def test_a_malformed_case_is_refused(code: str, flags: str, more: str):
    with pytest.raises(ValueError, match="suite:1"):
        case_of(code, flags, more)
