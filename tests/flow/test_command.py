"""`gradsight graph`. tests/renderers/ gives its output to real Graphviz and Mermaid."""

import json

import pytest

from tests.cli.project import BUG, Project, notebook
from tests.flow.flows import AWKWARD, program


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve()).write({"train.py": program("dead_term"), "bug.py": BUG})


def test_the_tree(project):
    done = project.run("graph", "train.py")
    assert (done.returncode, done.stderr) == (0, "")
    lines = done.stdout.splitlines()
    assert lines[:3] == [
        "loss.backward() at train.py:27: 8 parameters: 2 unreached, 6 reached",
        "",
        "○ loss  non-leaf  train.py:25",
    ]
    assert "   ├╌ ✂ .argmax() (train.py:24) ╌ ○ logits  non-leaf, behind a cut  train.py:22" in lines
    assert "   │  └─ ✕ model.classifier  Linear, 2 parameters unreached  train.py:11" in lines


def test_a_terminal_without_unicode_gets_ascii(project):
    text = project.run("graph", "train.py", PYTHONIOENCODING="ascii").stdout
    assert "`- x model.classifier" in text
    assert "\\u" not in text


def test_json_holds_the_whole_flow(project):
    flow = json.loads(project.run("graph", "train.py", "--output-format", "json").stdout)
    nodes = {node["id"]: node for node in flow["nodes"]}
    assert (flow["path"], flow["line"], nodes[flow["target"]]["label"]) == ("train.py", 27, "loss")
    reached = {node["parameter"]: node["reached"] for node in nodes.values()}
    assert (reached["model.encoder.0.weight"], reached["model.classifier.bias"]) == (True, False)
    (cut,) = [edge for edge in flow["edges"] if edge["kind"] == "cut"]
    assert (cut["reason"], cut["line"]) == (".argmax()", 24)
    assert [finding["rule"] for finding in nodes[cut["target"]]["findings"]] == ["dead-loss-term"]
    assert {node["parent"] for node in nodes.values()} <= {None, *(group["id"] for group in flow["groups"])}


@pytest.mark.parametrize(
    ("place", "title"),
    [("bug.py:3", "trial"), ("bug.py:3:9", "start"), ("bug.py:4", "(trial * trial).sum().backward()")],
)
def test_a_place_picks_its_tensor(project, place, title):
    assert project.run("graph", place).stdout.startswith(f"{title} at bug.py:")


def test_a_notebook(project):
    project.write({"n.ipynb": notebook(*BUG.splitlines())})
    assert "at n.ipynb:cell 4:1: 1 parameter reached" in project.run("graph", "n.ipynb").stdout
    assert project.run("graph", "n.ipynb:cell 3:1").stdout.startswith("trial at")


def test_groups_open_on_request(project):
    assert "model.encoder.2 " in project.run("graph", "train.py", "--expand", "encoder").stdout
    assert "model.encoder.2.bias " in project.run("graph", "train.py", "--expand-all").stdout
    assert "model.encoder" in project.refusal("graph", "train.py", "--expand", "model.encodr")


@pytest.mark.parametrize("output_format", ["text", "mermaid", "dot", "json"])
def test_no_format_passes_control_characters_on(project, output_format):
    project.write({"awkward.py": AWKWARD})
    text = project.run("graph", "awkward.py", "--expand-all", "--output-format", output_format).stdout
    assert "31mred" in text
    assert "\x1b" not in text
    assert "\u202e" not in text


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("bug.py:1", "the places with a tensor are `start` (line 2), `trial` (line 3)"),
        ("forward.py", "there is no `backward()` call here; the places with a tensor are `x` (line 2)"),
        ("empty.py", "no tensor is known in this file"),
        ("binary.py", "binary.py: "),
        ("bug.py:99", "no such line"),
        ("missing.py", "no such file"),
        (".", "is a folder"),
    ],
)
def test_a_place_with_no_flow_is_refused(project, place, message):
    project.write({"forward.py": "import torch\nx = torch.ones(1)", "empty.py": "", "binary.py": b"\xff\0"})
    assert message in project.refusal("graph", place)
