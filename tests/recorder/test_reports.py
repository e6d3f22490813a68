"""Loops that are cut short, observed values, and the last report in the cache."""

from pathlib import Path

import pytest

from gradsight.results.cancellation import Cancelled
from gradsight.results.flow import Query
from gradsight.workspace.kept_runs import last_run
from gradsight.workspace.runs import ALL_STEPS, flow_of_run, run_program
from tests.recorder.runs import NET, loop, observed

pytestmark = pytest.mark.torch

TWO_STAGES = """
for epoch in range(10**6):
    for x in torch.utils.data.DataLoader(torch.randn(1000, 3), 10):
        opt.zero_grad()
        net(x).mean().backward()
        opt.step()
net(torch.ones(3)).numpy()
"""


def test_long_loops_are_cut_so_that_later_stages_run(runs):
    report = runs.record(NET, TWO_STAGES, steps=3)
    assert [finding.rule for finding in observed(report)] == ["needs-detach"]
    assert report.conditions.is_capped and 3 <= report.steps <= 9


def test_all_steps_run_on_request_and_repeats_are_left_out(runs):
    report = runs.record(NET, loop(passes=300), steps=ALL_STEPS)
    assert (report.steps, report.conditions.is_capped, observed(report)) == (300, False, [])


def test_a_run_shows_progress_and_can_be_cancelled(runs):
    runs.write(NET, TWO_STAGES)
    shown: list[str] = []
    with pytest.raises(Cancelled):
        run_program(
            runs.workspace, runs.repairer, runs.path, "", ALL_STEPS, shown.append, lambda: bool(shown)
        )
    assert shown[0].startswith("step ")


def test_values_and_gradient_norms_are_known_by_place(runs):
    report = runs.record("""
        def double(value):
            "A docstring stays one."
            return value * 2
        assert double.__doc__
        w = eval("torch.ones")(4, requires_grad=True)
        h = double(w)
        (h * 3).sum().backward()
        for size in (1, 2):
            zeros = torch.zeros(size)
    """)
    rows = {row.text: row for row in report.analysis.explanations}
    facts = {text: (row.facts.is_leaf, row.facts.grad_fn, row.facts.shape) for text, row in rows.items()}
    assert facts == {
        "w": (True, None, (4,)),
        "value": (True, None, (4,)),
        "h": (False, "MulBackward0", (4,)),
        "zeros": (True, None, None),
    }
    norms = dict(report.gradient_norms)
    assert (norms[rows["w"].span], norms[rows["h"].span]) == (12, 6)


@pytest.mark.parametrize("changed", ["main.py", "parts.py", "rate.txt"])
def test_the_last_report_is_kept_until_what_ran_changes(runs, changed):
    parts = runs.folder / "parts.py"
    parts.write_text("rate = float(open('rate.txt').read())\n")
    (runs.folder / "rate.txt").write_text("0.1")
    report = runs.record("import parts", NET, loop("net(x).detach().mean().requires_grad_()"))
    assert observed(report)
    kept = last_run(runs.workspace, runs.path)
    assert kept == last_run(runs.workspace, str(parts))
    assert (observed(kept), kept.parameters) == (observed(report), report.parameters)
    with Path(runs.folder, changed).open("a") as stream:
        stream.write("\n0\n")
    assert last_run(runs.workspace, runs.path) is None


def test_the_flow_of_a_run_sees_into_a_model_that_the_source_hides(runs):
    runs.write(NET, loop("net[2](net[:2](x).detach()).mean()"))
    flow, _ = flow_of_run(runs.workspace, runs.repairer, runs.path, Query(runs.path))
    assert flow.summary == "4 parameters: 2 unreached, 2 reached"
    assert [edge.reason for edge in flow.edges if edge.reason] == [".detach()"]
    assert [node.label for node in flow.nodes].count("forward") == 2
