"""Gives a finding its witness and its candidate fixes."""

from __future__ import annotations

from collections.abc import Iterable

from gradsight.results.findings import Finding, Fix
from gradsight.results.witness import NoError, Witness
from gradsight.rules.editing.spots import Spot
from gradsight.rules.fixes import cuts, functions, lifetime, loop, modes, parameters, reading, writes
from gradsight.rules.fixes.clues import Clues, CutSpot, Proposer
from gradsight.rules.reporting import Repair
from gradsight.source.errors import UnreadableSource
from gradsight.source.spans import Edit, Span
from gradsight.source.store import SourceStore

_MOST_FIXES = 5

PROPOSERS: dict[str, Proposer] = {
    "grad-of-non-leaf": reading.grad_of_non_leaf,
    "grad-never-computed": reading.grad_never_computed,
    "retain-or-hook-misuse": reading.retain_or_hook_misuse,
    "grad-wrt-bad-input": reading.grad_wrt_bad_input,
    "needs-detach": reading.needs_detach,
    "unregistered-parameter": parameters.unregistered_parameter,
    "unregistered-submodule": parameters.unregistered_submodule,
    "layer-built-in-forward": parameters.layer_built_in_forward,
    "stale-optimizer": parameters.stale_optimizer,
    "missing-from-optimizer": parameters.missing_from_optimizer,
    "non-leaf-to-optimizer": parameters.non_leaf_to_optimizer,
    "leaf-rebound": parameters.leaf_rebound,
    "exhausted-parameters": parameters.exhausted_parameters,
    "graph-cut": cuts.graph_cut,
    "graph-cut-masked": cuts.graph_cut_masked,
    "dead-loss-term": cuts.dead_loss_term,
    "zero-gradient-op": cuts.zero_gradient_op,
    "missing-create-graph": cuts.missing_create_graph,
    "checkpoint-no-grad-input": cuts.checkpoint_no_grad_input,
    "invalid-requires-grad": modes.invalid_requires_grad,
    "freeze-ineffective": modes.freeze_ineffective,
    "grad-mode-off": cuts.grad_mode_off,
    "no-grad-ineffective": modes.no_grad_ineffective,
    "inference-tensor": modes.inference_tensor,
    "backward-twice": lifetime.backward_twice,
    "history-retained": lifetime.history_retained,
    "non-scalar-backward": lifetime.non_scalar_backward,
    "step-before-backward": lifetime.step_before_backward,
    "inplace-on-leaf": writes.inplace_on_leaf,
    "inplace-on-view": writes.inplace_on_saved,
    "inplace-on-saved": writes.inplace_on_saved,
    "zero-grad": loop.zero_grad,
    "update-missing": loop.update_missing,
    "clip-ineffective": loop.clip_ineffective,
    "scaler-order": loop.scaler_order,
    "custom-function": functions.custom_function,
    "nan-gradient": functions.nan_gradient,
}


def propose(finding: Finding, repair: Repair | None, sources: SourceStore) -> Finding:
    if repair is not None:
        return _with_candidates(finding, *repair())
    place = _spot(finding.primary.span, sources)
    if place is None:
        return finding
    proposer = PROPOSERS.get(finding.rule)
    if proposer is None:
        return finding._replace(witness=NoError(place.span)) if finding.phrase else finding
    related = _spots((label.span for label in finding.related), sources)
    suspects, meant = (_cuts(finding, is_meant, sources) for is_meant in (False, True))
    return _with_candidates(finding, *proposer(Clues(finding, place, related, suspects, meant)))


def _with_candidates(finding: Finding, witness: Witness | None, candidates: Iterable[Fix | None]) -> Finding:
    distinct: dict[tuple[Edit, ...], Fix] = {}
    for candidate in filter(None, candidates):
        distinct.setdefault(candidate.edits, candidate)
        if len(distinct) == _MOST_FIXES:
            break
    fixes = [fix._replace(needs_intent=True) if finding.doubt else fix for fix in distinct.values()]
    return finding._replace(witness=witness, fixes=tuple(fixes), cuts=())


def _cuts(finding: Finding, is_meant: bool, sources: SourceStore) -> tuple[CutSpot, ...]:
    return tuple(
        CutSpot(spot, _spots(cut.calls, sources), cut.switch and _spot(cut.switch, sources))
        for cut in finding.cuts
        if cut.is_meant is is_meant and (spot := _spot(cut.span, sources))
    )


def _spots(spans: Iterable[Span], sources: SourceStore) -> tuple[Spot, ...]:
    return tuple(filter(None, (_spot(span, sources) for span in spans)))


def _spot(span: Span, sources: SourceStore) -> Spot | None:
    try:
        return Spot.at(sources.read(span.path), span)
    except UnreadableSource:
        return None
