"""Fixes that rest on what Lightning does, verified on the real one. One `fix` imports it once for all."""

import json

from tests.libraries.environment import PYTHON

HEADER = """\
import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader
class Base(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.critic = nn.Linear(2, 2), nn.Linear(2, 1)
    def configure_optimizers(self):
        return torch.optim.SGD(self.net.parameters(), lr=0.1)
class Task(Base):
"""
RUN = """\
trainer = L.Trainer({}max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False)
trainer.{}(Task(), DataLoader(torch.randn(6, 2), batch_size=2))
"""
PHASES = """\
    automatic_optimization = False
    def configure_optimizers(self):
        return torch.optim.Adam(self.net.parameters()), torch.optim.Adam(self.critic.parameters())
    def training_step(self, x):
        making, judging = self.optimizers()
"""
# By file: the module's methods, the trainer's method, and what the fix adds.
CASES = {
    "gather.py": (
        """\
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
    def training_step(self, x):
        return self.all_gather(self.critic(self.net(x))).square().sum()
""",
        "fit",
        "sync_grads=True",
    ),
    "saliency.py": (
        """\
    def test_step(self, x):
        x = x.clone().requires_grad_()
        torch.autograd.grad(self.net(x).sum(), x)
""",
        "test",
        "inference_mode=False",
    ),
    "write.py": (
        """\
    def training_step(self, x):
        gate = self.net(x).sigmoid()
        gate += 1
        return gate.sum()
""",
        "fit",
        "gate = gate + 1",
    ),
    "twice.py": (
        """\
    def training_step(self, x):
        loss = self.net(x).square().sum()
        loss.backward()
        return loss
""",
        "fit",
        ".sum()\n        return loss",
    ),
    "leftover.py": (
        PHASES
        + """\
        self.manual_backward(self.critic(x).sum())
        judging.step()
        judging.zero_grad()
        self.manual_backward(self.critic(self.net(x)).sum())
        making.step()
        making.zero_grad()
""",
        "fit",
        "judging.zero_grad()\n        self.manual_backward(self.critic(x)",
    ),
    "toggle.py": (
        PHASES
        + """\
        self.toggle_optimizer(judging)
        judging.zero_grad()
        self.manual_backward(self.critic(x).sum())
        judging.step()
        self.toggle_optimizer(making)
        making.zero_grad()
        self.manual_backward(self.critic(self.net(x)).sum())
        making.step()
        self.untoggle_optimizer(making)
""",
        "fit",
        "self.untoggle_optimizer(judging)",
    ),
}


def test_each_fix_is_verified_on_lightning(project):
    for name, (body, verb, _) in CASES.items():
        options = 'strategy="ddp", devices=1, ' * (
            "all_gather" in body
        )  # alone, it returns the tensor itself
        project.write({name: HEADER + body + RUN.format(options, verb)})
    done = project.run("fix", "--python", PYTHON, "--output-format", "json")
    applied = [fix["summary"] for row in json.loads(done.stdout) for fix in row["fixes"] if fix["applied"]]
    assert done.returncode == 0 and len(applied) == len(CASES), done.stdout
    assert all("whole program" in summary for summary in applied)
    for name, (_, _, added) in CASES.items():
        assert added in (project.root / name).read_text()
