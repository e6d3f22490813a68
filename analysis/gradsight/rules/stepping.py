"""Compares what optimizers step with what gets gradients."""

from __future__ import annotations

from enum import Enum

from gradsight.model.events import Backward, Facts, OptimizerGiven, Step, Store
from gradsight.model.moments import Site
from gradsight.model.tensors import Tensor, owner_of
from gradsight.model.values import Instance
from gradsight.rules.cuts import lost_parameters
from gradsight.rules.evidence import derived, in_sight, reached_tensors, read_tensors
from gradsight.rules.wording import birthplace


def outermost_birth(tensor: Tensor) -> Site:
    """Where the model that it belongs to is built."""
    holders = list(tensor.holders())
    return holders[-1].at.site if holders else birthplace(tensor)


def _is_orphan(facts: Facts, tensor: Tensor) -> bool:
    return (
        not (tensor.optimizers or tensor.options) and in_sight(tensor) and tensor not in read_tensors(facts)
    )


@derived
def trained_by_nobody(facts: Facts) -> list[Tensor]:
    """Parameters that certainly get a gradient before a step, and that nothing updates."""
    steps = facts.of(Step)
    if facts.partial or not steps or not all(given.complete for given in facts.of(OptimizerGiven)):
        return []
    found = {
        tensor: None
        for backward in facts.of(Backward)
        if backward.accumulates and not backward.targets and backward.at.time < steps[-1].at.time
        for node, certain in backward.reach.items()
        if certain and node.is_leaf and (tensor := owner_of(node)) and tensor.is_parameter
    }
    return [tensor for tensor in found if _is_orphan(facts, tensor)]


@derived
def replacements(facts: Facts) -> list[tuple[Store, Step, list[Tensor]]]:
    """Attributes whose old tensors an optimizer goes on stepping, while nothing steps the new ones."""
    found = []
    for store in () if facts.partial else facts.of(Store):
        holders = {optimizer for tensor in store.replaced for optimizer in tensor.optimizers}
        if any(optimizer.escaped for optimizer in holders):
            continue
        step = next((s for s in facts.of(Step) if s.optimizer in holders and s.at.time > store.at.time), None)
        orphans = [t for t in store.brought if t in reached_tensors(facts) and _is_orphan(facts, t)]
        if step is not None and step.complete and orphans:
            found.append((store, step, orphans))
    return found


class Idle(Enum):
    NO_BACKWARD = "no backward"
    OTHER_MODEL = "other model"


@derived
def idle_optimizers(facts: Facts) -> list[tuple[Step, Idle]]:
    """Optimizers none of whose steps has a gradient to apply, where no other rule gives the reason."""
    by_optimizer: dict[Instance, list[Step]] = {}
    for step in facts.of(Step):
        if isinstance(step.optimizer, Instance):
            by_optimizer.setdefault(step.optimizer, []).append(step)
    explained = {tensor for lost in lost_parameters(facts) for tensor in lost.parameters}
    explained |= {tensor for store, _, _ in replacements(facts) for tensor in store.replaced}
    found = []
    for optimizer, steps in by_optimizer.items():
        grads = [
            (t, grad) for step in steps for t, node, grad in step.grads if node.requires_grad is not False
        ]
        if not grads or not all(step.complete for step in steps) or optimizer.outlives or facts.partial:
            continue
        if any(
            grad.fresh is not False or tensor in explained or not tensor.node.is_leaf
            for tensor, grad in grads
        ):
            continue
        if any(grad.applied for _, grad in grads):
            continue  # it applies old gradients again
        if all(any(grad.discarded for _, _, grad in step.grads) for step in steps):
            continue  # `zero-grad` reports it
        if any(tensor in reached_tensors(facts) for tensor, _ in grads) or not facts.of(Backward):
            found.append((steps[0], Idle.NO_BACKWARD))
        elif trained_by_nobody(facts):
            found.append((steps[0], Idle.OTHER_MODEL))
    return found
