"""A loss uses the second derivative of a piecewise linear network, which is zero everywhere.

A network of linear layers and `ReLU` has no curvature in its input. A physics-informed loss then drops its
diffusion term, and solves another equation.

## Wrong

```python
import torch
from torch import nn

net = nn.Sequential(nn.Linear(1, 8), nn.ReLU(), nn.Linear(8, 1))
x = torch.rand(16, 1, requires_grad=True)
(slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
(curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
(curvature + net(x)).square().mean().backward()
assert curvature.any()
```

## Right

```python
import torch
from torch import nn

net = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
x = torch.rand(16, 1, requires_grad=True)
(slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
(curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
(curvature + net(x)).square().mean().backward()
assert curvature.any()
```

## Limits

Every operation between the input and the output must be known to be piecewise linear. Derivatives with
respect to the weights, as in a gradient penalty, are not zero and are silent.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.reporting import Cause, Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import operator_name
from gradsight.trace.events import Backward
from gradsight.trace.graph import Node, Origin
from gradsight.trace.paths import ancestry, descendants
from gradsight.trace.trace import Trace

_KINKED: Final = frozenset(
    "relu ReLU leaky_relu LeakyReLU relu6 ReLU6 hardtanh Hardtanh prelu PReLU abs clamp".split()
)
_LINEAR: Final = frozenset(
    "add sub rsub neg sum mean cat concat stack hstack getitem view reshape squeeze unsqueeze dropout "
    "flatten Flatten transpose permute t T clone contiguous to float double split chunk unbind".split()
)
_LINEAR_IN_EACH: Final = frozenset("Dropout mul matmul mm linear Linear Conv1d Conv2d Conv3d".split())


@rule(Family.CUT, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    derivatives = [backward for backward in trace.of(Backward) if not backward.accumulates]
    losses = [root for backward in trace.of(Backward) if backward.accumulates for root in backward.roots]
    used = {_call_behind(node, derivatives) for node in ancestry(losses if derivatives[1:] else ())}
    for second in (backward for backward in derivatives if backward in used):
        steps = ancestry(second.roots, lambda node, *_: node.operator in _LINEAR)
        firsts = [_call_behind(node, derivatives) for node in steps if node.operator not in _LINEAR]
        if len(firsts) == 1 and firsts[0] and (kink := _kink_without_curvature(firsts[0], second)):
            yield Violation(
                second.at,
                "this second derivative is zero everywhere, as the network is piecewise linear",
                "use a smooth activation, such as `Tanh`, `SiLU` or `Softplus`",
                [(kink.at.span, f"{operator_name(kink)} has no curvature"), *_construction(trace, kink)],
                span=second.at.frame.call if second.at.span == firsts[0].at.span else None,  # out of a helper
                claims_absence=True,
            )


def _construction(trace: Trace, kink: Node) -> Iterator[Cause]:
    """A built-in container's activation is chosen where that is built, and not where it is called."""
    owners = (node.owner for node in ancestry([kink]) if node.owner and node.owner.holder)
    for model in (list(owner.holders())[-1] for owner in islice(owners, 1)):
        if model.cls.span is None:
            yield model.at.span_in(kink.at.frame), "the network is built here"


def _call_behind(node: Node, derivatives: list[Backward]) -> Backward | None:
    """The `autograd.grad` that gave this value."""
    calls = (one for one in derivatives if one.at.span == node.at.span and one.at.frame is node.at.frame)
    return next((call for call in calls if node.inputs[:1] == call.roots[:1]), None)


def _kink_without_curvature(first: Backward, second: Backward) -> Node | None:
    """The activation, if all that lies between the variables and the first output is piecewise linear."""
    variables = {target.node for target in (*first.targets, *second.targets)}
    varying = descendants(variables, first.reach)
    steps = sorted(varying - variables, key=lambda node: node.at.time)
    if all(_is_piecewise_linear(node, varying) for node in steps):
        return next((node for node in steps if node.operator in _KINKED), None)
    return None


def _is_piecewise_linear(node: Node, varying: set[Node]) -> bool:
    if node.origin is not Origin.OPERATION or not node.label.startswith("torch."):
        return False
    factors = [source for source in node.inputs if source in varying]
    if node.operator in ("truediv", "div"):
        is_reflected = node.label.endswith("__rtruediv__") or (node.constants or (None,))[0] is not None
        return factors == [node.inputs[0]] and not is_reflected
    return node.operator in _LINEAR or (node.operator in _KINKED | _LINEAR_IN_EACH and len(factors) == 1)
