"""Guesses how long jobs take, to order them and to size the pool. A wrong guess costs only time.

Costs are in bytes of a library's source, of which about 200,000 are analysed in a second. A script follows
what it imports, so a short one that trains is usually the longest job.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

from gradsight.engine.reports import Detail
from gradsight.source.content import is_notebook, read_bytes
from gradsight.source.errors import UnreadableSource
from gradsight.workspace.jobs import Job

_SCRIPT_COST: Final = 20_000
_TRAINING_COST: Final = 200_000  # and mostly as much again for a later run
_LOOP_COST: Final = 100_000
_NOTEBOOK_BYTES: Final = 5_000
_MOST_PASSES: Final = 3  # of a script through all the code, so in a small project each job is short
_COST_OF_A_WORKER: Final = 40_000  # with less to do, a process costs more than it saves
_STEPS_OF_A_WORKER: Final = 2000  # the same, in the steps of a first run
_MOST_WORKERS: Final = 16  # each parses the shared modules again
_MOST_JOBS_IN_AN_EDITOR: Final = 32
_LONG_JOB_SHARE: Final = 1 / 50

_STARTS_WORK: Final = re.compile(rb"\n(?:if __name__|for |while |(?:\w+\.)?(?:fit|main|train)\()")
_HOLDS_A_LOOP: Final = re.compile(rb"\.backward\(|def training_step")
_TRAINS: Final = re.compile(rb"backward|train|\.fit\(")


class _Guess(NamedTuple):
    own: int  # for the file's own code
    followed: int  # for the program that it starts, or the training loops that it only defines
    has_later_run: bool = False


class Plan(NamedTuple):
    jobs: list[Job]
    workers: int


def plan_work(jobs: Sequence[Job], workers: int | None) -> Plan:
    """With no number of `workers`, there are as many as pay off."""
    if len(jobs) < 2 or workers == 1:
        return Plan(list(jobs), 1)
    guesses = {job.path: _guess(job.path) for job in jobs}
    most = _MOST_PASSES * sum(guess.own for guess in guesses.values())
    costs = {path: guess.own + min(guess.followed, most) for path, guess in guesses.items()}
    later_runs = (costs[path] for path, guess in guesses.items() if guess.has_later_run)
    total, longest = sum(costs.values()) + sum(later_runs), max(costs.values())
    # However many workers there are, the run lasts as long as its longest job.
    useful = min(math.ceil(total / longest), 1 + (total - longest) // _COST_OF_A_WORKER)
    if jobs[0].options.detail is Detail.EXPRESSIONS and len(jobs) <= _MOST_JOBS_IN_AN_EDITOR:
        useful = 1  # its own process has the files parsed, and gives the first findings sooner
    # The short jobs keep their order, since neighbours import the same files.
    long_costs = {path: cost for path, cost in costs.items() if cost > total * _LONG_JOB_SHARE}
    ordered = sorted(jobs, key=lambda job: -long_costs.get(job.path, 0))
    return Plan(ordered, min(workers or min(useful, _cores(), _MOST_WORKERS), len(jobs)))


def plan_later_runs(steps: Mapping[Job, int], workers: int | None) -> Plan:
    """Each has the steps of its first run, which tell more than a guess from the text."""
    ordered = sorted(steps, key=lambda job: -steps[job])
    total, longest = sum(steps.values()), max(steps.values())
    useful = 1 + (total - longest) // _STEPS_OF_A_WORKER
    return Plan(ordered, min(useful, workers or min(_cores(), _MOST_WORKERS), len(ordered)))


def _guess(path: str) -> _Guess:
    if is_notebook(path):  # its size is mostly that of its outputs
        return _Guess(_NOTEBOOK_BYTES, _TRAINING_COST, True)
    try:
        data = read_bytes(path)
    except UnreadableSource:
        data = b""
    if not _STARTS_WORK.search(data):
        return _Guess(1 + len(data), _LOOP_COST * len(_HOLDS_A_LOOP.findall(data)))
    return (
        _Guess(len(data), _TRAINING_COST, True) if _TRAINS.search(data) else _Guess(len(data), _SCRIPT_COST)
    )


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
