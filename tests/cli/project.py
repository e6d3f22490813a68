"""A scratch project, and the real command run in it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

COMMAND = (sys.executable, "-m", "gradsight_server")

RULE = "grad-of-non-leaf"
BUG = """\
import torch
start = torch.ones(2, requires_grad=True)
trial = start.clone()
(trial * trial).sum().backward()
print(trial.grad)
"""
CAUSE_LINE, BUG_LINE = 3, 5
CLEAN = BUG.replace("trial.grad", "start.grad")

# The fault shows only through the caller, and its cause and its place lie in two files.
HELPER = "def prepare(tensor):\n    return tensor.clone()\n"
CALLER = "from helper import prepare\n" + BUG.replace("start.clone()", "prepare(start)")


def notebook(*cells: str | dict, **metadata: object) -> str:
    code = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    rows = [cell if isinstance(cell, dict) else {**code, "source": cell.splitlines(True)} for cell in cells]
    return (
        json.dumps({"cells": rows, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4}, indent=1) + "\n"
    )


def environment(**changes: str) -> dict[str, str]:
    dropped = ["NO_COLOR", "GITHUB_WORKSPACE", "CI_PROJECT_DIR", "GRADSIGHT_CACHE_DIR"]
    dropped += ["PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"]  # else each run compiles gradsight again
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    return {**kept, "GRADSIGHT_RAISE": "1", "PYTHONIOENCODING": "utf-8", **changes}


@dataclass
class Project:
    root: Path

    def write(self, files: dict[str, str | bytes]) -> Project:
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def run(self, *words: str, stdin: str = "", cwd: str = ".", command=COMMAND, **env: str):
        done = subprocess.run(
            [*command, *words],
            cwd=self.root / cwd,
            env=environment(**env),
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def start(self, *words: str, **streams) -> subprocess.Popen:
        return subprocess.Popen([*COMMAND, *words], cwd=self.root, env=environment(TERM="xterm"), **streams)

    def rows(self, *words: str, verb: str = "check", **how) -> list[dict]:
        done = self.run(verb, "--output-format", "json", *words, **how)
        assert done.returncode in (0, 1), done.stderr
        return json.loads(done.stdout)

    def found(self, *words: str, **how) -> list[tuple[str, int, str]]:
        return [(Path(row["path"]).as_posix(), row["line"], row["rule"]) for row in self.rows(*words, **how)]

    def flagged(self, *words: str, **how) -> list[str]:
        return sorted({path for path, _, _ in self.found(*words, **how)})

    def refusal(self, *words: str, **how) -> str:
        """The one line of a wrong use."""
        done = self.run(*words, **how)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done
        return done.stderr
