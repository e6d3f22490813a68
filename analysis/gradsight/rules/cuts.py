"""Finds out why a loss, a loss term or a parameter has no path, for the rules about cut graphs."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from enum import Enum
from typing import Final, NamedTuple

from gradsight.model.events import Backward, Facts, ForwardResult
from gradsight.model.graph import Cut, Node, Origin
from gradsight.model.tensors import Tensor, owner_of
from gradsight.model.tracing import alternatives, ancestry, cuts_behind, gradient_sources, untracked_ancestry
from gradsight.rules.evidence import (
    depends_on_caller,
    derived,
    in_sight,
    is_used_only_by_forward,
    may_be_ruled_out,
    reached_nodes,
    reached_tensors,
    stepped_tensors,
)
from gradsight.rules.reporting import Cause
from gradsight.rules.wording import cut_reason, mode_name


class Why(Enum):
    CUT = "cut"
    MODE = "mode"
    GRADIENT = "gradient"
    CHECKPOINT = "checkpoint"
    FROZEN = "frozen"
    REBOUND = "rebound"
    NEVER_TRACKED = "never tracked"


class Diagnosis(NamedTuple):
    why: Why
    node: Node
    causes: tuple[Cause, ...]


_BY_CUT: Final = {Cut.MODE: Why.MODE, Cut.GRADIENT: Why.GRADIENT, Cut.CHECKPOINT: Why.CHECKPOINT}


def rebound_leaf(node: Node) -> Tensor | None:
    """The leaf that this node has replaced by an update such as `w = w - lr * w.grad`."""
    if node.name is None or node.origin is not Origin.OPERATION:
        return None
    return next(
        (leaf for leaf in gradient_sources([node]) if leaf.name == node.name and leaf is not node.owner), None
    )


def diagnose_cut(cut: Node) -> Diagnosis:
    causes: tuple[Cause, ...] = ((cut.at.site, cut_reason(cut)),)
    why = _BY_CUT.get(cut.cut or Cut.MODE, Why.CUT)
    if why is Why.MODE and cut.at.mode.site is not None:
        causes = ((cut.at.mode.site, f"gradients are switched off by {mode_name(cut.at.mode)}"), *causes)
    return Diagnosis(why, cut, causes)


def diagnose(node: Node) -> Diagnosis:
    """Why a value does not require grad."""
    before = list(untracked_ancestry(node))
    if rebound := next((earlier for earlier in before if rebound_leaf(earlier)), None):
        return Diagnosis(
            Why.REBOUND, rebound, ((rebound.at.site, "this makes a new tensor in place of the leaf"),)
        )
    cuts = cuts_behind(node) or cuts_behind(node, certain=False)
    # A detached target is usually meant, so any other reason goes first.
    cuts.sort(key=lambda cut: cut.cut is Cut.DETACH)
    frozen = next(
        (earlier for earlier in before if earlier.origin is Origin.FLAG and earlier.inputs[0].requires_grad),
        None,
    )
    if cuts and not (frozen and cuts[0].cut is Cut.DETACH):
        found = diagnose_cut(cuts[0])
        others = {
            cut.at.site: cut_reason(cut)
            for cut in cuts[1:]
            if cut.cut is not Cut.MODE and cut.at.site != cuts[0].at.site
        }
        return found._replace(causes=found.causes + tuple(others.items())[:2])
    if frozen is not None:
        return Diagnosis(Why.FROZEN, frozen, ((frozen.at.site, "`requires_grad` is switched off here"),))
    if node.at.mode.records is False and node.inputs:
        return diagnose_cut(node)
    sources = [earlier for earlier in before if not earlier.inputs]
    sources.sort(
        key=lambda source: (
            not getattr(source.owner, "is_parameter", False),
            source.name is None,
            source.at.time,
        )
    )
    causes = {source.at.site: "this is created without `requires_grad`" for source in sources}
    return Diagnosis(Why.NEVER_TRACKED, sources[0] if sources else node, tuple(causes.items())[:3])


def is_trusted(at_fault: Backward, diagnosis: Diagnosis) -> bool:
    node = diagnosis.node
    return not may_be_ruled_out(
        at_fault.at, node.at.mode.since if diagnosis.why is Why.MODE else node.at.time
    )


@derived
def untracked_losses(facts: Facts) -> list[tuple[Backward, Diagnosis]]:
    """The backward calls that raise because their root does not require grad."""
    found = []
    for backward in facts.of(Backward):
        root = next((root for root in backward.roots if root.requires_grad is False), None)
        if root is not None and is_trusted(backward, diagnosis := diagnose(root)):
            found.append((backward, diagnosis))
    return found


class Lost(NamedTuple):
    backward: Backward
    parameters: list[Tensor]
    diagnosis: Diagnosis


def _cuts_feeding(backward: Backward | ForwardResult) -> Iterator[Node]:
    """The cuts nearest to the loss on its dead edges."""
    dead = [source for node in backward.reach for source, live in node.edges() if live is False]
    dead += [root for root in backward.roots if root.requires_grad is False]
    for node in ancestry(
        dead, lambda node, source, _: node.requires_grad is False and source.requires_grad is False
    ):
        if node.cut is not None and any(source.requires_grad for source in node.inputs):
            yield node
    yield from (node for node in backward.reach if node.cut is not None and node.is_leaf)


@derived
def lost_parameters(facts: Facts) -> list[Lost]:
    """Parameters that a step holds and the loss is computed from, yet that no backward ever reaches."""
    if facts.partial or untracked_losses(facts):
        return []
    reached = reached_tensors(facts)
    unreached = {
        t: None for t in stepped_tensors(facts) if in_sight(t) and not t.options and t not in reached
    }
    found = []
    for backward in facts.of(Backward) if unreached else ():
        for cut in _cuts_feeding(backward):
            behind = ancestry(
                [s for s in cut.inputs if s.requires_grad], lambda _, source, live: live is not False
            )
            lost = [t for node in behind if node.is_leaf and (t := owner_of(node)) and t in unreached]
            if lost:
                found.append(Lost(backward, list(dict.fromkeys(lost)), diagnose_cut(cut)))
                for tensor in lost:
                    unreached.pop(tensor, None)
    return found


def lost_in_forward(facts: Facts) -> Iterator[tuple[Node, list[Tensor]]]:
    """The same for a module with no caller in sight. A `detach` or `no_grad` there may well be meant."""
    results = [] if facts.partial or facts.of(Backward) else facts.of(ForwardResult)
    for result in (result for result in results if result.complete):
        reached = {node.owner for node in result.reach}
        for cut in _cuts_feeding(result):
            if (
                cut.cut in (Cut.COPY, Cut.NUMBER, Cut.ARRAY)
                and cut.at.time > result.module.at.time
                and cut.at.mode.assumed
            ):
                if cut.cut is Cut.NUMBER and not cut.label.endswith(("item", "float")):
                    continue
                behind = (
                    owner_of(node) for node in ancestry(cut.inputs, lambda _, source, live: live is True)
                )
                lost = [
                    t
                    for t in behind
                    if t and t not in reached and not t.escaped and is_used_only_by_forward(t)
                ]
                if lost and not depends_on_caller(facts, cut.at):
                    yield cut, lost


_SCALING: Final = frozenset({"mul", "truediv", "div", "neg", "scale", "float", "to", "double", "squeeze"})
_ADDING: Final = frozenset({"add", "sub", "rsub"})
_REDUCING: Final = frozenset({"mean", "sum"})


def _is_loss_sized(node: Node) -> bool:
    if node.scalar is not None:
        return node.scalar
    return node.operator in _SCALING | _ADDING and any(map(_is_loss_sized, node.inputs[:2]))


def _without_weight(term: Node) -> Node:
    """Of `config.weight * value`, where nothing is known of the setting: the value, if it is cut for good."""
    product = term.at.site.node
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


def _terms(root: Node) -> Iterator[tuple[Node, Node]]:
    """Each sum at the top of a loss, with an addend that does not require grad."""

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
            terms = map(_without_weight, node.inputs)
            yield from (
                (node, term) for term in terms if term.requires_grad is False and _is_loss_sized(term)
            )


@derived
def dead_terms(facts: Facts) -> list[tuple[Backward, Node, Diagnosis]]:
    """Terms of a loss that were computed from tracked tensors and no longer are tracked themselves."""
    found = []
    roots = {root for backward in facts.of(Backward) for root in backward.roots}
    for backward in facts.of(Backward):
        for total, term in (
            pair for root in backward.roots if root.requires_grad is not False for pair in _terms(root)
        ):
            cuts = cuts_behind(term) or [
                cut for cut in cuts_behind(term, certain=False) if _is_likely_tracked(cut)
            ]
            if cuts and not any(_is_meant(facts, cut, total, backward, roots) for cut in cuts):
                found.append(
                    (backward, total, diagnose_cut(min(cuts, key=lambda cut: cut.cut is Cut.DETACH)))
                )
    return found


def _is_likely_tracked(cut: Node) -> bool:
    """What is cut is not known to require grad, but is a parameter, or a loss that was computed here."""
    if any(getattr(source.owner, "summary", False) for source in cut.inputs) or cut.cut is Cut.GRADIENT:
        return True
    if cut.cut in (Cut.NUMBER, Cut.COPY):
        return all(source.inputs for source in cut.inputs)
    return cut.cut in (Cut.DETACH, Cut.DATA) and all(s.scalar and s.inputs for s in cut.inputs)


def _is_meant(facts: Facts, cut: Node, total: Node, backward: Backward, roots: set[Node]) -> bool:
    """The value is trained elsewhere, and is here for show or only to shift the loss."""
    if cut.cut is Cut.GRADIENT:
        return False
    addends = {option for addend in total.inputs for option in (addend, *alternatives(addend))}
    if any(not addends.isdisjoint((source, *source.inputs)) for source in cut.inputs):
        return True  # a straight-through estimator
    computed = [source for source in cut.inputs if source.is_leaf is not True]
    if any(source in roots or (source.scalar and source in reached_nodes(facts)) for source in computed):
        return True
    # What an earlier pass of a loop left behind is a running statistic, such as a baseline.
    return any(loop.loop_started < cut.at.time < loop.started for loop in backward.at.passes())
