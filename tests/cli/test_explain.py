from tests.cli.project import BUG, CAUSE_LINE, notebook

TWO_CALLERS = """\
import torch
net = torch.nn.Linear(2, 2)
def predict():
    out = net(torch.ones(2))
    return out
predict()
with torch.no_grad():
    predict()
"""


def explain(project, *places):
    return project.rows(*places, verb="explain")


def test_json_has_a_row_for_each_tensor_target(project):
    rows = explain(project.write({"sub/a.py": BUG + "count = 3\n"}), "sub")
    keys = ("name", "line", "column", "requires_grad", "is_leaf", "grad_fn")
    assert [tuple(row[key] for key in keys) for row in rows] == [
        ("start", 2, 1, True, True, None),
        ("trial", 3, 1, True, False, "CloneBackward0"),
    ]
    assert CAUSE_LINE in [reason["line"] for reason in rows[1]["why"] if reason["message"]]


def test_a_line_a_column_or_a_cell_narrows_it(project):
    project.write({"a.py": BUG, "n.ipynb": notebook(BUG, "\nmore = trial * 2")})
    assert [row["name"] for row in explain(project, "a.py:3")] == ["trial"]
    assert [row["name"] for row in explain(project, "a.py:3:10")] == ["start"]
    assert [(row["name"], row["cell"]) for row in explain(project, "n.ipynb:cell 2:2")] == [("more", 2)]
    assert "name the cell" in project.refusal("explain", "n.ipynb:2")


def test_callers_that_disagree_are_listed(project):
    (row,) = explain(project.write({"a.py": TWO_CALLERS}), "a.py")
    assert (row["name"], row["requires_grad"]) == ("out", "varies")
    assert sorted(context["requires_grad"] for context in row["contexts"]) == [False, True]
    text = project.run("explain", "a.py:2", "a.py:4").stdout
    assert "a.py:2:1: net: Linear with 2 trainable parameters" in text
    assert text.count("    when ") == 2


def test_text(project):
    done = project.write({"a.py": BUG + "(\n"}).run("explain", "a.py:3")
    assert done.stdout.startswith(
        "a.py:3:1: trial: requires_grad=True is_leaf=False grad_fn=CloneBackward0\n"
    )
    assert "    why " in done.stdout
    assert done.returncode == 1 and "a.py:6:1: error[syntax-error]" in done.stderr
