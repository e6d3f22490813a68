"""A file's definitions without a caller are divided among jobs, so an edit reruns only those that read it."""

import pytest

from gradsight.engine import parts
from gradsight.engine.reports import Detail
from gradsight.project.settings import Options
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import Project
from tests.workspace.random_edits import compare_after_edits
from tests.workspace.reruns import rerun

LONG = "size = 0; " * 1100 + "pass"
SOURCE = f"""\
import argparse, torch
from torch import nn

def helper(x):
    return x * 2

class First(nn.Module):
    def forward(self, x):
        {LONG}
        return helper(x).relu()

class Second(nn.Module):
    def forward(self, x):
        {LONG}
        def inner():
            return torch.ones(2, requires_grad=True).numpy()
        return x.tanh()

def third():
    {LONG}
    parser = argparse.ArgumentParser()
    parser.add_argument("--show", action="store_true")
    weight = torch.ones(2, requires_grad=True)
    if parser.parse_args().show:
        weight += 1

def last():
    weight = torch.ones(3, requires_grad=True)
    return weight.numpy()
"""
FILES = {"gradsight.toml": "", "train.py": SOURCE}


def numbers(runs):
    return [(run.resumes.parts, run.resumes.follows_defaults) if run else None for run in runs]


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("x * 2", "x * 3", [None]),
        ("x.tanh()", "x.sigmoid()", [(1, True)]),
        ("weight += 1", "weight += 2", [(2, True), (2, False)]),
        ("torch.ones(3,", "torch.ones(4,", [(3, False)]),
        ("helper(x).relu()", "x.relu()", [None, (1, True), (2, True), (2, False), (3, False)]),
    ],
)
def test_an_edit_repeats_only_the_parts_that_read_it(tmp_path, monkeypatch, on_disk, old, new, expected):
    # A part with a fix rests on the whole text.
    monkeypatch.setattr("gradsight.engine.entry.with_fixes", lambda finding, *_: finding)
    _, _, runs = rerun(Project(tmp_path).write(FILES), {"train.py": SOURCE.replace(old, new)}, on_disk)
    assert numbers(runs) == expected


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_parts_give_what_one_job_would(tmp_path, monkeypatch, jobs):
    Project(tmp_path).write(FILES | {"other.py": SOURCE})
    divided = Workspace(Options(jobs=jobs)).analyse([tmp_path], Detail.EXPRESSIONS)
    monkeypatch.setattr(parts, "_LEAST_STEPS", 10**9)
    whole = Workspace(Options(jobs=1)).analyse([tmp_path], Detail.EXPRESSIONS)
    places = [[(one.rule, one.primary.span.line) for one in each.findings] for each in (divided, whole)]
    assert places == [[("needs-detach", 16), ("inplace-on-leaf", 25), ("needs-detach", 29)] * 2] * 2
    assert divided.explanations == whole.explanations


def test_a_hover_in_a_later_part_is_that_of_the_whole_analysis(tmp_path):
    path = str(Project(tmp_path).write(FILES).root / "train.py")
    rows = Workspace().analyse([path], Detail.EXPRESSIONS).explanations
    assert Workspace().quick_hover(path, 0, 28) == tuple(row for row in rows if row.span.line == 28) != ()


def test_a_subclass_stays_with_its_base(tmp_path):
    source = SOURCE.replace("Second(nn.Module)", "Second(First)")
    project = Project(tmp_path).write(FILES | {"train.py": source})
    _, _, runs = rerun(project, {"train.py": source.replace("x.tanh()", "x.sigmoid()")}, False)
    assert numbers(runs)[0] is None


def test_the_early_findings_wait_for_each_part_of_a_first_run(tmp_path):
    script = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--n', default=1)\n"
    script += f"import train, torch\nif parser.parse_args().n: {LONG}\n"
    Project(tmp_path).write(
        {"train.py": SOURCE.replace("parser.parse_args().show", "True"), "run.py": script}
    )
    early = []
    whole = Workspace(Options(jobs=1)).analyse([tmp_path], on_early=lambda *given: early.append(given))
    assert [len(findings) for findings, has_all in early if has_all] == [len(whole.findings)] == [3]


def test_incremental_and_fresh_results_are_the_same_with_many_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_LEAST_STEPS", 1)
    monkeypatch.setattr(parts, "_SETUP_SHARE", 100)
    files = FILES | {"train.py": SOURCE.replace(LONG, "pass"), "other.py": "import train\ntrain.last()\n"}
    for seed in range(3):
        assert compare_after_edits(Project(tmp_path / str(seed)).write(files).root, seed, 20)
