"""A call that takes too many steps is undone, and the code after it is still judged."""

from textwrap import indent

import pytest

from gradsight.interp import construction, entries, loops
from tests.harness.program import analyse

HEAD = "import torch\nfrom torch import nn\n"
# About 2,000 steps that no summary or widening can shorten.
SLOW = "".join(f"{'    ' * depth}for i{depth} in (1, 'a'):\n" for depth in range(9)) + "    " * 9 + "pass\n"
NET = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)
{building}
    def forward(self, x):
{running}
        return self.layer(x)
"""
LOOP = """\
net = Net()
optimizer = torch.optim.SGD(net.parameters())
for _ in range(9):
    {clear}
    loss = net(torch.rand(2)).sum()
    loss.backward()
    optimizer.step()
"""


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(entries, "TOP_LEVEL_STEPS", 1000)


def net(slow):
    return NET.format(**{"building": "", "running": "", slow: indent(SLOW, " " * 8)})


def rules(files):
    return sorted({finding.rule for finding in analyse(files).findings})


def line_of(source, text):
    return "main.py", next(number for number, line in enumerate(source.splitlines(), 1) if text in line)


@pytest.mark.parametrize("slow", ["building"])
def test_the_loop_after_a_model_that_is_too_large_is_judged(slow):
    program = HEAD + net(slow) + LOOP
    assert rules(program.format(clear="pass")) == ["not-followed", "zero-grad"]
    assert rules(program.format(clear="optimizer.zero_grad()")) == ["not-followed"]


def test_an_abandoned_call_leaves_no_finding_and_no_fact_behind():
    body = "w.requires_grad_(False)\nz = w * 2\n" + SLOW + "w.requires_grad_(True)\n"
    source = (
        f"{HEAD}w = torch.ones(1, requires_grad=True)\ndef slow():\n{indent(body, '    ')}slow()\ny = w * 2\n"
    )
    analysis = analyse(source)
    assert analysis.state(line_of(source, "y = w"))["requires_grad"] == "unknown"
    (hint,) = analysis.findings
    assert (hint.rule, hint.primary.span.line) == ("not-followed", line_of(source, "y = w")[1] - 1)


def test_the_definition_of_an_abandoned_call_is_checked_by_itself():
    body = SLOW + "torch.ones(1, requires_grad=True).numpy()\n"
    assert rules(f"{HEAD}def slow():\n{indent(body, '    ')}slow()\nx = 1\n") == [
        "needs-detach",
        "not-followed",
    ]


@pytest.mark.parametrize("train", ["w.sum().backward()", "update(w)"])
def test_a_call_that_trains_is_not_abandoned(train):
    shorter = SLOW.replace("(1, 'a')", "(1,)", 1)
    source = (
        f"{HEAD}def update(w):\n    w.sum().backward()\n"
        f"def run(w):\n    {train}\n{indent(shorter, '    ')}    return w * 2\n"
        "y = run(torch.ones(1, requires_grad=True))\n"
    )
    assert analyse(source).state(line_of(source, "y = run"))["requires_grad"] == "yes"
    idle = analyse(source.replace(f"    {train}\n    for", "    pass\n    for"))
    assert idle.state(line_of(source, "y = run"))["requires_grad"] != "yes"


@pytest.mark.parametrize("comment", ["# loss.backward()", "# see __main__", "# yield torch.nn.Parameter("])
def test_a_comment_changes_nothing_in_a_package(comment):
    files = {
        "pkg/__init__.py": "",
        "pkg/helper.py": f"import torch\ndef make():\n{indent(SLOW, '    ')}    return torch.ones(1)\n",
        "pkg/use.py": "import torch\nfrom .helper import make\ndef use():\n    y = make() {}\n    return y\n",
    }
    plain = analyse(files | {"pkg/use.py": files["pkg/use.py"].format("")})
    commented = analyse(files | {"pkg/use.py": files["pkg/use.py"].format(comment)})
    assert commented.state(("pkg/use.py", 4)) == plain.state(("pkg/use.py", 4))
    trains = analyse(files | {"pkg/use.py": files["pkg/use.py"].format("; y.backward()")})
    assert [finding.rule for finding in trains.findings] == ["graph-cut"]  # as code, it does count


def test_a_long_pass_that_builds_its_own_model_runs_once_and_is_judged(monkeypatch):
    monkeypatch.setattr(loops, "_LONG_PASS_STEPS", 10)
    built, build = [], construction.note_built
    monkeypatch.setattr(construction, "note_built", lambda cx, it: built.append(it.cls.name) or build(cx, it))
    source = HEAD + net("none") + "for seed in range(2):\n" + indent(LOOP.format(clear="pass"), "    ")
    assert rules(source) == ["zero-grad"]
    assert built.count("Net") == 1


@pytest.mark.parametrize(("line", "is_judged"), [("net.eval()", True), ("net.requires_grad_(False)", False)])
def test_an_evaluation_that_is_too_long_does_not_hide_the_model(line, is_judged):
    model = net("none").replace("return self.layer(x)", "return self.head(self.layer(x).detach())")
    model = model.replace("self.layer = ", "self.head, self.layer = nn.Linear(2, 2), ")
    evaluate = f"@torch.no_grad()\ndef evaluate(net):\n    {line}\n{indent(SLOW, '    ')}"
    source = HEAD + model + evaluate + LOOP.format(clear="optimizer.zero_grad()") + "score = evaluate(net)\n"
    assert rules(source) == ["graph-cut"] * is_judged + ["not-followed"]
