"""What a run does to each part of the model, in words that help to choose among fixes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Final

from gradsight.probe.training import Leaf, Training
from gradsight.results.witness import Fault

_MOST_LINES: Final = 6


def _parts(names: Collection[str]) -> dict[str, str]:
    """For each parameter its model, or its model's member where there is only one model."""
    paths = {name: name.split(".") for name in names}
    depth = 1
    while len({tuple(path[:depth]) for path in paths.values()}) == 1 and all(
        len(path) > depth + 1 for path in paths.values()
    ):
        depth += 1
    return {name: ".".join(path[:depth]) for name, path in paths.items()}


def _state(leaf: Leaf, before: Leaf | None, training: Training, has_baseline: bool) -> str:
    if not leaf.nonzero:
        return "gets no gradient"
    is_idle = Fault.IDLE in leaf.faults
    is_new = not (before and before.nonzero) or (Fault.IDLE in before.faults and not is_idle)
    too = " too" if has_baseline and is_new else ""
    if not training.updates:
        return f"gets gradients{too}"
    return f"gets gradients{too}, and no update" if is_idle else f"trains{too}"


def effects(before: Training, after: Training) -> tuple[str, ...]:
    """Such as "`actor` trains: 4 parameters". "too" marks a part that joins those that trained before."""
    leaves = {name: leaf for name, leaf in after.leaves.items() if leaf.is_parameter}
    has_baseline = any(leaf.nonzero for leaf in before.leaves.values() if leaf.is_parameter)
    counts = Counter(
        (part, _state(leaves[name], before.leaves.get(name), after, has_baseline))
        for name, part in (_parts(leaves).items() if after.accumulations else ())
    )
    ranked = sorted(counts.items(), key=lambda row: (row[0][1] == "trains", row[0][0]))
    lines = [f"`{part}` {state}: {count} parameter{'s' * (count > 1)}" for (part, state), count in ranked]
    more = [f"and {len(lines) - _MOST_LINES + 1} more parts"]
    return tuple(lines if len(lines) <= _MOST_LINES else lines[: _MOST_LINES - 1] + more)
