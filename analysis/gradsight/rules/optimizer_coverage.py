"""Compares what optimizers step with what gets gradients."""

from __future__ import annotations

import sys
from enum import Enum

from gradsight.rules.cuts import lost_parameters
from gradsight.rules.evidence import between, entry_frame, is_fully_observed, reached_tensors, read_tensors
from gradsight.rules.training_loops import judged_grads, optimizer_steps
from gradsight.rules.wording import allocation_site
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, FlagWrite, OptimizerGiven, Step, Store
from gradsight.trace.graph import Object, Tensor
from gradsight.trace.points import Frame
from gradsight.trace.trace import Trace, derived


def outermost_birth(tensor: Tensor) -> Span:
    """Where the model that it belongs to is built."""
    holders = list(tensor.holders())
    return holders[-1].at.span if holders else allocation_site(tensor)


def _is_orphan(trace: Trace, tensor: Tensor) -> bool:
    return (
        not (tensor.optimizers or tensor.options)
        and is_fully_observed(tensor)
        and tensor not in read_tensors(trace)
    )


def thaws_since(trace: Trace, time: int) -> dict[Tensor, FlagWrite]:
    """The parameters that are frozen at that time and unfrozen later, on some path."""
    writes = [write for write in between(trace.of(FlagWrite), time, sys.maxsize) if write.tensor.is_parameter]
    flags = {write.tensor: write.before.requires_grad for write in reversed(writes)}
    # The first write may already see the flag of a later pass of its loop.
    earlier = {write.tensor: write.value for write in between(trace.of(FlagWrite), 0, time)}
    frozen = {tensor for tensor, flag in flags.items() if not flag and earlier.get(tensor, flag) is False}
    return {write.tensor: write for write in reversed(writes) if write.value and write.tensor in frozen}


@derived
def late_thaws(trace: Trace) -> dict[Tensor, FlagWrite]:
    """Those that are unfrozen once an optimizer has been built without them."""
    given = trace.of(OptimizerGiven)
    thaws = thaws_since(trace, given[0].at.time) if given else {}
    # A statement that also unfreezes what an optimizer holds may only be ending a pause of the whole model.
    restoring = {w.at.span for w in trace.of(FlagWrite) if w.tensor.optimizers and not w.before.requires_grad}
    return {
        tensor: write
        for tensor, write in thaws.items()
        if write.at.span not in restoring and write.spelling != "argument"  # which makes a new parameter
    }


@derived
def trained_by_nobody(trace: Trace) -> list[Tensor]:
    """Parameters that nothing updates, though they get a gradient before a step or are unfrozen for one."""
    steps = trace.of(Step)
    if trace.partial or not steps or not all(given.complete for given in trace.of(OptimizerGiven)):
        return []
    found = {
        tensor: None
        for backward in trace.of(Backward)
        if backward.accumulates and not backward.targets and backward.at.time < steps[-1].at.time
        for node, certain in backward.reach.items()
        if node.is_leaf and (tensor := node.owner) and tensor.is_parameter
        if certain or tensor in late_thaws(trace)
    }
    return [tensor for tensor in found if _is_orphan(trace, tensor)]


@derived
def replacements(trace: Trace) -> list[tuple[Store, Step, list[Tensor]]]:
    """Attributes whose old tensors an optimizer goes on stepping, while nothing steps the new ones."""
    found = []
    for store in () if trace.partial else trace.of(Store):
        holders = {optimizer for tensor in store.replaced for optimizer in tensor.optimizers}
        if any(optimizer.escaped for optimizer in holders):
            continue
        step = next((s for s in trace.of(Step) if s.optimizer in holders and s.at.time > store.at.time), None)
        orphans = [t for t in store.brought if t in reached_tensors(trace) and _is_orphan(trace, t)]
        if step is not None and step.complete and orphans:
            found.append((store, step, orphans))
    return found


class Idle(Enum):
    NO_BACKWARD = "no backward"
    OTHER_MODEL = "other model"


@derived
def idle_optimizers(trace: Trace) -> list[tuple[Step, Idle]]:
    """Optimizers none of whose steps has a gradient to apply, where no other rule gives the reason."""
    by_optimizer: dict[tuple[Object, Frame | None], list[Step]] = {}
    for step in optimizer_steps(trace):
        if step.optimizer is not None:
            # Each method that no known code calls is judged by itself.
            entry = entry_frame(step.at.frame) if step.at.mode.assumed and not step.complete else None
            by_optimizer.setdefault((step.optimizer, entry), []).append(step)
    explained = {tensor for lost in lost_parameters(trace) for tensor in lost.parameters}
    explained |= {tensor for store, _, _ in replacements(trace) for tensor in store.replaced}
    found = []
    for (optimizer, _), steps in () if trace.partial else by_optimizer.items():
        if any(tensor.is_unlisted for tensor, _, _ in steps[0].grads):
            states = [grad for step in steps for grad in judged_grads(step)]
            is_empty = all(grad.fresh is False and not grad.applied for grad in states)
            if is_empty and not all(grad.discarded for grad in states):
                found.append((steps[0], Idle.NO_BACKWARD))
            continue
        grads = [
            (t, grad) for step in steps for t, node, grad in step.grads if node.requires_grad is not False
        ]
        if not grads or not all(step.complete for step in steps) or optimizer.outlives:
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
        if any(tensor in reached_tensors(trace) for tensor, _ in grads) or not trace.of(Backward):
            found.append((steps[0], Idle.NO_BACKWARD))
        elif trained_by_nobody(trace):
            found.append((steps[0], Idle.OTHER_MODEL))
    return found
