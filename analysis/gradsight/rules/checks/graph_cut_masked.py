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
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.cuts import Diagnosis, Why, diagnose
from gradsight.rules.dead_paths import DeadPaths, dead_paths
from gradsight.rules.editing.cuts import rejoining
from gradsight.rules.evidence import is_fully_observed, read_tensors
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import Backward, Event, ForwardResult, HookRegistered, Step
from gradsight.trace.graph import Cut, Node, Origin
from gradsight.trace.paths import cuts_behind
from gradsight.trace.trace import Trace


@rule(Family.CUT, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    masked: list[tuple[Event, Node, DeadPaths | None, str]] = []
    for backward in trace.of(Backward):
        leaves = _leaves(backward) if backward.accumulates and not backward.targets else []
        if leaves and all(_is_mask(trace, leaf, backward) for leaf in leaves):
            paths = dead_paths(trace, backward, leaves[0].inputs[0])
            masked.append((backward, leaves[0], paths, "this backward stops at the new leaf"))
    for result in () if trace.of(Backward) else trace.of(ForwardResult):
        if len(leaves := _leaves(result)) == len(result.roots) == 1 and _is_returned_mask(leaves[0], result):
            masked.append((result, leaves[0], None, "this returns only the new leaf"))
    for end, mask, dead, effect in masked:
        before = mask.inputs[0]
        found = diagnose(before, dead) if before.requires_grad is False else Diagnosis(Why.CUT, before, ())
        yield Violation(
            mask.at,
            "this makes a new leaf of a value that is cut from the model, so `backward()` trains nothing",
            "remove it, and mend the cut that it hides",
            [*found.causes, (end.at.span, effect)],
            doubt=found.doubt,
            fixes=rejoining(trace, code, found._replace(paths=found.paths._replace(mask=mask)), end.at),
            witness=FreeOf(Fault.IDLE),
        )


def _leaves(end: Backward | ForwardResult) -> list[Node]:
    return [node for node in end.reach if node.is_leaf is not False and node.origin is not Origin.JOIN]


def _is_mask(trace: Trace, leaf: Node, backward: Backward) -> bool:
    """Whether the leaf is a computed value that was flagged, and whose own gradient nobody wants."""
    tensor = leaf.owner
    if leaf.origin is not Origin.FLAG or not leaf.is_leaf or tensor is None or tensor.is_parameter:
        return False
    is_hooked = any(hook.tensor is tensor for hook in trace.of(HookRegistered))
    if is_hooked or tensor.optimizers or tensor in read_tensors(trace):
        return False
    if leaf in backward.roots:
        return bool(leaf.inputs[0].inputs) and (leaf.scalar is not False or is_fully_observed(tensor))
    return is_fully_observed(tensor) and _was_computed(trace, leaf.inputs[0])


def _was_computed(trace: Trace, value: Node) -> bool:
    """Whether the value comes from a graph, or from unknown code whose result a later step is to train."""
    cuts = cuts_behind(value, certain=False)
    if any(source.is_leaf is False for cut in cuts for source in cut.inputs):
        return True
    copied = [source for cut in cuts if cut.cut is not Cut.DETACH for source in cut.inputs]
    is_stepped = any(step.at.time > value.at.time for step in trace.of(Step))
    return is_stepped and any(source.inputs and source.is_leaf is None for source in copied)


def _is_returned_mask(leaf: Node, result: ForwardResult) -> bool:
    """Whether a `forward` with no known caller returns a loss that it has computed, cut and flagged."""
    if (
        leaf.origin is not Origin.FLAG
        or leaf.owner is None
        or leaf.owner.is_parameter
        or not leaf.at.mode.assumed
    ):
        return False
    cuts = cuts_behind(leaf.inputs[0], certain=False)
    is_loss = leaf.scalar or result.roots[0].scalar or any(cut.operator == "Variable" for cut in cuts)
    is_input = any(one.origin is Origin.UNKNOWN and not one.inputs for cut in cuts for one in cut.inputs)
    return bool(is_loss and cuts) and not is_input
