"""`requires_grad` is set on a loss whose graph is cut, which hides the error and trains nothing.

The loss becomes a leaf of its own. `backward()` then runs, and stops right there.

## Wrong

```python
import torch
from torch import nn

net = nn.Linear(4, 1)
loss = net(torch.ones(4)).detach().square().mean()
loss.requires_grad_()
loss.backward()
assert net.weight.grad is not None
```

## Right

```python
import torch
from torch import nn

net = nn.Linear(4, 1)
loss = net(torch.ones(4)).square().mean()
loss.backward()
assert net.weight.grad is not None
```

## Limits

Silent when the new leaf's own gradient is read or optimized, as in attacks and saliency maps.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.cuts import diagnose
from gradsight.rules.dead_paths import DeadPaths, dead_paths
from gradsight.rules.evidence import (
    is_fully_observed,
    read_tensors,
)
from gradsight.rules.reporting import Cause, Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import Backward, ForwardResult, HookRegistered, Step
from gradsight.trace.graph import Cut, Node, Origin
from gradsight.trace.paths import cuts_behind
from gradsight.trace.trace import Trace


def _was_computed(trace: Trace, value: Node) -> bool:
    """By something with a graph, or by an unknown model that a later step is meant to train."""
    cuts = cuts_behind(value, certain=False)
    if any(source.is_leaf is False for cut in cuts for source in cut.inputs):
        return True
    copied = [source for cut in cuts if cut.cut is not Cut.DETACH for source in cut.inputs]
    is_stepped = any(step.at.time > value.at.time for step in trace.of(Step))
    return is_stepped and any(source.inputs and source.is_leaf is None for source in copied)


def _masks(trace: Trace, backward: Backward) -> list[Node]:
    """The leaves of the backward, if each is a computed value that was flagged and that nobody wants."""
    leaves = [node for node in backward.reach if node.is_leaf is not False and node.origin is not Origin.JOIN]
    for leaf in leaves:
        tensor = leaf.owner
        if leaf.origin is not Origin.FLAG or not leaf.is_leaf or tensor is None or tensor.is_parameter:
            return []
        if (
            tensor.optimizers
            or tensor in read_tensors(trace)
            or any(watch.tensor is tensor for watch in trace.of(HookRegistered))
        ):
            return []
        before, is_root = leaf.inputs[0], leaf in backward.roots
        if not is_root and not (is_fully_observed(tensor) and _was_computed(trace, before)):
            return []
        if is_root and (not before.inputs or (leaf.scalar is False and not is_fully_observed(tensor))):
            return []
    return leaves


def _masked_result(trace: Trace, result: ForwardResult) -> Node | None:
    """With no caller in sight: the new leaf that is all that a `forward` returns."""
    leaves = [node for node in result.reach if node.is_leaf is not False and node.origin is not Origin.JOIN]
    if len(leaves) != 1 or len(result.roots) != 1 or trace.of(Backward):
        return None
    leaf, tensor = leaves[0], leaves[0].owner
    if leaf.origin is not Origin.FLAG or tensor is None or tensor.is_parameter or not leaf.at.mode.assumed:
        return None
    cuts = cuts_behind(leaf.inputs[0], certain=False)
    is_loss = (
        leaf.scalar or result.roots[0].scalar or any(cut.label == "torch.autograd.Variable" for cut in cuts)
    )
    is_argument = any("no caller is known" in s.label and not s.inputs for cut in cuts for s in cut.inputs)
    return leaf if is_loss and cuts and not is_argument else None


def _report(mask: Node, effect: Cause, paths: DeadPaths | None = None) -> Violation:
    before = mask.inputs[0]
    diagnosis = diagnose(before, paths) if before.requires_grad is False else None
    report = Violation(
        mask.at,
        "this makes a new leaf of a value that is cut from the model, so `backward()` trains nothing",
        "remove it, and mend the cut that it hides",
        [*(diagnosis.causes if diagnosis else ()), effect],
        variant="rewrapped" if before.cut is Cut.COPY and before.at.span == mask.at.span else "flagged",
    )
    return diagnosis.attach(report) if diagnosis else report


@rule(Family.CUT, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward in trace.of(Backward):
        if backward.accumulates and not backward.targets and (masks := _masks(trace, backward)):
            paths = dead_paths(trace, backward, masks[0].inputs[0])
            yield _report(masks[0], (backward.at.span, "this backward stops at the new leaf"), paths)
    for result in trace.of(ForwardResult):
        if (mask := _masked_result(trace, result)) is not None:
            yield _report(mask, (result.at.span, "this returns only the new leaf"))
