"""The terms of a loss that require grad, yet reach nothing that a step applies their gradient to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Final

from gradsight.rules.cuts import Diagnosis, diagnose_paths
from gradsight.rules.dead_paths import DeadPaths, call_stack
from gradsight.rules.evidence import is_fully_observed, trained_by
from gradsight.rules.loss_terms import terms_of
from gradsight.rules.syntax import Code
from gradsight.trace.events import Backward, Clear, HookRegistered, Step
from gradsight.trace.graph import Cut, Node, Origin, Tensor
from gradsight.trace.paths import ancestry, cuts_behind, descendants
from gradsight.trace.trace import Trace

_MAY_BE_MEANT: Final = "the cut value may be needed as a constant elsewhere"


def misdirected_terms(trace: Trace, code: Code) -> Iterator[tuple[Backward, Node, Diagnosis]]:
    """Each with its backward, the sum that it is in, and its cut from what the next step trains."""
    idle, applied = [], set()
    for backward in () if trace.partial else trace.of(Backward):
        terms = [pair for root in backward.roots for pair in terms_of(code, root)]
        if not terms:
            continue
        wanted = trained_by(trace, backward) if backward.accumulates else None
        useful = descendants((n for n in backward.reach if not wanted or n.owner in wanted), backward.reach)
        for total, term in terms:
            if term in useful:
                applied.add((total.at.span, term.at.span))
            elif wanted and term.requires_grad and total in useful:
                idle.append((backward, wanted, total, term))
    for backward, wanted, total, term in idle:
        graph = _live_ancestry([term])
        leaves = [node for node in graph if node.is_leaf is not False and node.origin is not Origin.JOIN]
        # One loss may serve several optimizers in turn.
        if (total.at.span, term.at.span) in applied or any(_may_be_used(trace, backward, n) for n in leaves):
            continue
        if cuts := _cuts_from(graph, wanted):
            mask = next((leaf for leaf in leaves if _is_flagged_value(leaf)), None)
            doubt = "" if _serves_only(trace, cuts, term) else _MAY_BE_MEANT
            yield backward, total, diagnose_paths(DeadPaths(cuts, {}, doubt, mask=mask), cuts[0])


def _serves_only(trace: Trace, cuts: list[Node], term: Node) -> bool:
    """Whether one place makes the cuts, and no loss gets anything from that place but through this term."""
    if len({cut.at.span for cut in cuts}) > 1 or cuts[0].cut is Cut.MODE:
        return False
    roots = (root for backward in trace.of(Backward) for root in backward.roots)
    site = term.at.span, call_stack(term.at.frame)
    rest = ancestry(roots, lambda _, source, __: (source.at.span, call_stack(source.at.frame)) != site)
    return not any(node.cut and node.at.span == cuts[0].at.span for node in rest)


def _live_ancestry(nodes: Iterable[Node]) -> list[Node]:
    return list(ancestry(nodes, lambda _, source, live: live is not False))


def _is_flagged_value(leaf: Node) -> bool:
    """As in `torch.tensor(score, requires_grad=True)`."""
    is_flagged = leaf.origin is Origin.FLAG and leaf.is_leaf and leaf.inputs[0].inputs
    return bool(is_flagged and leaf.owner and leaf.owner.is_parameter is False)


def _may_be_used(trace: Trace, backward: Backward, leaf: Node) -> bool:
    """Whether a step may apply the gradient that the leaf gets, or other code may look at it."""
    tensor = leaf.owner
    if (
        tensor is None
        or not is_fully_observed(tensor)
        or not (tensor.is_parameter or _is_flagged_value(leaf))
    ):
        return True
    if not tensor.optimizers:
        return any(hook.tensor is tensor for hook in trace.of(HookRegistered))
    later = (use for use in (*trace.of(Step), *trace.of(Clear)) if use.at.time > backward.at.time)
    uses = (use for use in later if any(held is tensor for held, _, _ in use.grads))
    first = min(uses, key=lambda use: use.at.time, default=None)
    return not isinstance(first, Clear) or any(first.at.conditions_since(backward.at.time))


def _cuts_from(graph: list[Node], wanted: set[Tensor]) -> list[Node]:
    """The cuts between a term and what is trained. A head that no optimizer holds is another mistake."""
    heads = (
        node
        for node in graph
        if any(one.owner and one.owner.is_parameter and not one.owner.optimizers for one in node.inputs)
    )
    behind_heads = set(_live_ancestry(heads))
    constants = (
        source
        for node in graph
        for source in node.inputs
        if source.requires_grad is False and node not in behind_heads
    )
    cuts = dict.fromkeys(cut for constant in constants for cut in cuts_behind(constant))
    return [cut for cut in cuts if any(node.owner in wanted for node in _live_ancestry(cut.inputs))]
