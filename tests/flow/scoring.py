"""Compares the parameters that flows show as reached with those that get a `.grad` on real torch.

One case is one leaf at one `backward()` call: each that torch fills, and each that the flow shows.
`python -m tests.flow.scoring` prints the score on the correct programs in tests/programs/.
"""

from __future__ import annotations

import json
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from gradsight.results.flow import Flow
from tests.flow.flows import backward_flows
from tests.harness.program import Files
from tests.harness.real_torch import run_on_torch
from tests.harness.scoring import Score, load_programs

Leaves = list[tuple[list[str], bool]]  # the names of each, and whether it got a gradient


def observe(files: Files) -> dict[tuple[str, int], list[Leaves]]:
    """Each run of each `backward()` call."""
    witness = (Path(__file__).parent / "witness.py").read_text(encoding="utf-8")
    runs = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        log.touch()
        run = run_on_torch(files, setup=f"import os\nos.environ['FLOW_LOG'] = {str(log)!r}\n{witness}")
        assert not run.raised, run.raised
        for file, line, leaves in map(json.loads, log.read_text(encoding="utf-8").splitlines()):
            runs[file, line].append(leaves)
    return runs


def claims(flow: Flow, known: Collection[str]) -> Iterator[tuple[str, bool | None]]:
    """Each parameter as the witness names it: by the place where its outermost module got its name."""
    groups = {group.id: group for group in flow.groups}
    for node in flow.nodes:
        if node.parameter:
            owner = box = node
            while box.parent:
                box = groups[box.parent]
                owner = box if box.is_module else owner
            stem = f"{node.parameter}@{Path(owner.span.path).name}"
            assigned = f"{stem}:{owner.span.line}"
            yield (assigned if assigned in known else f"{stem}:0"), node.reached


def verdicts(flow: Flow | None, runs: list[Leaves]) -> Iterator[tuple[str, str]]:
    outcomes = defaultdict(set)
    for leaves in runs:
        # A name in a loop stands for a new leaf in each pass, so one of them is enough.
        filled = {name for names, got in leaves if got for name in names}
        for name in {name for names, _ in leaves for name in names}:
            outcomes[name].add(name in filled)
    claimed = list(claims(flow, outcomes)) if flow else []
    for name, reached in claimed:
        if name not in outcomes:
            yield name, "unmatched"
        else:
            yield name, "unknown" if reached is None else "right" if outcomes[name] == {reached} else "wrong"
    shown = {name for name, _ in claimed}
    absent = ([names for names, got in leaves if got and shown.isdisjoint(names)] for leaves in runs)
    for names in max(absent, key=len):
        yield min(names, default="a leaf with no name"), "absent"


def add_score(score: Score, title: str, files: Files) -> None:
    """What cannot be matched by name counts as not known."""
    flows = backward_flows(files)
    for place, runs in observe(files).items():
        score.counts["calls"] += 1
        for name, verdict in verdicts(flows.get(place), runs):
            score.counts.update(["cases", verdict])
            score.misses += [] if verdict == "right" else [f"{verdict} {title} {place}: {name}"]


def score_correct_programs() -> Score:
    score = Score()
    for program in load_programs():
        if not program.causes:
            add_score(score, program.name, program.files)
            score.counts["programs"] += 1
    return score


if __name__ == "__main__":
    result = score_correct_programs()
    print(*result.misses, dict(result.counts), f"known: {result.percent('right', 'cases')}%", sep="\n")
