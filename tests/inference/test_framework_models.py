"""The mechanism that runs a model of a library, shown on a toy library."""

import pytest

from gradsight.interp import framework_models
from gradsight.semantics.registry import MODELLED_IN_PYTHON
from tests.harness.program import analyse

TOY = """
import torch
from gradsight.modelling import driven_by, is_older, is_unreached, library_class, overrides, place_at
from gradsight.modelling import place_at_return, unknown_batch, unknown_int

@library_class("toy.Task")
class Task(torch.nn.Module):
    def __init__(self):
        super().__init__()

    def evaluate(self, batch): ...

    def _drive_without_caller(self):
        if is_unreached(self, "loss"):
            fit(self)

def backward(loss):
    loss.backward()

def is_old():
    return is_older("torch", 99, 0) and not is_older("torch", 1, 0)

def fit(task):
    driven_by("Toy")
    optimizer = torch.optim.SGD(task.parameters(), lr=0.1)
    for _ in range(unknown_int()):
        with torch.enable_grad():
            loss = task.loss(unknown_batch())
        place_at_return(task, "loss")
        loss.backward()
        optimizer.step()  # and no `zero_grad()`, which is not the user's fault
    if overrides(task, "evaluate"):
        place_at(task, "evaluate")
        with torch.no_grad():
            task.evaluate(unknown_batch())
"""
TASK = """\
import torch, toy
class Net(toy.Task):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.ones(3))
    def evaluate(self, batch):
        y = self.w * 2
    def loss(self, batch):
        y = self.w * 2
        return y.sum(){}
"""


@pytest.fixture(autouse=True)
def toy(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(TOY)
    monkeypatch.setattr(framework_models, "FOLDER", str(tmp_path))
    for name in ("Task", "fit", "backward", "is_old"):
        monkeypatch.setitem(MODELLED_IN_PYTHON, f"toy.{name}", "toy")


@pytest.mark.parametrize("caller", ["toy.fit(Net())\n", ""])
def test_hooks_run_in_the_models_modes_and_its_calls_are_not_blamed(caller):
    analysis = analyse(TASK.format("") + caller)
    assert analysis.findings == []
    assert analysis.state(("main.py", 7))["requires_grad"] == "no"
    assert analysis.state(("main.py", 9))["requires_grad"] == "yes"


@pytest.mark.parametrize("caller", ["toy.fit(Net())\n", ""])
def test_a_frameworks_backward_stands_at_the_return_that_feeds_it(caller):
    analysis = analyse(TASK.format(".detach()") + caller)
    [finding] = analysis.findings
    assert (finding.rule, analysis.places(finding)) == ("graph-cut", {("main.py", 10)})


def test_a_plain_function_of_a_model_counts_as_the_users_own_call():
    analysis = analyse(
        "import torch\nfrom toy import *\nloss = torch.ones(1, requires_grad=True).exp()\n"
        "backward(loss)\nbackward(loss)\n"
    )
    [finding] = analysis.findings
    assert finding.rule == "backward-twice"
    assert {("main.py", 4), ("main.py", 5)} <= analysis.places(finding)


def test_what_a_model_leaves_out_is_unknown_and_may_change_the_object():
    analysis = analyse(
        TASK.format("") + "net = Net()\nnet.w\nif hasattr(net, 'other'):\n    net.other()\nnet.w\n"
    )
    assert analysis.state(("main.py", 12))["requires_grad"] == "yes"
    assert analysis.state(("main.py", 15))["requires_grad"] == "unknown"


def test_a_model_reads_the_installed_version():
    analysis = analyse("import torch, toy\nx = torch.ones(1, requires_grad=toy.is_old())\n")
    assert analysis.state(("main.py", 2))["requires_grad"] == "yes"
