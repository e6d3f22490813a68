"""A gradient from `autograd.grad` is used in a loss, but was computed without `create_graph=True`.

Without it the gradient is a constant, so a gradient penalty or the residual of a differential equation
trains nothing. `retain_graph=True` does not help.

## Wrong

```python
import torch
from torch import nn

net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
x = torch.randn(6, 2, requires_grad=True)
(slope,) = torch.autograd.grad(net(x).sum(), x)
(slope - 1).square().mean().backward()
```

## Right

```python
import torch
from torch import nn

net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
x = torch.randn(6, 2, requires_grad=True)
(slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
(slope - 1).square().mean().backward()
```

## Limits

A gradient that moves the tensor that it belongs to, as in attacks and first-order meta-learning, or that is
detached on purpose, is silent.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.cuts import Why, untracked_losses
from gradsight.rules.loss_terms import dead_terms
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    NO_GRAD_FN,
    cut_reason,
)
from gradsight.trace.events import Backward
from gradsight.trace.graph import Cut, Node
from gradsight.trace.paths import ancestry, untracked_ancestry
from gradsight.trace.trace import Trace

_ARITHMETIC: Final = frozenset(
    "add sub rsub mul truediv div neg pow square mean sum norm vector_norm getitem view reshape squeeze "
    "unsqueeze flatten cat stack mse_loss l1_loss".split()
)
_PENALTY: Final = re.compile(r"(pow|square) sub (norm|vector_norm|sqrt)")
_WAY_OUT: Final = "pass `create_graph=True` to `autograd.grad`"


def _mixed_in(backward: Backward) -> Iterator[Node]:
    """Gradients with respect to inputs that enter the loss by plain arithmetic, as in a residual."""
    roots = [root for root in backward.roots if root.requires_grad is not False]
    nodes = list(ancestry(roots, lambda node, *_: node.operator in _ARITHMETIC and node.cut is None))
    for gradient in nodes:
        owner = gradient.inputs[-1].owner if gradient.cut is Cut.GRADIENT else None
        if owner is not None and not (owner.is_parameter or owner.summary):
            output, wrt = gradient.inputs[0], gradient.inputs[-1]
            # A step along the gradient is made from it and the tensor that it belongs to.
            is_step = any(
                wrt in node.inputs and node.at.time > gradient.at.time and node.operator in ("add", "sub")
                for node in nodes
            )
            if not is_step and wrt.is_leaf is not False and output not in backward.roots:
                yield gradient


def _returned_penalties(trace: Trace) -> Iterator[tuple[Node, Node]]:
    """With no backward in sight: a result that is the squared distance of a gradient's norm from a target."""
    if trace.of(Backward) and not any(backward.accumulates for backward in trace.of(Backward)):
        for result in trace.escaped_nodes:
            if result.scalar and result.requires_grad is False and result.at.mode.assumed:
                nodes = list(islice(untracked_ancestry(result), 12))
                gradient = next((node for node in nodes if node.cut is Cut.GRADIENT), None)
                steps = " ".join(node.operator for node in nodes)
                if gradient is not None and _PENALTY.search(steps):
                    yield result, gradient


@rule(Family.CUT, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward, diagnosis in untracked_losses(trace):
        if diagnosis.why is Why.GRADIENT:
            message = "this loss is computed from a gradient with no history, so it does not require grad"
            causes = diagnosis.causes[:1]
            yield diagnosis.attach(
                Violation(backward.at, message, _WAY_OUT, causes, raises=NO_GRAD_FN, variant="whole")
            )
    constant = [
        (backward, found.node) for backward, _, found in dead_terms(trace, code) if found.why is Why.GRADIENT
    ]
    constant += [(backward, gradient) for backward in trace.of(Backward) for gradient in _mixed_in(backward)]
    for backward, gradient in constant:
        yield Violation(
            gradient.at,
            "this gradient goes into a loss as a constant, so that part of the loss trains nothing",
            _WAY_OUT,
            [(gradient.at.span, cut_reason(gradient)), (backward.at.span, "the loss is differentiated here")],
            variant="part",
        )
    for result, gradient in _returned_penalties(trace):
        yield Violation(
            gradient.at,
            "this gradient goes into a penalty as a constant, so the penalty trains nothing",
            _WAY_OUT,
            [(gradient.at.span, cut_reason(gradient)), (result.at.span, "the penalty is computed here")],
            variant="part",
        )
