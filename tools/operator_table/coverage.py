"""How many of torch's tensor-returning names gradsight knows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gradsight.semantics.operators.composite_layers import COMPOSITES
from gradsight.semantics.operators.layer_calls import class_name, recipe_of
from gradsight.semantics.operators.layers import is_layer
from gradsight.semantics.operators.predict import HAND_WRITTEN, knows
from tools.operator_table import names


class Coverage(NamedTuple):
    namespace: str
    total: int
    by_hand: int
    left: list[str]

    @property
    def share(self) -> float:
        return 1 - len(self.left) / self.total


def measure() -> list[Coverage]:
    """One row for each namespace, then one for all."""
    rows = []
    for namespace in names.NAMESPACES:
        members = [name for name in names.tensor_names() if name.rpartition(".")[0] == namespace]
        left = [name for name in members if not knows(name) and name not in HAND_WRITTEN]
        rows.append(Coverage(namespace, len(members), len(HAND_WRITTEN.intersection(members)), left))
    layers = names.layer_classes()
    rows.append(Coverage("torch.nn", len(layers), 0, [name for name in layers if not _predicts_layer(name)]))
    everything = [name for row in rows for name in row.left]
    return [
        *rows,
        Coverage("all", sum(row.total for row in rows), sum(row.by_hand for row in rows), everything),
    ]


def _predicts_layer(name: str) -> bool:
    if not is_layer(name):
        return False
    recipe = recipe_of(name)
    return knows(recipe.function) if recipe else class_name(name) in {*COMPOSITES, "Identity"}


def report() -> Iterator[str]:
    rows = measure()
    yield f"{'namespace':<20} {'names':>6} {'by hand':>8} {'left':>5} {'covered':>8}"
    for row in rows:
        yield f"{row.namespace:<20} {row.total:>6} {row.by_hand:>8} {len(row.left):>5} {row.share:>8.1%}"
    yield "\nLeft:"
    yield from (f"  {name}" for name in rows[-1].left)
