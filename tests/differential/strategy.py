"""A grammar of small PyTorch programs.

Every tensor variable holds a 2 by 2 matrix, so shapes always fit and any statement can be dropped.
`outside` is a module that gradsight cannot see: `p` and `q` are flags and `count` is a loop's length.
"""

from __future__ import annotations

import re
import textwrap

from hypothesis import strategies as st

IMPORTS = """\
import copy
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from outside import count, opaque, p, q
"""


def _options(text: str) -> list[str]:
    return [option.strip() for option in re.split(r" \| |\n", text.strip())]


# `<name>` stands for another rule. An option that is listed twice is likelier.
_GRAMMAR = {
    "var": _options("a | b | c | d"),
    "new": _options("""
        torch.rand(2, 2, requires_grad=True) | torch.rand(2, 2) | nn.Parameter(torch.rand(2, 2))
        torch.ones(2, 2).requires_grad_() | torch.zeros(2, 2) | (torch.rand(2, 2, requires_grad=True) * 2)
        torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=<bool>) | torch.eye(2)
    """),
    "bool": _options("True | False"),
    "atom": _options("<var> | <var> | <var> | <var> | <tensor>"),
    "tensor": _options("""
        <var> | <math> | <math> | <math> | <view> | <convert> | <cut> | <call> | <call> | <new>
    """),
    "math": _options("""
        (<atom> + <atom>) | (<atom> * <atom>) | (<atom> - 1) | (<atom> * 2) | (<atom> / <atom>) | (-<atom>)
        (<atom> @ <atom>) | (<atom> ** 2) | (1 - <atom>) | (<atom> + <scalar>) | (<atom> * <scalar>)
        <atom>.exp() | <atom>.relu() | torch.tanh(<atom>) | <atom>.sigmoid() | <atom>.abs() | <atom>.sin()
        F.gelu(<atom>) | F.softmax(<atom>, dim=1) | F.relu(<var>, inplace=<bool>) | <atom>.clamp(min=0)
        <atom>.round() | <atom>.sign() | <atom>.cumsum(0) | <atom>.sort(0)[0] | <atom>.flip(0)
        torch.where(<var> > 0, <atom>, <atom>) | torch.maximum(<atom>, <atom>) | <atom>[[1, 0]]
        torch.stack([<row>, <row>]) | torch.cat([<var>[:1], <var>[1:]]) | F.linear(<atom>, <atom>)
        <atom>.masked_fill(<var> > 0, 0.0) | torch.einsum('ij,jk->ik', <atom>, <atom>)
        F.dropout(<atom>, 0.5, training=<bool>) | F.normalize(<atom>) | sum([<atom>, <atom>])
    """),
    "view": _options("""
        <atom>.t() | <atom>.T | <atom>.view(2, 2) | <atom>.reshape(2, 2) | <atom>[:] | <atom>[None][0]
        <atom>.transpose(0, 1) | <row>.expand(2, 2) | <atom>.flatten().view(2, 2) | <atom>.squeeze()
        <atom>.unsqueeze(0).unbind()[0] | <atom>.split(2)[0] | <atom>.view_as(<var>)
    """),
    "convert": _options("""
        <atom>.clone() | <atom>.float() | <atom>.double().float() | <atom>.to(torch.float32) | <atom>.cpu()
        <atom>.to('cpu') | <atom>.contiguous() | <atom>.type_as(<var>) | torch.as_tensor(<atom>)
        <atom>.to(torch.float32, copy=True) | copy.deepcopy(<var>) | nn.Parameter(<atom>)
    """),
    "cut": _options("""
        <atom>.detach() | <atom>.data | <atom>.detach().clone().requires_grad_() | <atom>.long().float()
        (<atom> > 0).float() | torch.zeros_like(<var>) | <var>.new_ones(2, 2) | torch.tensor(<var>.tolist())
        torch.from_numpy(<var>.numpy()) | torch.full((2, 2), <scalar>.item()) | <var>.argsort().float()
    """),
    "call": _options("""
        model(<atom>) | model(<atom>) | helper(<atom>, <atom>) | helper(<var>, b=<var>) | model.layer.weight
        (<atom> if <condition> else <atom>) | [<atom>, <atom>][1] | kept[-1] | store['x'] | model.scale
        [t * 2 for t in (<var>, <var>)][0] | (lambda t: t * <var>)(<atom>) | model.state
        torch.autograd.grad(<scalar>, <var>, create_graph=<bool>)[0]
        checkpoint(model.layer, <atom>, use_reentrant=<bool>)
    """),
    "row": _options("<atom>[0] | <atom>[:, 1] | <atom>.sum(0) | <atom>.max(0).values | <atom>.diagonal()"),
    "scalar": _options("""
        <atom>.sum() | <tensor>.sum() | <atom>.mean() | <atom>[0, 0] | <atom>.norm()
        F.mse_loss(<atom>, <atom>)
    """),
    "condition": _options("""
        p | not p | q | p and q | True | False | <var>.requires_grad | <var>.is_leaf | <var>.grad is None
        torch.is_grad_enabled() | <var> is <var> | model.training | len(kept) > 1
    """),
    "mode": _options("""
        torch.no_grad() | torch.no_grad() | torch.enable_grad() | torch.inference_mode()
        torch.set_grad_enabled(<condition>)
    """),
    "loop": _options("""
        _ in range(2) | _ in range(3) | _ in range(count) | _ in range(12) | <var> in (<atom>, <atom>)
    """),
    "write": _options("""
        <var> += <atom> | <var> *= <atom> | <var> -= 1 | <var>.add_(<atom>) | <var>.mul_(2) | <var>.zero_()
        <var>.copy_(<atom>) | <var>[0] = <row> | <var>[0, 0] = 1.0 | <var>[1].add_(<row>) | <var>.relu_()
        <var>.data.mul_(2) | <var>.data = <atom> | <var>.detach().add_(1) | <var>[<var> > 0] = 0.0
    """),
    "flag": _options("""
        <var>.requires_grad_() | <var>.requires_grad_(False) | <var>.requires_grad = <bool> | <var>.detach_()
        <var>.retain_grad() | <var>.grad = None | <var>.register_hook(lambda grad: grad * 2)
        model.requires_grad_(<bool>) | model.layer.weight.requires_grad = <bool> | model.eval()
        torch.set_grad_enabled(<bool>)
    """),
    "train": _options("""
        <scalar>.backward() | <scalar>.backward() | loss = <scalar> | loss = loss + <scalar> | loss.backward()
        loss.backward(retain_graph=True) | <scalar>.backward(create_graph=True)
        <var>.backward(<var>.detach())
        <scalar>.backward(inputs=[<var>]) | optimizer.step() | optimizer.zero_grad() | model.zero_grad()
        optimizer.zero_grad(set_to_none=False) | model(<atom>).sum().backward()
    """),
    "keep": _options("""
        kept.append(<tensor>) | store['x'] = <tensor> | model.state = <tensor> | a, b = <var>, <atom>
        seen = <var> | seen = <var>.grad | seen = model.layer.weight
    """),
    "local": _options("<var> = <tensor> | <var> = <tensor> | <var> = <tensor> | <write>"),
    "simple": _options("""
        <var> = <tensor> | <var> = <tensor> | <var> = <tensor> | <write> | <flag> | <train> | <train> | <keep>
    """),
}
_CHOICES = {rule: st.sampled_from(options) for rule, options in _GRAMMAR.items()}
_SHAPES = st.sampled_from(["simple"] * 8 + ["with", "if", "for"])
_DEEPEST = 5  # rules within rules; below it a tensor is just a variable
_NEEDS_GLOBALS = re.compile(r"\b(model|helper|kept|store)\b")


