"""The state of each parameter as far as the source shows it."""

from __future__ import annotations

from gradsight.results.runs import ParameterRow, ParameterState
from gradsight.rules.cuts import cuts_feeding
from gradsight.rules.evidence import is_fully_observed, reached_tensors
from gradsight.rules.optimizer_coverage import trained_by_nobody
from gradsight.rules.syntax import Code
from gradsight.rules.wording import allocation_site
from gradsight.trace.events import Backward, Discarded, OptimizerGiven, Step, Store
from gradsight.trace.graph import Node, Object, Origin, Tensor
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace
from gradsight.views.facts import behind_escaped
from gradsight.views.parameter_table import Verdict, cut_verdict, flag_text


def _trained(trace: Trace) -> set[Tensor]:
    """Those that a gradient certainly gets to, past no operator that zeroes it, and that a step applies."""
    if any(event.what in ("backward", "step") for event in trace.of(Discarded)):
        return set()  # the trace goes on as if the method had been called
    fed = {
        node.owner
        for backward in trace.of(Backward)
        for node in ancestry(backward.roots, lambda user, _, live: bool(live) and not user.zero_gradient)
        if backward.accumulates and backward.reach.get(node) and node.is_leaf and not node.assumes
    }
    return {
        tensor for step in trace.of(Step) for tensor, _, grad in step.grads if grad.fresh and tensor in fed
    }


def _cuts(trace: Trace) -> dict[Tensor | None, Node]:
    """For each tensor, a cut between it and a loss."""
    return {
        node.owner: cut
        for backward in trace.of(Backward)
        for cut in cuts_feeding(backward)
        for node in ancestry(cut.inputs, lambda _, source, live: live is not False)
    }


class _Judge:
    def __init__(self, trace: Trace, code: Code) -> None:
        self._trace, self._code = trace, code
        self._trained, self._cuts = _trained(trace), _cuts(trace)
        self._orphans = set(trained_by_nobody(trace))
        self._last_stored = {(store.owner, store.name): store.value for store in trace.of(Store)}
        self._may_get_gradient = {
            *reached_tensors(trace),
            *(node.owner for node in behind_escaped(trace)),
            *(t for step in trace.of(Step) for t, _, grad in step.grads if grad.present is not False),
        }

    def _is_replaced(self, tensor: Tensor) -> bool:
        """Whether it, or a module around it, has lost its place to another, as an old head has."""
        parts: list[Tensor | Object] = [tensor, *tensor.holders()]
        return tensor.replaced or any(
            part.holder and part.name and self._last_stored.get((part.holder, part.name), part) is not part
            for part in parts
        )

    def is_of_interest(self, tensor: Tensor) -> bool:
        """Not so a model that was only built, or a parameter that another has replaced."""
        if tensor.options or tensor.is_unlisted:
            return False
        is_called = any("called" in holder.marks for holder in tensor.holders())
        return (
            bool(tensor.optimizers)
            or (is_called and not self._is_replaced(tensor))
            or tensor in self._may_get_gradient
        )

    def verdict(self, tensor: Tensor) -> Verdict:
        trace, node = self._trace, tensor.node
        is_certain = is_fully_observed(tensor) and not trace.partial and not tensor.is_group
        may_get_gradient = tensor in self._may_get_gradient
        if node.requires_grad is False and not (may_get_gradient or trace.partial):
            is_flagged = node.origin is Origin.FLAG
            return ParameterState.FROZEN, node.at.span, flag_text(self._code, node.at.span) * is_flagged
        if tensor in self._trained and not tensor.is_group:
            return ParameterState.TRAINS, None, ""
        if tensor in self._orphans and not tensor.is_group:
            return ParameterState.NO_OPTIMIZER, None, ""
        if is_certain and node.requires_grad and not may_get_gradient and trace.of(Backward):
            if cut := self._cuts.get(tensor):
                return cut_verdict(cut)
            reason = "replaced after the optimizer got it" if self._is_replaced(tensor) else "no loss uses it"
            return ParameterState.NO_GRADIENT, None, reason
        return ParameterState.UNKNOWN, None, ""


def inferred_rows(trace: Trace, code: Code) -> tuple[ParameterRow, ...]:
    """Empty for a program that trains nothing."""
    if not any((trace.of(Backward), trace.of(Step), trace.of(OptimizerGiven))):
        return ()
    judge = _Judge(trace, code)
    held = (tensor for given in trace.of(OptimizerGiven) for tensor, _, _ in given.held)
    return tuple(
        ParameterRow(tensor.full_name, 0, "", *judge.verdict(tensor), allocation_site(tensor), None)
        for tensor in dict.fromkeys((*trace.parameters, *held))
        if judge.is_of_interest(tensor)
    )
