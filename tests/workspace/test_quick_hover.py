from gradsight.engine.reports import Detail
from gradsight.project.settings import Options
from gradsight.workspace.snapshot import Workspace

MODEL = """\
import torch
class Net(torch.nn.Linear):
    def forward(self, x):
        hidden = super().forward(x)
        return hidden.relu()
def unused():
    spare = torch.ones(1, requires_grad=True) * 2
"""
TRAIN = """\
import argparse, torch
from model import Net
parser = argparse.ArgumentParser()
parser.add_argument("--frozen", action="store_true")
options = parser.parse_args()
net = Net(2, 2).requires_grad_(not options.frozen)
loss = net(torch.rand(2)).sum()
if options.frozen:
    other = torch.zeros(1)
with torch.no_grad():
    score = net(torch.rand(2))
"""


def shown(rows, line):
    return [
        (row.text, getattr(row.facts, "requires_grad", None), getattr(row.facts, "is_leaf", None))
        for row in rows
        if row.span.line <= line <= row.span.end_line
    ]


def test_a_quick_hover_at_any_line_gives_the_facts_of_the_whole_analysis(tmp_path):
    workspace = Workspace(Options(cache=False))
    for name, text in {"model.py": MODEL, "train.py": TRAIN}.items():
        (tmp_path / name).write_text(text)
    for path in map(str, sorted(tmp_path.glob("*.py"))):
        whole = workspace.analyse([path], Detail.EXPRESSIONS).explanations
        assert len({row.span.line for row in whole}) > 3
        for line in range(1, 12):
            assert shown(workspace.quick_hover(path, 0, line), line) == shown(whole, line)


def test_a_quick_hover_says_that_it_rests_on_the_defaults_of_options(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "train.py").write_text(TRAIN)
    rows = Workspace(Options(cache=False)).quick_hover(str(tmp_path / "train.py"), 0, 7)
    [loss] = [row.facts for row in rows if row.text == "loss"]
    assert loss.requires_grad is True
    assert "`--frozen`" in loss.assumes[0]


def test_a_quick_hover_does_not_wait_for_what_follows_unless_that_may_fill_a_gradient(tmp_path):
    path = tmp_path / "train.py"
    start = "import torch\nweight = torch.ones(2, requires_grad=True)\nhidden = weight * 2\n"
    path.write_text(start + "copy = hidden * 2\n" * 300 + "hidden.sum().backward()\n")

    def hover(line):
        polls = []
        rows = Workspace(Options(cache=False), cancelled=lambda: polls.append(1)).quick_hover(
            str(path), 0, line
        )
        return {row.text: row.facts.reached for row in rows}, len(polls)

    (leaf, long), (non_leaf, short) = hover(2), hover(4)
    assert leaf["weight"] is True
    assert non_leaf["hidden"] is None  # it has not seen the backward, and does not deny it
    assert short < long


def test_a_quick_hover_sees_a_call_that_comes_back_from_another_file(tmp_path):
    (tmp_path / "helper.py").write_text(
        "import torch\ndef again():\n    from train import double\n"
        "    double(torch.ones(1).requires_grad_())\n"
    )
    (tmp_path / "train.py").write_text(
        "import helper, torch\ndef double(x):\n    y = x * 2\ndouble(torch.ones(1))\nhelper.again()\n"
    )
    rows = Workspace(Options(cache=False)).quick_hover(str(tmp_path / "train.py"), 0, 3)
    assert ("y", "varies", "varies") in shown(rows, 3)
