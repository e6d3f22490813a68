"""Times a warm verification of a small program against `python -c "import torch"`.

Run it with a Python that has torch. It exits with 1 if the ratio is above a fifth.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from gradsight.probe.options import ProbeOptions
from gradsight.workspace.repair import Repairer
from gradsight.workspace.snapshot import Workspace

RUNS = 7
BOUND = 0.2
PROGRAM = """\
import torch
from torch import nn

class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 1).double()
        self.shift = nn.Parameter(torch.zeros(1)).double()

    def forward(self, x):
        return self.layer(x) + self.shift

model = Shifted()
optimizer = torch.optim.Adam(model.parameters())
for x in torch.randn(100, 8, 4).double():
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
"""


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.py")
        repairer = Repairer(sys.executable, ProbeOptions(device="cpu"))

        def verify() -> None:
            """All that a quick fix waits for: both runs, and the static check before and after."""
            workspace = Workspace()
            (finding,) = workspace.analyse([str(path)]).findings
            verdict = repairer.verify(
                finding,
                finding.fixes[0],
                workspace.sources,
                lambda sources: workspace.over(sources).analyse([str(path)]).findings,
            )
            assert verdict.verified, verdict.summary

        def import_torch() -> None:
            subprocess.run([sys.executable, "-c", "import torch"], check=True)

        path.write_text(PROGRAM)
        try:
            cold = seconds(verify)
            pairs = [(seconds(verify), seconds(import_torch)) for _ in range(RUNS)]
        finally:
            repairer.close()
    warm, importing = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"cold={cold:.2f}s warm={warm:.3f}s import_torch={importing:.2f}s ratio={warm / importing:.3f}")
    return int(warm / importing > BOUND)


if __name__ == "__main__":
    sys.exit(main())
