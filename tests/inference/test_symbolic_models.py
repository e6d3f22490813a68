"""An ordinary bug gives the same finding whether or not the model's class is known."""

import pytest

from tests.harness.program import analyse

BUILDERS = {
    "known": "nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))",
    "unknown": "build(cfg)",
}
PROGRAM = """\
import torch
from torch import nn
from some_zoo import build, cfg

model = {builder}
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
total = 0
for x in torch.randn(100, 8, 4):
    optimizer.zero_grad()
    out = model(x)
    loss = out.square().mean()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    total += loss.item()
print(total)
"""
CLIP = "    nn.utils.clip_grad_norm_(model.parameters(), 1.0)\n"
STEP = "    optimizer.step()\n"
BUGS = [
    ("zero-grad", "    optimizer.zero_grad()\n", ""),
    ("zero-grad", CLIP, "    optimizer.zero_grad()\n"),
    ("update-missing", STEP, ""),
    ("clip-ineffective", CLIP + STEP, STEP + CLIP),
    ("history-retained", "loss.item()", "loss"),
    ("graph-cut", "model(x)", "model(x).detach()"),
    ("grad-mode-off", "    out = model(x)\n", "    with torch.no_grad():\n        out = model(x)\n"),
    ("backward-twice", "    loss.backward()\n", "    loss.backward()\n    out.sum().backward()\n"),
    ("needs-detach", STEP, STEP + "    print(out.numpy())\n"),
    ("everything-frozen", "total = 0\n", "total = 0\nmodel.requires_grad_(False)\n"),
]


@pytest.mark.parametrize("builder", BUILDERS)
def test_the_correct_program_is_clean(builder):
    assert not analyse(PROGRAM.format(builder=BUILDERS[builder])).alarms


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize(("rule", "right", "wrong"), BUGS)
def test_an_ordinary_bug_is_found(builder, rule, right, wrong):
    source = PROGRAM.format(builder=BUILDERS[builder]).replace(right, wrong)
    assert {finding.rule for finding in analyse(source).alarms} == {rule}
