"""Finds out why a loss, a loss term or a parameter has no path, for the rules about cut graphs."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from typing import Final, NamedTuple

from gradsight.rules.dead_paths import DeadPaths, dead_paths
from gradsight.rules.evidence import (
    is_fully_observed,
    may_be_ruled_out,
    reached_tensors,
    stepped_tensors,
    trained_by,
)
from gradsight.rules.reporting import Cause
from gradsight.rules.stop_gradients import Role
from gradsight.rules.wording import cut_reason, mode_name
from gradsight.trace.events import Backward, ForwardResult, Step
from gradsight.trace.graph import Cut, Node, Origin, Tensor
from gradsight.trace.paths import ancestry, cuts_behind, descendants, differentiated, untracked_ancestry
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
    """Why a value does not require grad."""

    why: Why
    node: Node  # where that begins
    causes: tuple[Cause, ...]
    paths: DeadPaths = DeadPaths([], {})

    @property
    def doubt(self) -> str:
        return self.paths.doubt


_MOST_CAUSES: Final = 5  # shown for one finding
_BY_CUT: Final = {Cut.MODE: Why.MODE, Cut.GRADIENT: Why.GRADIENT, Cut.CHECKPOINT: Why.CHECKPOINT}


def rebound_leaf(node: Node) -> Tensor | None:
    """The leaf that this node has replaced by an update such as `w = w - lr * w.grad`."""
    if node.name is None or node.origin is not Origin.OPERATION:
        return None
    began = max(node.at.frame.started, node.at.loop.started if node.at.loop else 0)
    owners = (source.owner for source in differentiated([node], began))
    return next((leaf for leaf in owners if leaf and leaf.name == node.name and leaf is not node.owner), None)


def _causes_of(cut: Node) -> list[Cause]:
    mode, causes = cut.at.mode, [(cut.at.span, cut_reason(cut))]
    if cut.cut in (Cut.MODE, None) and mode.span is not None:
        causes.insert(0, (mode.span, f"gradients are switched off by {mode_name(mode)}"))
    return causes


def diagnose_paths(paths: DeadPaths, fallback: Node) -> Diagnosis:
    """Names each suspect, the likeliest first. Without one, `fallback` is the cut."""
    first, *others = suspects = paths.suspects or [fallback]
    causes = dict(_causes_of(first))
    for cut in others:
        causes.setdefault(*_causes_of(cut)[0])
    why = _BY_CUT.get(first.cut or Cut.MODE, Why.CUT)
    return Diagnosis(why, first, tuple(causes.items())[:_MOST_CAUSES], paths._replace(suspects=suspects))


def _may_have_trained(flag: Node) -> bool:
    before = flag.inputs[0].requires_grad
    return bool(before or (before is None and flag.owner and flag.owner.is_parameter))


def diagnose(node: Node, paths: DeadPaths | None = None, wanted: set[Tensor] | None = None) -> Diagnosis:
    """Why a value does not require grad. If it is a loss, give `paths`, and what its step trains."""
    before = list(untracked_ancestry(node))
    updates = descendants((earlier for earlier in before if earlier.origin is Origin.GRADIENT), before)
    if rebound := next((earlier for earlier in before if earlier in updates and rebound_leaf(earlier)), None):
        cause = rebound.at.span, "this makes a new tensor in place of the leaf"
        return Diagnosis(Why.REBOUND, rebound, (cause,))
    cuts = cuts_behind(node) or cuts_behind(node, certain=False)
    # A detached target is usually meant, so any other reason goes first.
    cuts.sort(key=lambda cut: cut.cut is Cut.DETACH)
    paths = paths or DeadPaths(cuts, {})
    freezes = (one for one in before if one.origin is Origin.FLAG and _may_have_trained(one))
    if cuts and wanted and not paths.role:  # as a GAN's critic is frozen while the generator trains
        freezes = (one for one in freezes if one.owner in wanted)
    frozen = max(freezes, key=lambda one: one.at.time, default=None)  # the last leaves nothing to train
    if cuts and not (frozen and (paths.role or all(cut.cut is Cut.DETACH for cut in paths.suspects))):
        return diagnose_paths(paths, cuts[0])
    if frozen is not None:
        return Diagnosis(Why.FROZEN, frozen, ((frozen.at.span, "`requires_grad` is switched off here"),))
    if node.at.mode.records is False and node.inputs:
        return diagnose_paths(DeadPaths([], {}), node)
    sources = [earlier for earlier in before if not earlier.inputs]
    sources.sort(key=lambda one: (not (one.owner and one.owner.is_parameter), one.name is None, one.at.time))
    causes = {source.at.span: "this is created without `requires_grad`" for source in sources}
    return Diagnosis(Why.NEVER_TRACKED, sources[0] if sources else node, tuple(causes.items())[:3])


@derived
def untracked_losses(trace: Trace) -> list[tuple[Backward, Diagnosis]]:
    """The backward calls that raise because their root does not require grad."""
    found = []
    for backward in trace.of(Backward):
        if root := next((root for root in backward.roots if root.requires_grad is False), None):
            diagnosis = diagnose(root, dead_paths(trace, backward, root), trained_by(trace, backward))
            at = diagnosis.node.at
            if not may_be_ruled_out(backward.at, at.mode.since if diagnosis.why is Why.MODE else at.time):
                found.append((backward, diagnosis))
    return found


class LostParameters(NamedTuple):
    end: Backward | ForwardResult
    parameters: list[Tensor]
    diagnosis: Diagnosis


def cuts_feeding(backward: Backward | ForwardResult) -> Iterator[Node]:
    """The cuts nearest to the loss on its dead edges."""
    dead = [source for node in backward.reach for source, live in node.edges() if live is False]
    dead += [root for root in backward.roots if root.requires_grad is False]
    for node in ancestry(
        dead, lambda node, source, _: node.requires_grad is False and source.requires_grad is False
    ):
        if node.cut is not None and any(source.requires_grad for source in node.inputs):
            yield node
    yield from (node for node in backward.reach if node.cut and (node.is_leaf or node.cut is Cut.COPY))


@derived
def lost_parameters(trace: Trace) -> list[LostParameters]:
    """Parameters that a step holds and the loss is computed from, yet that no backward ever reaches."""
    if trace.partial or untracked_losses(trace):
        return []
    reached = reached_tensors(trace)
    fed = {t for step in trace.of(Step) for t, _, grad in step.grads if grad.present}  # perhaps by hand
    # A framework's loop is all the training that a module gets, whoever else may hold it.
    unreached = {
        t: None
        for t, step in stepped_tensors(trace).items()
        if is_fully_observed(t) or (step.at.by_framework and not t.escaped)
        if not t.options and t not in reached and t not in fed
    }
    trained = {holder for tensor in reached for holder in tensor.holders()}

    def is_for_others(backward: Backward) -> bool:
        return unreached.keys().isdisjoint(trained_by(trace, backward) or ())

    found = []
    # A GAN's fake is rightly cut for the critic, so the backward whose step wants the parameters goes first.
    for backward in sorted(trace.of(Backward) if unreached else (), key=is_for_others):
        for cut in cuts_feeding(backward):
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
                found.append(LostParameters(backward, list(dict.fromkeys(lost)), diagnose_paths(paths, cut)))
    return found
