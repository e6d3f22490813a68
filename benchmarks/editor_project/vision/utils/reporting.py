import json
import random
from collections import defaultdict

import torch


class Meters:
    def __init__(self):
        self.totals = defaultdict(float)
        self.counts = defaultdict(int)

    def update(self, count, **values):
        for name, value in values.items():
            self.totals[name] += value * count
            self.counts[name] += count

    def means(self):
        return {name: total / self.counts[name] for name, total in self.totals.items()}

    def __str__(self):
        return " ".join(f"{name} {mean:.4f}" for name, mean in self.means().items())


def accuracy(logits, labels, top=1):
    return logits.topk(top, dim=1).indices.eq(labels[:, None]).any(1).float().mean().item()


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def seed_everything(seed):
    random.seed(seed)
    torch.manual_seed(seed)


def append_log(folder, row):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log.jsonl").open("a") as stream:
        stream.write(json.dumps(row) + "\n")
