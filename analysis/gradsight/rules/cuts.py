"""Finds out why a loss, a loss term or a parameter has no path, for the rules about cut graphs."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from typing import Final, NamedTuple

from gradsight.results.findings import CutPlace
from gradsight.rules.dead_paths import DeadPaths, dead_paths
from gradsight.rules.evidence import (
    depends_on_caller,
    gradient_sources,
    is_fully_observed,
    is_used_only_by_forward,
    may_be_ruled_out,
    reached_tensors,
    stepped_tensors,
)
from gradsight.rules.reporting import Cause, Violation
from gradsight.rules.stop_gradients import Role
from gradsight.rules.syntax import Code
from gradsight.rules.wording import cut_reason, mode_name
from gradsight.trace.events import Backward, ForwardResult, Step
from gradsight.trace.graph import Cut, Node, Origin, Tensor
from gradsight.trace.paths import ancestry, cuts_behind, untracked_ancestry
from gradsight.trace.trace import Trace, derived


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
    doubt: str = ""
    cuts: tuple[CutPlace, ...] = ()

    def attach(self, report: Violation) -> Violation:
        """Gives the report what its fixes need to know."""
        return report._replace(doubt=self.doubt, cuts=self.cuts)


_MOST_CAUSES: Final = 5
_BY_CUT: Final = {Cut.MODE: Why.MODE, Cut.GRADIENT: Why.GRADIENT, Cut.CHECKPOINT: Why.CHECKPOINT}


def rebound_leaf(node: Node) -> Tensor | None:
    """The leaf that this node has replaced by an update such as `w = w - lr * w.grad`."""
    if node.name is None or node.origin is not Origin.OPERATION:
        return None
    return next(
        (leaf for leaf in gradient_sources([node]) if leaf.name == node.name and leaf is not node.owner), None
    )


def diagnose_cut(cut: Node) -> Diagnosis:
    causes: tuple[Cause, ...] = ((cut.at.span, cut_reason(cut)),)
    why = _BY_CUT.get(cut.cut or Cut.MODE, Why.CUT)
    if why is Why.MODE and cut.at.mode.span is not None:
        causes = ((cut.at.mode.span, f"gradients are switched off by {mode_name(cut.at.mode)}"), *causes)
    return Diagnosis(why, cut, causes)


def diagnose_paths(paths: DeadPaths, fallback: Node) -> Diagnosis:
    """Names each suspect, the likeliest first. Without one, `fallback` is the cut."""
    first, *others = paths.suspects or [fallback]
    found = diagnose_cut(first)
    causes = dict(found.causes)
    for cut in others:
        site, reason = diagnose_cut(cut).causes[0]
        causes.setdefault(site, reason)
    return found._replace(causes=tuple(causes.items())[:_MOST_CAUSES], doubt=paths.doubt, cuts=paths.places)


def diagnose(node: Node, paths: DeadPaths | None = None) -> Diagnosis:
    """Why a value does not require grad. Give `paths` if it is a loss."""
    before = list(untracked_ancestry(node))
    if rebound := next((earlier for earlier in before if rebound_leaf(earlier)), None):
        return Diagnosis(
            Why.REBOUND, rebound, ((rebound.at.span, "this makes a new tensor in place of the leaf"),)
        )
    cuts = cuts_behind(node) or cuts_behind(node, certain=False)
    # A detached target is usually meant, so any other reason goes first.
    cuts.sort(key=lambda cut: cut.cut is Cut.DETACH)
    paths = paths or DeadPaths(cuts, {}, "")
    frozen = next(
        (earlier for earlier in before if earlier.origin is Origin.FLAG and earlier.inputs[0].requires_grad),
        None,
    )
    if cuts and not (frozen and (paths.role or all(cut.cut is Cut.DETACH for cut in paths.suspects))):
        return diagnose_paths(paths, cuts[0])
    if frozen is not None:
        return Diagnosis(Why.FROZEN, frozen, ((frozen.at.span, "`requires_grad` is switched off here"),))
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
    causes = {source.at.span: "this is created without `requires_grad`" for source in sources}
    return Diagnosis(Why.NEVER_TRACKED, sources[0] if sources else node, tuple(causes.items())[:3])


def is_trusted(at_fault: Backward, diagnosis: Diagnosis) -> bool:
    node = diagnosis.node
    return not may_be_ruled_out(
        at_fault.at, node.at.mode.since if diagnosis.why is Why.MODE else node.at.time
    )


@derived
def untracked_losses(trace: Trace) -> list[tuple[Backward, Diagnosis]]:
    """The backward calls that raise because their root does not require grad."""
    found = []
    for backward in trace.of(Backward):
        root = next((root for root in backward.roots if root.requires_grad is False), None)
        diagnosis = root and diagnose(root, dead_paths(trace, backward, root))
        if diagnosis and is_trusted(backward, diagnosis):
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
def lost_parameters(trace: Trace) -> list[Lost]:
    """Parameters that a step holds and the loss is computed from, yet that no backward ever reaches."""
    if trace.partial or untracked_losses(trace):
        return []
    reached = reached_tensors(trace)
    fed = {t for step in trace.of(Step) for t, _, grad in step.grads if grad.present}  # perhaps by hand
    unreached = {
        t: None
        for t in stepped_tensors(trace)
        if is_fully_observed(t) and not t.options and t not in reached and t not in fed
    }
    trained = {holder for tensor in reached for holder in tensor.holders()}
    found = []
    for backward in trace.of(Backward) if unreached else ():
        for cut in _cuts_feeding(backward):
            behind = ancestry(
                [s for s in cut.inputs if s.requires_grad], lambda _, source, live: live is not False
            )
            lost = [t for node in behind if node.is_leaf and (t := node.owner) and t in unreached]
            if not lost:
                continue
            for tensor in lost:
                unreached.pop(tensor, None)
            root = next(root for root in backward.roots if cut in ancestry([root]))
            paths = dead_paths(trace, backward, root, lost)
            # A teacher rides along in the optimizer of the model that holds it.
            rides_along = all(not trained.isdisjoint(tensor.holders()) for tensor in lost)
            if paths.role is not Role.TARGET or not rides_along:
                found.append(Lost(backward, list(dict.fromkeys(lost)), diagnose_paths(paths, cut)))
    return found


def lost_in_forward(trace: Trace, code: Code) -> Iterator[tuple[Node, list[Tensor]]]:
    """The same for a module with no caller in sight. A `detach` or `no_grad` there may well be meant."""
    results = [] if trace.partial or trace.of(Backward) else trace.of(ForwardResult)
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
                behind = (node.owner for node in ancestry(cut.inputs, lambda _, source, live: live is True))
                lost = [
                    t
                    for t in behind
                    if t and t not in reached and not t.escaped and is_used_only_by_forward(code, t)
                ]
                if lost and not depends_on_caller(trace, cut.at):
                    yield cut, lost
