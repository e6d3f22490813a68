"""`fix`, `check --verify` and `explain --probe`, through the real command."""

import codecs
import json
import os
import pty
import sys
import venv
from contextlib import closing
from pathlib import Path
from subprocess import PIPE

import pytest

from gradsight.probe.options import ProbeOptions
from gradsight.workspace.repair import Repairer
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import BUG, CALLER, Project, notebook

pytestmark = pytest.mark.torch

RETAINED = BUG.replace("clone()\n", "clone()\ntrial.retain_grad()\n")
CHOICE = "import torch\n(torch.ones(3, requires_grad=True) * 2).backward()\n"
MODEL = """\
import torch
class Shift(torch.nn.Module):
\tdef __init__(self):
\t\tsuper().__init__()
\t\tself.by = torch.nn.Parameter(torch.zeros(2)).double()  # décalage
"""
ASKS = "import sys\nif sys.argv[1:] != ['go']:\n    sys.exit('usage')\n" + BUG


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


def test_fix_keeps_each_file_s_form_and_a_second_run_changes_nothing(project):
    def forms(model, script, cells):
        return {
            "model.py": ("# coding: latin-1\n" + model).encode("latin-1"),
            "marked.py": codecs.BOM_UTF8 + script.replace("\n", "\r\n").encode(),
            "cells.ipynb": notebook("%matplotlib inline\n!ls", *cells).encode(),
            "choice.py": CHOICE.encode(),
        }

    def cells(script):
        head, _, tail = script.partition("\n(trial")
        return head, "(trial" + tail

    project.write(forms(MODEL, BUG, cells(BUG)))
    fixed = forms(MODEL.replace(")).double()", ").double())"), RETAINED, cells(RETAINED))
    done = project.run("fix", "--python", sys.executable)
    assert {name: (project.root / name).read_bytes() for name in fixed} == fixed, done.stdout
    assert done.returncode == 1 and "Fixed 3 of 4 findings." in done.stderr
    assert done.stdout.count("verified on cpu") == 3 and done.stdout.count("your choice") == 2
    assert "+trial.retain_grad()" in done.stdout and "tensor(" not in done.stdout + done.stderr
    assert "Fixed 0 of 1 finding." in project.run("fix").stderr
    assert {name: (project.root / name).read_bytes() for name in fixed} == fixed


def test_interactive_applies_the_chosen_fix_and_asks_once_about_each_finding(project):
    project.write({"a.py": CHOICE, "b.py": CHOICE})
    assert "terminal" in project.refusal("fix", "--interactive")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"7\n1\n" + b"\n" * 5)
    with project.start("fix", "-i", "--python", sys.executable, stdin=terminal, stderr=PIPE) as fixing:
        asked = fixing.communicate(timeout=120)[1].decode()
    os.close(keyboard)
    os.close(terminal)
    shown = [line.strip()[1:] for line in asked.splitlines() if line.strip().startswith("+")]
    assert asked.count("Apply which?") == 3 and "verified on cpu" in asked
    assert (project.root / "a.py").read_text().splitlines()[1] == shown[0]
    assert (project.root / "b.py").read_text() == CHOICE and fixing.returncode == 1


def test_diff_writes_nothing_and_may_reach_into_another_file(project):
    files = {"model.py": MODEL, "train.py": "from model import Shift\nShift()\n" + BUG}
    done = project.write(files).run("fix", "--diff")
    assert {path.name: path.read_text() for path in project.root.iterdir()} == files
    assert [line for line in done.stdout.splitlines() if line.startswith("+")] == [
        "+++ ./model.py",
        "+\t\tself.by = torch.nn.Parameter(torch.zeros(2).double())  # décalage",
        "+++ ./train.py",
        "+trial.retain_grad()",
    ]
    assert done.returncode == 1 and "Would fix 2 of 2" in done.stderr


def test_without_torch_only_allow_unverified_applies(project, tmp_path_factory):
    bare = tmp_path_factory.mktemp("bare")
    venv.create(bare)
    done = project.write({"main.py": BUG}).run("fix", "--python", str(bare))
    assert done.returncode == 1 and "not verified" in done.stdout and "cannot import torch" in done.stdout
    assert (project.root / "main.py").read_text() == BUG
    done = project.run("fix", "--python", str(bare), "--allow-unverified", "--output-format", "json")
    fix = json.loads(done.stdout)[0]["fixes"][0]
    assert (done.returncode, fix["applied"], fix["status"]) == (0, True, "unverified")
    assert (project.root / "main.py").read_text() == RETAINED


