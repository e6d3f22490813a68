"""`gradsight run` from the outside. Each run imports torch anew, so there are few."""

import json

import pytest

from tests.cli.project import Project, notebook
from tests.recorder.runs import HEADER, NET, loop

pytestmark = pytest.mark.torch

PROGRAM = f"""{HEADER}import sys
assert sys.argv[1:] == ["--steps", "-o", "x y"], sys.argv
{NET}{loop("net[2](net[:2](x).detach()).mean()")}
open("weights.pt", "w").write("overwritten")
def never_called():
    torch.ones(1, requires_grad=True).numpy()
"""
ARGUMENTS = ("--steps", "-o", "x y")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


def test_a_module_with_its_own_arguments_as_json(project):
    project.write({"app/__init__.py": "", "app/__main__.py": PROGRAM, "weights.pt": "kept"})
    done = project.run("run", "--output-format", "json", "--parameters", "rows.json", "-m", "app", *ARGUMENTS)
    assert done.returncode == 1, done.stderr
    evidence = {row["rule"]: row["evidence"] for row in json.loads(done.stdout)}
    assert evidence["graph-cut"] != "inferred" and evidence["needs-detach"] == "inferred"
    rows = {row["name"]: row for row in json.loads((project.root / "rows.json").read_text())}
    assert (rows["net.0.weight"]["state"], rows["net.0.weight"]["reason"]) == ("no gradient", "cut by detach")
    assert rows["net.2.bias"]["gradient_norm"] == pytest.approx(1)
    assert (project.root / "weights.pt").read_text() == "kept"


def test_a_notebook_as_text(project):
    project.write({"n.ipynb": notebook(HEADER + NET, "%time net[0].requires_grad_(False)", loop())})
    done = project.run("run", "n.ipynb")
    assert done.returncode == 0, done.stderr
    summary, _, *rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert summary.startswith("Recorded 6 steps on cpu") and summary.endswith("no findings.")
    assert rows == [
        "tensors state",
        "net.0.* 2 frozen n.ipynb:cell 2:1 requires_grad_(False)",
        "net.2.* 2 trains",
    ]


def test_a_program_that_does_not_get_to_training(project):
    project.write({"train.py": "import argparse\nargparse.ArgumentParser().parse_args()\n"})
    done = project.run("run", "train.py", "--epochs", "3")
    assert (done.returncode, done.stdout) == (2, "")
    assert "no verdict" in done.stderr and "unrecognized arguments: --epochs 3" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "name a script"),
        (("missing.py",), "no such file"),
        (("-m", "a/b"), "not the name of a module"),
        (("--steps", "0", "train.py"), "whole number above 0"),
        (("--parameters", "train.py", "train.py"), "in place of a program"),
    ],
)
def test_wrong_use(project, words, message):
    assert message in project.write({"train.py": ""}).refusal("run", *words)


def test_check_does_not_call_a_comment_for_a_run_unused(project):
    project.write({"train.py": "x = 1  # gradsight: ignore[non-finite-gradient]\n"})
    assert project.rows("train.py") == []


def test_a_message_of_torch_names_its_rules(project):
    rows = project.rows("RuntimeError: Trying to backward through the graph\na second time (or", verb="rule")
    assert [row["name"] for row in rows] == ["backward-twice"]
    assert "no rule is known" in project.refusal("rule", "shapes cannot be multiplied")
