"""Recognises networks that a program keeps fixed on purpose, by what its losses do with them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gradsight.rules.stop_gradients import Comparison, comparison_at
from gradsight.trace.events import Backward, ForwardResult
from gradsight.trace.graph import Node, Tensor
from gradsight.trace.paths import ancestry, descendants
from gradsight.trace.trace import Trace, derived


@derived
def _results(trace: Trace) -> list[Node]:
    """The losses, or with none in sight, what `forward` returns."""
    events: Sequence[Backward | ForwardResult] = trace.of(Backward) or trace.of(ForwardResult)
    return [root for event in events for root in event.roots]


def _is_reference(comparison: Comparison, own: Collection[Node], others: Collection[Node]) -> bool:
    """Whether the network gives what another is measured against, or the features that both are put in."""
    sides = comparison.first, comparison.second
    trained = [side in others for side in sides]
    return trained.count(True) == 1 and sides[trained.index(False)] in own and not comparison.is_similarity


def is_kept_fixed(trace: Trace, parameters: Collection[Tensor]) -> bool:
    """Whether they reach a loss only as a teacher or a perceptual metric does, or only through a cut."""
    roots = _results(trace)
    history = list(ancestry(roots))
    leaves = [node for node in history if node.is_leaf and node.requires_grad]
    starts = {leaf for leaf in leaves if leaf.owner in parameters}
    own = descendants(starts, history)
    others = descendants((leaf for leaf in leaves if leaf not in starts), history)
    references = {
        comparison.node
        for node in own
        if (comparison := comparison_at(node)) and _is_reference(comparison, own, others)
    }
    trained = ancestry(roots, lambda node, _, live: live is not False and node not in references)
    return bool(starts) and starts.isdisjoint(trained)
