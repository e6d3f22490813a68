"""A flow can be asked for wherever a training step is started, and not only at `backward()`."""

import pytest

from tests.flow.flows import IMPORTS, flow_of

LIGHTNING = f"""{IMPORTS}import lightning as L
class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.used, self.spare = nn.Linear(2, 1), nn.Linear(2, 1)
    def training_step(self, batch, index):
        loss = self.used(batch).sum()
        return loss
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
"""
FIT = """\
model = Model()
trainer = L.Trainer(max_epochs=2)
trainer.fit(model, torch.utils.data.DataLoader(torch.ones(8, 2)))
"""
LOOP = """\
def train(model, x):
    loss = model(x).sum()
    loss.backward()
    return loss
"""


def target_of(flow):
    return next(node.label for node in flow.nodes if node.id == flow.target)


@pytest.mark.parametrize("at", ["trainer.fit", "def training_step", "return loss", None])
def test_a_lightning_step(at):
    flow = flow_of(LIGHTNING + FIT, at)
    assert (target_of(flow), flow.summary) == ("loss", "4 parameters: 2 unreached, 2 reached")


def test_a_lightning_step_with_no_trainer():
    flow = flow_of(LIGHTNING, "def training_step")
    assert flow.title.startswith("def training_step")
    assert {node.parameter for node in flow.nodes if node.reached} >= {"Model.used.weight", "Model.used.bias"}


def test_the_last_step_of_a_script_may_lie_in_another_file():
    main = "from model import *\n" + FIT
    flow = flow_of({"model.py": LIGHTNING, "main.py": main})
    assert flow.title.startswith("trainer.fit(")
    assert flow.summary == "4 parameters: 2 unreached, 2 reached"


@pytest.mark.parametrize(("start", "title"), [("", "train(net, x)"), ("last = ", "last")])
def test_a_call_stands_for_its_backward_unless_the_line_assigns_a_tensor(start, title):
    main = f"{IMPORTS}from loop import train\nnet, x = nn.Linear(2, 1), torch.ones(2)\n{start}train(net, x)\n"
    flow = flow_of({"loop.py": LOOP, "main.py": main}, "train(net")
    assert (flow.title, flow.summary) == (title, "2 parameters reached")
