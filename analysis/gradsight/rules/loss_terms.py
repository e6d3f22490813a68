"""The terms of a loss that are cut from the graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final

from gradsight.rules.cuts import Diagnosis, diagnose_paths
from gradsight.rules.dead_paths import dead_paths
from gradsight.rules.evidence import reached_nodes
from gradsight.rules.syntax import Code
from gradsight.trace.events import Backward
from gradsight.trace.graph import Cut, Node, Origin
from gradsight.trace.paths import alternatives, ancestry, cuts_behind
from gradsight.trace.trace import Trace, derived

_SCALING: Final = frozenset({"mul", "truediv", "div", "neg", "scale", "float", "to", "double", "squeeze"})
_ADDING: Final = frozenset({"add", "sub", "rsub"})
_REDUCING: Final = frozenset({"mean", "sum"})


def _is_loss_sized(node: Node) -> bool:
    if node.scalar is not None:
        return node.scalar
    return node.operator in _SCALING | _ADDING and any(map(_is_loss_sized, node.inputs[:2]))


def _without_weight(code: Code, term: Node) -> Node:
    """Of `config.weight * value`, where nothing is known of the setting: the value, if it is cut for good."""
    product = code.at(term.at.span).node
    if term.requires_grad is not None or term.operator != "mul" or not isinstance(product, ast.BinOp):
        return term
    is_setting = any(
        isinstance(side, ast.Attribute)
        or (isinstance(side, ast.Subscript) and type(getattr(side.slice, "value", None)) is str)
        for side in (product.left, product.right)
    )
    computed = [source for source in term.inputs if source.origin is not Origin.UNKNOWN or source.inputs]
    if is_setting and len(computed) == 1 and computed[0].requires_grad is False:
        # The setting may be a multiplier that is learned against a detached cost.
        if all(cut.cut not in (Cut.DETACH, Cut.MODE) for cut in cuts_behind(computed[0], certain=False)):
            return computed[0]
    return term


def _is_picked(code: Code, term: Node) -> bool:
    """It is one of a list's items, by an index that is not known, so it need not be the one that is cut."""
    return term.origin is Origin.JOIN and isinstance(code.at(term.at.span).node, ast.Subscript)


def terms_of(code: Code, root: Node) -> Iterator[tuple[Node, Node]]:
    """Each sum at the top of a loss, with each of its addends."""

    def on_spine(node: Node, source: Node, live: bool | None) -> bool:
        if live is False:
            return False
        if node.origin is Origin.JOIN or node.operator in _ADDING:
            return True
        if node.operator in _REDUCING:
            return source.operator == "stack" or source.scalar is True
        return node.operator == "stack" or (
            node.operator in _SCALING and sum(edge is not False for edge in node.live) == 1
        )

    for node in ancestry([root], on_spine):
        if node.operator in _ADDING or node.operator == "stack":
            terms = (_without_weight(code, term) for term in node.inputs if not _is_picked(code, term))
            # Beside a scalar, and with no reduction to follow, a wider term would make backward raise.
            is_scalar = any(live and _is_loss_sized(term) for term, live in node.edges())
            sized = (term for term in terms if _is_loss_sized(term) or (is_scalar and term.scalar is None))
            yield from ((node, term) for term in sized)


@derived
def dead_terms(trace: Trace, code: Code) -> list[tuple[Backward, Node, Diagnosis]]:
    """Terms of a loss that were computed from tracked tensors and no longer are tracked themselves."""
    found = []
    roots = {root for backward in trace.of(Backward) for root in backward.roots}
    for backward in trace.of(Backward):
        tracked = (root for root in backward.roots if root.requires_grad is not False)
        terms = [pair for root in tracked for pair in terms_of(code, root)]
        for total, term in terms:
            if term.requires_grad is not False or _may_be_filtered_out(total, terms, backward):
                continue
            cuts = cuts_behind(term) or [
                cut for cut in cuts_behind(term, certain=False) if _is_likely_tracked(cut)
            ]
            if cuts and not any(_is_meant(trace, cut, total, backward, roots) for cut in cuts):
                likeliest = min(cuts, key=lambda cut: cut.cut is Cut.DETACH)
                found.append((backward, total, diagnose_paths(dead_paths(trace, backward, term), likeliest)))
    return found


def _may_be_filtered_out(total: Node, terms: list[tuple[Node, Node]], backward: Backward) -> bool:
    """An undecided test picks the items to add, some of them tracked. It may be there to drop metrics."""
    if total.at.condition is backward.at.condition:
        return False
    beside = {other for other, _ in terms if other.at.span == total.at.span}
    return bool(beside - {other for other, term in terms if term.requires_grad is False})


def _is_likely_tracked(cut: Node) -> bool:
    """What is cut is not known to require grad, but is a parameter, or a loss that was computed here."""
    if any(getattr(source.owner, "is_group", False) for source in cut.inputs) or cut.cut is Cut.GRADIENT:
        return True
    if cut.cut in (Cut.NUMBER, Cut.COPY):
        return all(source.inputs for source in cut.inputs)
    return cut.cut in (Cut.DETACH, Cut.DATA) and all(s.scalar and s.inputs for s in cut.inputs)


def _is_meant(trace: Trace, cut: Node, total: Node, backward: Backward, roots: set[Node]) -> bool:
    """The value is trained elsewhere, and is here for show or only to shift the loss."""
    if cut.cut is Cut.GRADIENT:
        return False
    addends = {option for addend in total.inputs for option in (addend, *alternatives(addend))}
    if any(not addends.isdisjoint((source, *source.inputs)) for source in cut.inputs):
        return True  # a straight-through estimator
    computed = [source for source in cut.inputs if source.is_leaf is not True]
    if any(source in roots or (source.scalar and source in reached_nodes(trace)) for source in computed):
        return True
    # What an earlier pass of a loop left behind is a running statistic, such as a baseline.
    return any(loop.loop_started < cut.at.time < loop.started for loop in backward.at.passes())
