"""A forward pass that is repeated from its summary must show just what following it again would."""

import pytest

from gradsight.interp import calls
from gradsight.interp.arguments import bind
from gradsight.interp.summaries import reuse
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


def assert_repeats_faithfully(source, monkeypatch):
    repeats, repeat = [], reuse._repeat
    monkeypatch.setattr(reuse, "_LEAST_STEPS", 0)
    monkeypatch.setattr(reuse, "_repeat", lambda *given: repeats.append(1) or repeat(*given))
    repeated = outcome(source)
    monkeypatch.setattr(reuse, "_may_repeat", lambda *_: False)
    assert repeats
    assert repeated == outcome(source)


@pytest.mark.parametrize("source", SOURCES, ids=map(str, CHANGES + ARGUMENTS))
def test_repeating_changes_no_finding_and_no_fact(source, monkeypatch):
    assert_repeats_faithfully(source, monkeypatch)


BLOCKS = """\
import torch
from torch import nn
import outside
from outside import count, flag
class Mask:
    def __init__(self, x):
        self.values = x > 0
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.spare, self.cuts = nn.Linear(2, 2), nn.Linear(2, 2), False
        self.register_buffer("mean", torch.zeros(2))
    def forward(self, x, seen):
        {start}
        hidden = self.layer(x).tanh()
        hidden = hidden.detach() if self.cuts else hidden
        {end}
blocks = nn.ModuleList([Block() for _ in range(6)])
odd = blocks[4]
{change}
optimizer = torch.optim.SGD(blocks.parameters())
for step in range(count):
    x, seen = torch.rand(3, 2), []
    for block in blocks:
        x = block(x, seen)
    optimizer.zero_grad()
    {use}
    last, mean = odd.layer.weight.grad, odd.mean
    optimizer.step()
"""
LIKE = {
    "start": "pass",
    "end": "return self.spare(hidden)",
    "change": "",
    "use": "x.sum().backward()",
}
DIFFERENCES = [
    {},
    {"change": "odd.cuts = True"},
    {"change": "odd.requires_grad_(False)"},
    {"change": "odd.spare = nn.Identity()"},
    {"change": "odd.spare = odd.layer"},
    {"change": "odd.spare = nn.Linear(2, 5); del blocks[5]"},
    {"change": "odd.eval()", "end": "return self.spare(hidden) if self.training else hidden"},
    {"change": "odd.register_forward_pre_hook(lambda module, given: (given[0].detach(), given[1]))"},
    {"change": "odd.layer.register_forward_hook(lambda module, given, result: result.detach())"},
    {"change": "blocks = blocks[:5]", "end": "return hidden"},
    {"start": "x.relu_()"},
    {"start": "x.mul_(2)", "end": "return self.spare(hidden).exp()"},
    {"start": "x = x if flag else x + 1; x += 1"},
    {"start": "self.mean.mul_(0.9).add_(x.detach().mean(0))"},
    {"start": "self.mean = 0.9 * self.mean + x.mean(0)", "use": "(x + odd.mean).sum().backward()"},
    {"start": "self.last = x", "use": "x.sum().backward(); odd.last.sum().backward()"},
    {"start": "x = x * Mask(x).values"},
    {"start": "outside.log(x)"},
    {"end": "return x.view(3, 2) + self.spare(hidden)[:, :]"},
    {"end": "return self.spare(hidden) if flag else x"},
    {"end": "return nn.ReLU()(self.spare(hidden))"},
]


@pytest.mark.parametrize("difference", DIFFERENCES, ids=str)
def test_one_block_stands_for_another_only_as_far_as_they_are_alike(difference, monkeypatch):
    assert_repeats_faithfully(BLOCKS.format(**LIKE | difference), monkeypatch)


def test_like_blocks_are_followed_only_a_few_times(monkeypatch):
    def steps(blocks):
        spent = []
        monkeypatch.setattr(calls, "bind", lambda *given: spent.append(given[1].name) or bind(*given))
        analyse(BLOCKS.format(**LIKE).replace("range(6)", f"range({blocks})"))
        return spent.count("Block.forward")

    monkeypatch.setattr(reuse, "_LEAST_STEPS", 0)
    assert steps(24) == steps(6) < 6
