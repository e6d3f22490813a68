"""Programs that grow in one way each. Each ends in a bug that only an analysis of the whole can see."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

Files = dict[str, str]

RULE = "grad-of-non-leaf"
_START = "import sys\nimport torch\nfrom torch import nn\n\nx = torch.randn(4, 4, requires_grad=True)\n"
_END = "x.sum().backward()\nprint(x.grad.norm())\n"


@dataclass(frozen=True)
class Growth:
    build: Callable[[int], Files]
    size: int  # of the smaller input
    bugs: Callable[[int], int] = lambda size: 1


def _block(number: int) -> str:
    return f"""
class Block{number}(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.layer = nn.Linear(width, width)

    def forward(self, x):
        return x + self.layer(self.norm(x)).relu() / {number + 1}

x = Block{number}(4)(x)
"""


def longer_file(blocks: int) -> Files:
    return {"main.py": _START + "".join(map(_block, range(blocks))) + _END}


def more_files(files: int) -> Files:
    return {f"train{number}.py": f"{longer_file(10)['main.py']}print({number})\n" for number in range(files)}


def more_branches(branches: int) -> Files:
    steps = (
        f"if '--flag{number}' in sys.argv:\n    x = x.tanh()\nelse:\n    x = x * {number + 1}\n"
        for number in range(branches)
    )
    return {"main.py": _START + "".join(steps) + _END}


def deeper_calls(depth: int) -> Files:
    steps = (f"def step{n + 1}(x):\n    return step{n}(x.tanh()) + 1\n" for n in range(depth))
    return {"main.py": f"{_START}def step0(x):\n    return x * 2\n{''.join(steps)}x = step{depth}(x)\n{_END}"}


def more_findings(findings: int) -> Files:
    steps = (
        f"hidden{n} = x * {n + 2}\nhidden{n}.sum().backward()\nprint(hidden{n}.grad)\n"
        for n in range(findings)
    )
    return {"main.py": _START + "".join(steps)}


GROWTHS = {
    "files": Growth(more_files, 20, bugs=lambda size: size),
    "length": Growth(longer_file, 100),
    "branches": Growth(more_branches, 100),
    "depth": Growth(deeper_calls, 10),
    "findings": Growth(more_findings, 100, bugs=lambda size: size),
}
