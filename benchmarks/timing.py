"""Times whole processes, and holds figures against their targets. Not for Windows."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.command import ENVIRONMENT

_MEGABYTE = 1024**2 if sys.platform == "darwin" else 1024  # in units of ru_maxrss


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float  # the peak of the largest process

    def __str__(self) -> str:
        return f"{self.wall:8.2f} s wall{self.cpu:8.2f} s CPU{self.megabytes:6.0f} MB"


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    limit: float | None = None

    @property
    def missed(self) -> bool:
        return self.limit is not None and self.value > self.limit

    def __str__(self) -> str:
        target = (
            "" if self.limit is None else f"  at most {self.limit:<7.4g}{'MISSED' if self.missed else 'met'}"
        )
        return f"{self.name:60}{self.value:9.3f}{target}"


def cost_of(command: Sequence[object], folder: Path) -> Cost:
    """Status 1 means findings, unless it comes with a traceback: a crash must not pass for a quick run."""
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        child = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=log
        )
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        errors = log.read()
    if child.returncode not in (0, 1) or "Traceback (most recent call last)" in errors:
        sys.exit(f"{errors[-2000:]}\n{command[0]} failed with status {child.returncode}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / _MEGABYTE)


def median_cost(run: Callable[[], Cost], runs: int) -> Cost:
    columns = zip(*(vars(run()).values() for _ in range(runs)), strict=True)
    return Cost(*map(statistics.median, columns))
