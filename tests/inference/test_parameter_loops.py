"""Skipping like items in a loop over parameters must show just what running each pass would."""

from textwrap import indent

import pytest

from gradsight.interp import parameter_loops
from gradsight.interp.parameter_effects import PassEffects
from tests.inference.test_reuse import outcome

PROGRAM = """\
import copy
import torch
from torch import nn
from outside import count, log
model = nn.Sequential(*[nn.Linear(2, 2) for _ in range(10)])
average = copy.deepcopy(model)
odd = model[6].weight
optimizer = torch.optim.SGD(model.parameters())
state = {{p: torch.zeros_like(p) for p in model.parameters()}}
{setup}
for epoch in range(count):
    for batch in range(count):
        total, norms = 0.0, []
        loss = model(torch.rand(3, 2)).sum()
        loss.backward()
{body}
        weight, grad, size = odd, odd.grad, len(norms)
"""
EACH = "for p in model.parameters():\n    "
NAMED = "for name, p in model.named_parameters():\n    "
STEP = "\noptimizer.step(); optimizer.zero_grad()"
SKIPPED = [
    ("", EACH + "total += p.grad.norm().item() ** 2" + STEP),
    ("", NAMED + "norms.append(p.grad.norm())" + STEP),
    ("", EACH + "p.data -= 0.1 * p.grad\n" + EACH + "p.grad = None"),
    ("", EACH + "p.data -= 0.1 * p.grad"),
    ("", EACH + "p.data.clamp_(-1, 1)\nloss.backward()" + STEP),
    ("", "optimizer.step()\n" + EACH + "p.grad.zero_()"),
    ("", "optimizer.step()\n" + EACH + "if p.dim() > 1: p.grad = None"),
    ("odd.requires_grad = False", EACH + "total += p.grad.norm().item()" + STEP),
    ("", "for a, p in zip(average.parameters(), model.parameters()):\n    a.data.lerp_(p.data, 0.1)" + STEP),
    ("", EACH + "state[p].mul_(0.9).add_(p.grad); p.data.sub_(state[p]); p.grad = None"),
    ("", "optimizer.step()\nfor p in [q for q in model.parameters() if q.dim() > 1]: p.grad = None"),
    ("", "optimizer.step()\nfor p in [q for q in model.parameters() if q.grad is not None]: p.grad = None"),
    ("", NAMED + "print(f'{name}: {p.grad.norm().item()}')" + STEP),
    ("", NAMED + "name = name.replace('.', '/'); print({'grad/' + name: p.grad.norm().item()})" + STEP),
    ("import logging", NAMED + "logging.info(name)\noptimizer.step()"),
    ("shadow = average.state_dict()", NAMED + "shadow[name].lerp_(p.data, 0.1)" + STEP),
]
TAKEN_ONE_BY_ONE = [
    ("", "optimizer.step()\n" + NAMED + "if name != '6.weight': p.grad = None"),
    ("", "optimizer.step()\n" + NAMED + "n = name.replace('.', '')\n    if n != '6weight': p.grad = None"),
    ("", "optimizer.step()\n" + NAMED + "print(name)\n    if name[0] != '6': p.grad = None"),
    ("", "optimizer.step()\n" + EACH + "if p is not odd: p.grad = None"),
    ("is_odd = lambda p: p is odd", "optimizer.step()\n" + EACH + "if not is_odd(p): p.grad = None"),
    ("", "for part in '26':\n  for n, p in model.named_parameters():\n    if part in n: p.grad = None"),
    (
        "",
        "for part in '26':\n  for p in [q for n, q in model.named_parameters() if part in n]: p.grad = None",
    ),
    ("odd.requires_grad = False", NAMED + "if epoch > 2 and '6' in name: p.requires_grad = True" + STEP),
    ("", EACH + "norms.append(p.grad)\noptimizer.step()\nfor g in norms: g.zero_()"),
    ("", EACH + "total = total + p.norm()\ntotal.backward()" + STEP),
    ("", "n = 0\n" + EACH + "n += 1\nif n == 20: optimizer.step(); optimizer.zero_grad()"),
    ("", EACH + "log(p)" + STEP),
]


@pytest.mark.parametrize(("setup", "body"), SKIPPED + TAKEN_ONE_BY_ONE)
def test_skipping_changes_no_finding_and_no_fact(setup, body, monkeypatch):
    source = PROGRAM.format(setup=setup, body=indent(body, " " * 8))
    repeats, repeat = [], PassEffects.repeat
    monkeypatch.setattr(PassEffects, "repeat", lambda *given: repeats.append(1) or repeat(*given))
    skipped = outcome(source)
    assert repeats or (setup, body) in TAKEN_ONE_BY_ONE
    monkeypatch.setattr(parameter_loops, "_LEAST_ITEMS", 1000)
    assert skipped == outcome(source)