def test_check_verify_confirms_with_the_configured_arguments(project):
    project.write({"main.py": ASKS, "gradsight.toml": "[probe]\nargs = ['go']\n"})
    (row,) = project.rows("--verify")
    assert row["verification"]["status"] == "verified"
    assert row["verification"]["summary"].endswith("whole program: `trial.grad` None")
    assert "verification" not in project.rows()[0]


def test_explain_probe_puts_observed_values_beside_the_inferred(project):
    helper = "def prepare(tensor):\n    return eval('tensor * 2')\n"
    project.write({"main.py": CALLER, "helper.py": helper})
    (row,) = project.rows("main.py:4", "--probe", verb="explain")
    assert row["observed"]["grad_fn"] == "MulBackward0" and row["grad_fn"] is None


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["fix", "--timeout", "0"], "above 0"),
        (["fix", "--env", "A"], "NAME=VALUE"),
        (["fix", "--script", "gone.py"], "no such file"),
        (["check", "--device", "cpu"], "needs --verify"),
        (["check", "--verify", "--watch"], "every save"),
    ],
)
def test_wrong_use(project, words, complaint):
    assert complaint in project.refusal(*words)


def test_unsaved_text_is_what_runs(repairer, tmp_path):
    path, helper = str(tmp_path / "main.py"), str(tmp_path / "helper.py")
    Path(helper).write_text("raise SystemExit('the saved text')")
    workspace = Workspace()
    sources = workspace.sources.overlaid({path: CALLER, helper: "def prepare(x):\n    return x * 2\n"})

    def check(sources):
        return workspace.over(sources).analyse([path]).findings

    (finding,) = check(sources)
    verdict = repairer.verify(finding, finding.fixes[0], sources, check)
    assert verdict.verified and "whole program" in verdict.summary, verdict.summary


def test_edits_that_both_pass_and_train_differently_are_the_user_s_choice(project):
    script = """\
import torch
maker, judge = torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)
making, judging = torch.optim.SGD(maker.parameters()), torch.optim.SGD(judge.parameters())
for _ in range(3):
    fake = maker(torch.randn(4, 2))
    score = judge(fake)
    judging.zero_grad()
    score.square().mean().backward(retain_graph=True)
    judging.step()
    making.zero_grad()
    (1 - score).square().mean().backward()
    making.step()
"""
    project.write({"gan.py": script})
    (row,) = project.rows("--python", sys.executable, "--allow-unverified", verb="fix")
    assert [(fix["status"], fix["needs_intent"], fix["applied"]) for fix in row["fixes"]] == [
        ("verified", True, False)
    ] * 2
    assert "different gradients" in row["doubt"]
    assert (project.root / "gan.py").read_text() == script


def test_without_torch_every_candidate_gives_that_as_its_reason(project, tmp_path_factory):
    bare = tmp_path_factory.mktemp("bare")
    venv.create(bare)
    workspace = Workspace()
    (finding,) = workspace.analyse([project.write({"main.py": BUG}).root]).findings
    with closing(Repairer(str(bare), ProbeOptions())) as repairer:
        verdicts, _ = repairer.verify_all(finding, finding.fixes[:1] * 2, workspace.sources, lambda _: [])
    assert ["cannot import torch" in verdict.summary for verdict in verdicts] == [True, True]


def test_fix_handles_a_finding_in_a_file_that_only_a_name_reaches(project):
    helper = (
        "def look(start):\n    trial = start.clone()\n    trial.sum().backward()\n    print(trial.grad)\n"
    )
    caller = "import pydoc, torch\npydoc.locate('helper.look')(torch.ones(2, requires_grad=True))\n"
    project.write({"helper.py": helper, "main.py": caller})
    assert "Fixed 1 of 1 finding." in project.run("fix", "--python", sys.executable).stderr
    assert "trial.retain_grad()" in (project.root / "helper.py").read_text()
