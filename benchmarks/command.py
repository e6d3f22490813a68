"""Runs the `gradsight` command of this environment as a user would."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

GRADSIGHT = str(Path(sys.executable).with_name("gradsight"))
# Without bytecode, an editable install compiles itself at every start.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

Row = dict[str, Any]


def invocation(verb: str) -> list[str]:
    """The environment is named, so that results do not depend on which one the shell has active."""
    return [GRADSIGHT, verb, "--python", sys.executable, "--output-format", "json"]


def rows_of(verb: str, *arguments: str, folder: Path) -> list[Row]:
    """The JSON rows of `check` or `explain`, run in `folder`, with each path relative to it."""
    command = [*invocation(verb), "--no-cache", *arguments]
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(f"{done.stderr[-2000:]}\n`gradsight {verb}` failed with status {done.returncode}")
    rows = json.loads(done.stdout)
    for row in rows:
        for place in (row, *row.get("related", []), *row.get("why", [])):
            if "path" in place:
                place["path"] = Path(os.path.relpath(folder / place["path"], folder)).as_posix()
    return rows


def alarms_in(*arguments: str, folder: Path) -> list[Row]:
    return [row for row in rows_of("check", *arguments, folder=folder) if row["severity"] != "hint"]
