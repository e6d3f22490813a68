"""Only what the program itself has computed is called observed."""

import pytest

from tests.cli.project import Project

pytestmark = pytest.mark.torch

LACKS_DATA = """\
import torch
layer = torch.nn.Linear(5, 3)
start = torch.ones(2)
rows = torch.load("rows.pt")
hidden = layer(rows)
"""


def test_text_and_json_keep_a_slices_values_apart(tmp_path):
    project = Project(tmp_path.resolve()).write({"main.py": LACKS_DATA})
    rows = {row["line"]: row for row in project.rows("main.py", "--probe", verb="explain")}
    assert rows[3]["observed"]["shape"] == [2] and rows[3]["synthesized"] is None
    assert rows[5]["observed"] is None and rows[5]["synthesized"]["grad_fn"] == "AddmmBackward0"
    text = project.run("explain", "main.py:5", "--probe").stdout
    assert "observed" not in text and "[8, 3], cpu, from synthesized inputs" in text


def test_what_the_editor_shows_of_a_lone_function_is_not_called_observed(bench):
    observation = bench.write("def embed(x):\n    y = nn.Linear(2, 3)(x)\n    return y").observe()
    (value,) = observation.values
    assert value.describe().endswith("from synthesized inputs")
    assert observation.summary.startswith("run on cpu") and "observed" not in observation.summary
