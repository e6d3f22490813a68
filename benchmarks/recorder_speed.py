"""What the recorder costs: `python -m benchmarks.recorder_speed`. Exits with 1 where it misses a target.

Times are the CPU time of one thread. The variants take turns, and the least of each counts.
"""

from __future__ import annotations

import contextlib
import gc
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gradsight.recorder.session import Recorder

TURNS, STEPS = 3, 3
Step = Callable[[], None]


class Block(nn.Module):
    """Of GPT-2."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.attend, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.drop = nn.Dropout(0.1)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.attend(self.norms[0](x)).chunk(3, dim=2)
        query, key, value = (part.unflatten(2, (4, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.drop(self.project(mixed.transpose(1, 2).flatten(2)))
        result: Tensor = x + self.drop(self.mlp(self.norms[1](x)))
        return result


class Residual(nn.Module):
    """ResNet's basic block."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(
            *_convolution(before, after, 3, stride), nn.ReLU(True), *_convolution(after, after, 3, 1)
        )
        self.shortcut = nn.Sequential(*_convolution(before, after, 1, stride) if stride > 1 else ())

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.shortcut(x))


def _convolution(before: int, after: int, size: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)]


def _training(model: nn.Module, inputs: Tensor, labels: Tensor) -> Step:
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(inputs).flatten(0, -2), labels.flatten()).backward()
        optimizer.step()

    return step


def gpt2(width: int) -> Step:
    blocks = [Block(width) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(1000, width), *blocks, nn.LayerNorm(width), nn.Linear(width, 1000))
    tokens = torch.randint(1000, (4, 64))
    return _training(model, tokens, tokens)


def resnet18() -> Step:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [*_convolution(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)]
    model = nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head)
    return _training(model, torch.randn(4, 3, 64, 64), torch.randint(10, (4,)))


class Chain(nn.Module):
    def __init__(self, operators: int) -> None:
        super().__init__()
        self.weight, self.operators = nn.Parameter(torch.ones(2)), operators

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(self.operators // 2):
            x = x.tanh() + self.weight
        return x


def chain(operators: int) -> Step:
    return _training(Chain(operators), torch.ones(1, 2), torch.zeros(1, dtype=torch.long))


@contextlib.contextmanager
def recording() -> Iterator[None]:
    recorder = Recorder(__file__, lambda: None)
    recorder.start(adopts=True)
    yield
    recorder.finish()
    if recorder.fault or not recorder.steps:
        sys.exit(recorder.fault or "no step was recorded")


def _seconds(step: Step) -> float:
    started = time.process_time()
    step()
    return time.process_time() - started


def step_costs(step: Step) -> tuple[float, float]:
    """Of a recorded step and of one under `detect_anomaly`, over the plain step."""
    variants = [contextlib.nullcontext, recording, torch.autograd.detect_anomaly]
    seconds: list[list[float]] = [[] for _ in variants]
    for _ in range(TURNS):
        for variant, times in zip(variants, seconds, strict=True):
            with variant():
                times += [_seconds(step) for _ in range(STEPS)]
    plain, recorded, checked = map(min, seconds)
    return recorded / plain, checked / plain


def memory_growth() -> float:
    """Python's memory after 1,000 recorded steps, over that after 100."""
    step, sizes = chain(10), []
    with recording():
        tracemalloc.start()
        for count in (100, 900):
            for _ in range(count):
                step()
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    return sizes[1] / sizes[0]


def time_growth() -> float:
    """The time for each operator in a model of 100,000, over that in one of 10,000."""
    seconds = []
    for operators in (10_000, 100_000):
        step = chain(operators)
        with recording():
            seconds.append(_seconds(step) / operators)
    return seconds[1] / seconds[0]


def main() -> None:
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Anomaly Detection")
    rows = []
    for name, step in (
        ("GPT-2, width 64", gpt2(64)),
        ("GPT-2, width 256", gpt2(256)),
        ("ResNet-18", resnet18()),
    ):
        recorded, checked = step_costs(step)
        limit = min(checked, 1.5) if "256" in name else checked
        rows.append((f"{name}: recorded step / plain step (detect_anomaly {checked:.2f})", recorded, limit))
    rows.append(("memory after 1,000 steps / after 100", memory_growth(), 1.1))
    rows.append(("time per operator at 100,000 / at 10,000", time_growth(), 1.5))
    for name, ratio, limit in rows:
        print(f"{name:70}{ratio:6.2f}{'' if ratio <= limit else f'  above {limit:.2f}'}")
    sys.exit(any(ratio > limit for _, ratio, limit in rows))


if __name__ == "__main__":
    main()
