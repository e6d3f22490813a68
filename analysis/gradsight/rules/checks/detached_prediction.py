"""A loss is cut on the side that it should train, and trains the other side alone.

In a temporal-difference loss the estimate is trained and the bootstrapped target is held fixed. A pairwise
ranking loss trains both of its scores. With the cut on the wrong side, backward runs, and the model learns
something else.

## Wrong

```python
import torch
from torch import nn
from torch.nn.functional import mse_loss

value = nn.Linear(4, 1)
now, later = value(torch.randn(8, 4)), value(torch.randn(8, 4))
reached = []
now.grad_fn.register_prehook(reached.append)
mse_loss(now.detach(), torch.rand(8, 1) + 0.9 * later).backward()
assert reached
```

## Right

```python
import torch
from torch import nn
from torch.nn.functional import mse_loss

value = nn.Linear(4, 1)
now, later = value(torch.randn(8, 4)), value(torch.randn(8, 4))
mse_loss(now, torch.rand(8, 1) + 0.9 * later.detach()).backward()
```

## Limits

Both sides must come from the same parameters, the cut side must have no other path to the loss, and the
loss must show which side is which: `reward + discount * estimate`, the input of a cross-entropy, or
`logsigmoid(a - b)`.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.editing.cuts import mendings
from gradsight.rules.evidence import reached_nodes, trained_by
from gradsight.rules.reporting import Family, Violation, fix, rule
from gradsight.rules.stop_gradients import Order, comparison_at, is_bootstrapped, is_loss_function, producers
from gradsight.rules.syntax import Code
from gradsight.rules.wording import cut_reason
from gradsight.trace.events import Backward, Step
from gradsight.trace.graph import Cut, Node, Tensor
from gradsight.trace.paths import ancestry, cuts_behind, descendants
from gradsight.trace.trace import Trace


@rule(Family.CUT, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward in trace.of(Backward):
        for loss, cut_side, other in _one_sided(backward):
            cuts = [cut for cut in cuts_behind(cut_side) if cut.cut in (Cut.DETACH, Cut.DATA, Cut.NUMBER)]
            wanted = trained_by(trace, backward)
            for cut in (cut for cut in cuts if cut.inputs[0] not in reached_nodes(trace)):
                shared = _parameters(cut.inputs[0]) & _parameters(other)
                is_fresh = not any(cut.at.time < step.at.time < backward.at.time for step in trace.of(Step))
                is_fresh &= not any(one.loop_started > cut.at.time for one in backward.at.passes())
                if is_fresh and shared and (wanted is None or shared & wanted):
                    yield Violation(
                        cut.at,
                        "this cuts the side of the loss that should be trained",
                        "keep the graph of this side, and cut the other only if it is a target",
                        [
                            (cut.at.span, cut_reason(cut)),
                            (loss.at.span, "only the other side of this gets a gradient"),
                        ],
                        claims_absence=True,
                        fixes=(fix(*mending, intent=True) for mending in mendings(code.at(cut.at.span))),
                        witness=ValueIs(cut.at.span, Quality.TRACKED),
                    )


def _parameters(value: Node) -> set[Tensor]:
    behind = ancestry([value], lambda _, source, live: live is not False)
    return {node.owner for node in behind if node.is_leaf and node.owner and node.owner.is_parameter}


def _one_sided(backward: Backward) -> Iterator[tuple[Node, Node, Node]]:
    """Each loss with a side that it exists to train and that is untracked, and with its tracked side."""
    for node in backward.reach:
        if comparison := comparison_at(node):
            sides = comparison.first, comparison.second
            for side, other in (sides, sides[::-1]):
                if side.requires_grad is False and other.requires_grad:
                    is_input = comparison.order is Order.FIXED and side is comparison.first
                    if (is_input and is_loss_function(node.label)) or _is_estimate(side, other, backward):
                        yield node, side, other
        elif node.operator in ("logsigmoid", "log_sigmoid", "LogSigmoid"):
            for margin in (one for one in producers(node.inputs[0], also=("mul",)) if one.operator == "sub"):
                if len(margin.inputs) == 2 and not any(side.scalar for side in margin.inputs):
                    for side, other in (margin.inputs, margin.inputs[::-1]):
                        if side.requires_grad is False and other.requires_grad and not _is_margin(other):
                            yield node, side, other


def _is_margin(value: Node) -> bool:
    """Whether it compares two trained scores by itself, so that what is taken from it is a reference."""
    differences = (one for one in producers(value, also=("mul",)) if one.operator == "sub")
    return any(len(one.inputs) == 2 and False not in one.live for one in differences)


def _is_residual(value: Node) -> bool:
    """As in `x + step * net(x)`, which has the form of a temporal-difference target and is none."""
    for total in (one for one in producers(value) if one.operator == "add" and len(one.inputs) == 2):
        base, update = sorted(total.inputs, key=lambda one: one.requires_grad is not False)
        if not set(producers(base, also=("mul",))).isdisjoint(ancestry([update])):
            return True
    return False


def _is_estimate(side: Node, other: Node, backward: Backward) -> bool:
    """Whether the other side alone has the form of a temporal-difference target."""
    if not is_bootstrapped(other, backward.reach) or _is_residual(other):
        return False
    history = list(ancestry([side]))
    return not is_bootstrapped(side, descendants((node for node in history if node.requires_grad), history))
