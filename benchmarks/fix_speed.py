"""Times `gradsight fix` on a Lightning project with three bugs, against one plain run of that project.

Give it a Python that has Lightning. It exits with 1 if the ratio of wall or CPU times is above 2.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.command import ENVIRONMENT, GRADSIGHT
from benchmarks.timing import cost_of, median_cost

BOUND = 2.0
FILES = {
    "train.py": """\
import lightning as L
import torch
from torch.utils.data import DataLoader, TensorDataset

from model import Classifier

if __name__ == "__main__":
    data = TensorDataset(torch.randn(512, 16), torch.randint(4, (512,)))
    trainer = L.Trainer(max_epochs=2, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(Classifier(), DataLoader(data, batch_size=16))
""",
    "model.py": """\
import lightning as L
import torch
from torch import nn


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(16, 32)
        self.blocks = [nn.Linear(32, 32) for _ in range(2)]
        self.head = nn.Linear(32, 4)
        self.losses = []

    def training_step(self, batch, index):
        x, y = batch
        x = self.stem(x)
        for block in self.blocks:
            x = block(x).relu()
        scores = self.head(x)
        loss = nn.functional.cross_entropy(scores, y) + 0.01 * scores.square().mean().item()
        self.losses.append(loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
""",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=os.path.abspath)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    fix = [GRADSIGHT, "fix", "--diff", "--no-cache", "--device", "cpu", "--python", options.python]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in FILES.items():
            (folder / file).write_text(text)
        ENVIRONMENT["OMP_NUM_THREADS"] = (
            "1"  # on a busy machine, waiting threads would slow the plain run most
        )
        done = subprocess.run(
            [*fix, "--output-format", "json"], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True
        )
        applied = [one for row in json.loads(done.stdout) for one in row["fixes"] if one["applied"]]
        if len(applied) != 3 or not all("whole program" in one["summary"] for one in applied):
            sys.exit(f"{done.stdout}\nthree fixes were to be verified on the whole program")
        plain = median_cost(lambda: cost_of([options.python, "train.py"], folder), options.runs)
        fixing = median_cost(lambda: cost_of(fix, folder), options.runs)
    wall, cpu = fixing.wall / plain.wall, fixing.cpu / plain.cpu
    print(f"plain {plain}\nfix   {fixing}\nwall_ratio={wall:.2f} cpu_ratio={cpu:.2f}")
    return int(max(wall, cpu) > BOUND)


if __name__ == "__main__":
    sys.exit(main())
