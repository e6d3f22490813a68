"""How the probe starts the user's program."""

from __future__ import annotations

from typing import NamedTuple

DEVICES = ("auto", "cpu", "cuda")


class ProbeOptions(NamedTuple):
    script: str | None = None  # absolute; by default the file where the analysis started
    args: tuple[str, ...] = ()
    cwd: str | None = None  # absolute; by default the script's folder
    env: tuple[tuple[str, str], ...] = ()
    device: str = "auto"  # one of DEVICES; "cpu" never touches a GPU
    timeout: float = 60.0  # seconds for one run
    memory: int = 8192  # MiB for one run
    allow_unguarded: bool = False  # the user's consent, so it must never be read from a project's files
