"""A forward pass that is repeated from its summary must show just what following it again would."""

import pytest

from gradsight.interp import calls
from gradsight.interp.summaries import forward_passes
from tests.harness.program import analyse

PROGRAM = """\
import torch
from torch import nn
import outside
from outside import count, flag
scale = torch.ones(1)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2)
        self.gain = nn.Parameter(torch.ones(2))
        self.cuts = False
    def forward(self, x):
        gain = self.gain
        hidden = (self.first(x) * gain * scale).relu_()
        if self.cuts:
            hidden = hidden.detach()
        {end}
net = Net()
optimizer = torch.optim.SGD(net.parameters())
x = torch.rand(3, 2)
for step in range(count):
    for part in ("a", "b", "c"):
        output = net(x)
        optimizer.zero_grad()
        {use}
        if part == "b":
            {change}
"""
PLAIN = {"end": "return self.second(hidden).sigmoid()", "use": "output.sum().backward()", "change": "pass"}
CHANGES = [
    {},
    {"change": "net.requires_grad_(False)"},
    {"change": "net.cuts = True; net.second.requires_grad_(False)"},
    {"change": "scale = None if flag else torch.ones(1, requires_grad=True)"},
    {"change": "torch.set_grad_enabled(False)"},
    {"change": "x = output"},
    {"change": "x = torch.rand(3, 2, requires_grad=True)"},
    {"change": "output.sum().backward()"},
    {"use": "(output.mul_(2) if part == 'c' else output).sum().backward()"},
    {"use": "net.gain.grad = torch.ones(2); optimizer.step(); part == 'c' and output.sum().backward()"},
    {"end": "return hidden[0], {'rest': [hidden.sum()]}", "use": "output[1]['rest'][0].backward()"},
    {"end": "return hidden if flag else hidden.exp()"},
    {"end": "return hidden.sum() + hidden.mean().item()"},
    {"end": "self.last, self.size = hidden, hidden.shape; return hidden", "use": "net.last.sum().backward()"},
    {
        "end": "self.last = hidden; return hidden",
        "use": "part == 'c' and net.last.sum().backward(); output.sum().backward()",
    },
    {"end": "return outside.blur(hidden)"},
    {"change": "net.requires_grad_(False); net.requires_grad_(True)"},
    {"change": "net.second.requires_grad_(False)", "use": "net.requires_grad_(part == 'a')"},
    {"change": "net.unread = step"},
    {"end": "return hidden.detach() if vars(self).get('cut') else hidden", "change": "net.cut = True"},
    {"end": "return hidden.detach() if hasattr(self, 'cut') else hidden", "change": "net.cut = True"},
]


def outcome(source):
    analysis = analyse(source)
    findings = [(one.rule, one.primary.span.line, one.message) for one in analysis.findings]
    facts = {
        (row.span.line, row.span.column, row.text): [
            getattr(row.facts, name, None)
            for name in ("requires_grad", "is_leaf", "grad_fn", "grad", "shape")
        ]
        for row in analysis.explanations
    }
    return findings, facts


# With what the model is given, and how it takes its input from that.
ARGUMENTS = [
    ("[x, x + 1]", "x[1]"),
    ("{'image': x * 2, 'size': step}", "x['image']"),
    ("x * 2 if flag else None", "torch.ones(3, 2) if x is None else x"),
    ("(x.to(outside.device()), torch.rand(3, 2, requires_grad=part == 'c'))", "x[0] + x[1]"),
]
SOURCES = [PROGRAM.format(**PLAIN | change) for change in CHANGES] + [
    PROGRAM.format(**PLAIN).replace("net(x)", f"net({given})").replace("first(x)", f"first({taken})")
    for given, taken in ARGUMENTS
]


@pytest.mark.parametrize("source", SOURCES, ids=map(str, CHANGES + ARGUMENTS))
def test_repeating_changes_no_finding_and_no_fact(source, monkeypatch):
    repeats = []
    repeat = forward_passes._repeat
    monkeypatch.setattr(forward_passes, "_repeat", lambda *given: repeats.append(1) or repeat(*given))
    repeated = outcome(source)
    monkeypatch.setattr(calls, "is_worth_summarising", lambda *_: False)
    assert repeats
    assert repeated == outcome(source)