class _Writer:
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def expand(self, text: str, depth: int = 0) -> str:
        def choose(hole: re.Match[str]) -> str:
            rule = "var" if depth >= _DEEPEST and hole[1] in ("atom", "tensor") else hole[1]
            return self.expand(self._draw(_CHOICES[rule]), depth + 1)

        return re.sub(r"<(\w+)>", choose, text)

    def statement(self, rule: str, nesting: int) -> str:
        shape = self._draw(_SHAPES) if nesting else "simple"
        if shape == "simple":
            return self.expand(f"<{rule}>")
        header = {"with": "with <mode>:", "if": "if <condition>:", "for": "for <loop>:"}[shape]
        text = f"{self.expand(header)}\n{self.block(rule, nesting - 1)}"
        if shape == "if" and self._draw(st.booleans()):
            text += f"\nelse:\n{self.block(rule, nesting - 1)}"
        return text

    def block(self, rule: str, nesting: int) -> str:
        return textwrap.indent("\n".join(self.statements(rule, nesting, 1, 3)), "    ")

    def statements(self, rule: str, nesting: int, fewest: int, most: int) -> list[str]:
        return [self.statement(rule, nesting) for _ in range(self._draw(st.integers(fewest, most)))]

    def function_body(self, first: str) -> str:
        """It calls neither `helper` nor `model`, so nothing recurses."""
        middle = [text for text in self.statements("local", 1, 0, 2) if not _NEEDS_GLOBALS.search(text)]
        return textwrap.indent("\n".join([first, *middle, self.expand("return <var>")]), "    ")


@st.composite
def programs(draw: st.DrawFn) -> str:
    writer = _Writer(draw)
    decorator = draw(st.sampled_from(["", "", "", "@torch.no_grad()\n", "@torch.enable_grad()\n"]))
    helper = writer.function_body("c, d = a * b, b")
    forward = writer.function_body("b, c, d = self.layer(a), self.scale * a, self.state")
    start = writer.expand(f"""\
{decorator}def helper(a, b):
{helper}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)
        self.scale = nn.Parameter(torch.rand(2, 2))
        self.register_buffer('state', torch.zeros(2, 2))
    def forward(self, a):
{textwrap.indent(forward, "    ")}
model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
a = <new>
b = <new>
c = <new>
d = <new>
kept = [a]
store = {{'x': b}}
loss = c.sum()""")
    ending = [f"seen = {name}" for name in _GRAMMAR["var"]]
    return IMPORTS + "\n".join([start, *writer.statements("simple", 2, 4, 16), *ending]) + "\n"
