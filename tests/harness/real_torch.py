"""Asks real torch what a program does. The test process itself never imports torch."""

from __future__ import annotations

import atexit
import functools
import json
import os
import subprocess
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from tests.harness.program import ENTRY, FACTS, UNDECIDED, Files, State, written
from tests.harness.syntax import Place, statement_start
from tests.libraries.environment import PYTHON

_PRELOADED = (
    "accelerate",
    "lightning",
    "peft",
    "transformers.trainer",
    *(f"transformers.models.{name}.modeling_{name}" for name in ("bert", "llama")),
)
PROOF = "__proof__.py"


@dataclass(frozen=True)
class Raised:
    message: str  # "RuntimeError: ..."
    places: tuple[Place, ...]  # the program's statements in the traceback, outermost first


@dataclass(frozen=True)
class Run:
    raised: list[Raised]
    seen: dict[tuple[Place, int], list[State]]  # each different state of a watched statement's nth subject
    finished: set[Place]  # the watched statements that ran

    def values(self, place: Place, fact: str, index: int = 0) -> set[str]:
        return {state[fact] for state in self.seen.get((place, index), [])}

    def contradictions(self, place: Place, claimed: State, index: int = 0) -> list[str]:
        """A definite claim must hold every time that the statement runs."""
        return [
            f"{fact}={value}, but torch gives {' and '.join(sorted(seen))}"
            for fact, value in claimed.items()
            if value not in UNDECIDED and (seen := self.values(place, fact, index)) - {value}
        ]


class TorchCrashed(Exception):
    pass


def run_on_torch(
    files: Files | str,
    watch: Collection[Place] = (),
    survive: Collection[Place] = (),
    setup: str = "",
    proof: str = "",
    isolated: bool = True,
    libraries: bool = False,
) -> Run:
    """Runs `setup`, then main.py, then `proof` in main.py's namespace.

    The statements in `watch` have their state recorded, and the run goes on when one in `survive` raises.
    A single file that changes nothing global can be run with `isolated` off, which saves a fork.
    With `libraries` it runs in the second environment.
    """
    files = {**({ENTRY: files} if isinstance(files, str) else files), PROOF: proof}
    scripts = [name for name in (ENTRY, PROOF) if name in files]
    worker = _worker(isolated, libraries)
    with written(files) as folder:
        request = {"folder": str(folder), "scripts": scripts, "watch": [*watch], "survive": [*survive]}
        print(json.dumps({**request, "setup": setup}), file=worker.stdin, flush=True)
        line = worker.stdout.readline()
    if not line:
        _worker.cache_clear()
        raise TorchCrashed("the torch worker has died; is torch installed?")
    reply = json.loads(line)
    seen: dict[tuple[Place, int], list[State]] = {}
    for file, number, index, *values in reply["seen"]:
        seen.setdefault(((file, number), index), []).append(dict(zip(FACTS, values, strict=True)))
    raised = [
        Raised(row["message"], tuple((file, statement_start(files[file], n)) for file, n in row["lines"]))
        for row in reply["raised"]
    ]
    return Run(raised, seen, {(file, number) for file, number in reply["finished"]})


@functools.cache
def _worker(isolated: bool, libraries: bool) -> subprocess.Popen[str]:
    python, preloaded = (PYTHON, _PRELOADED) if libraries else (sys.executable, ())
    worker = subprocess.Popen(
        [python, "-m", "tests.harness.torch_worker", "isolated" if isolated else "shared", *preloaded],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={
            **os.environ,
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "GLOO_SOCKET_IFNAME": "lo",
            "TQDM_DISABLE": "1",
        },
    )
    atexit.register(worker.communicate)
    return worker
