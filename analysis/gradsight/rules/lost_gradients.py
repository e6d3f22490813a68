"""Finds the cut that kept the gradient from a parameter of a recorded run."""

from __future__ import annotations

from gradsight.rules.evidence import loss_history
from gradsight.rules.reporting import Cause
from gradsight.rules.wording import cut_reason
from gradsight.trace.graph import Cut, Node, Tensor
from gradsight.trace.measurements import GraphCut, ParameterSummary
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace, derived


@derived
def _last_uses(trace: Trace) -> dict[Tensor, Node | None]:
    return {summary.tensor: summary.last_use for summary in trace.of(ParameterSummary)}


@derived
def _cuts_above(trace: Trace) -> dict[Tensor, Node]:
    """For each leaf, a cut of a value computed from it: one that a loss uses, else the last of a step."""
    history = loss_history(trace)
    others = sorted((event.node for event in trace.of(GraphCut)), key=lambda node: -node.at.time)
    found: dict[Tensor, Node] = {}
    seen: set[Node] = set()
    for cut in (*(node for node in history if node.cut is not None), *others):
        starts = [source for source in cut.inputs if source.requires_grad and source not in seen]
        for node in ancestry(starts, lambda _, source, live: bool(live) and source not in seen):
            seen.add(node)
            if node.is_leaf and node.owner is not None:
                found.setdefault(node.owner, cut)
    return found


def cut_above(trace: Trace, parameter: Tensor) -> Node | None:
    use = _last_uses(trace).get(parameter)
    return _cuts_above(trace).get(parameter) or (use if use is not None and use.cut else None)


def cut_place(cut: Node) -> Cause:
    return (cut.at.mode.span if cut.cut is Cut.MODE else None) or cut.at.span, cut_reason(cut)
