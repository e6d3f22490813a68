"""In a real run, the gradient through a value is zero in every step, so what lies behind it is not trained.

The graph is whole, so nothing raises. Either the contributions of several uses cancel, as in a ratio of a
value to itself, or a derivative is zero, as the second one of a ReLU network is. Only `gradsight run` and
`gradsight.watch` report this.

## Wrong

```python
import torch

policy = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
for _ in range(2):
    score = policy(torch.randn(4, 3))
    optimizer.zero_grad()
    (score.exp() / score.exp()).mean().backward()
    optimizer.step()
assert policy.weight.grad.any()
```

## Right

```python
import torch

policy = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
for _ in range(2):
    score = policy(torch.randn(4, 3))
    optimizer.zero_grad()
    (score.exp() / score.detach().exp()).mean().backward()
    optimizer.step()
assert policy.weight.grad.any()
```

## Limits

An operator that merely blocks the gradient gives a hint, since a hinge that is met, a weight of zero and a
saturated activation all do. A bias that a normalisation makes needless is not reported.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gradsight.results.findings import Severity
from gradsight.rules.evidence import reached_nodes
from gradsight.rules.reporting import Cause, Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import allocation_site, named, operator_name
from gradsight.source.spans import Span
from gradsight.trace.events import Backward
from gradsight.trace.graph import Node, Tensor
from gradsight.trace.measurements import ParameterSummary, VanishedGradient
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace

_Place = tuple[Span, ...]
_PIECEWISE_LINEAR = frozenset({"relu", "leaky_relu", "relu6", "hardtanh", "prelu"})


def _place(node: Node) -> _Place:
    return node.at.span, *(frame.call for frame in node.at.frame.chain() if frame.call)


def _always(trace: Trace) -> Iterator[list[VanishedGradient]]:
    """The events of each place at which the gradient vanishes whenever a backward runs through it."""
    groups: dict[_Place, list[VanishedGradient]] = {}
    for event in trace.of(VanishedGradient):
        groups.setdefault(_place(event.node), []).append(event)
    spans = {place[0] for place in groups}
    passes: dict[_Place, set[int]] = {}
    for backward in trace.of(Backward) if groups else ():
        for node in backward.reach if backward.accumulates else ():
            if node.at.span in spans:
                passes.setdefault(_place(node), set()).add(backward.at.time)
    for place, events in groups.items():
        if len({event.at.time for event in events}) >= len(passes.get(place, ())) > 0:
            yield events


def _starved(trace: Trace, events: Sequence[VanishedGradient], fed: set[Tensor]) -> list[Tensor]:
    """The optimized leaves that no backward gives a gradient from elsewhere, if they make up whole layers."""
    times = {event.at.time for event in events}
    leaves = [t for t in events[0].leaves if t.optimizers and all(t in event.leaves for event in events)]
    others = (b for b in trace.of(Backward) if b.at.time not in times)
    reached = {node.owner for backward in others for node in backward.reach} & fed
    layers = {t.holder for t in fed if t not in leaves and t.holder and t.holder.cls.span is None}
    return [tensor for tensor in leaves if tensor not in reached and tensor.holder not in layers]


def _flat_derivative(event: VanishedGradient) -> Violation:
    node = event.node
    causes: list[Cause] = [(call, "it is computed through this call") for call in _place(node)[1:2]]
    linear = next((one for one in ancestry([node]) if one.operator in _PIECEWISE_LINEAR), None)
    if linear is not None:
        causes.insert(0, (linear.at.span, f"{operator_name(linear)} is piecewise linear"))
    return Violation(
        node.at,
        "this higher derivative is zero everywhere, so its term of the loss trains nothing",
        "use smooth activations, such as `tanh` or `softplus`",
        causes,
        span=_place(node)[1] if len(node.at.frame.name) and _is_helper(node) else None,
    )


def _is_helper(node: Node) -> bool:
    """Whether the same `autograd.grad` call has also computed the lower derivative."""
    return any(one.at.span == node.at.span for one in ancestry(node.inputs))


@rule(Family.CUT, Severity.WARNING, needs_run=True)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    fed = {summary.tensor for summary in trace.of(ParameterSummary) if summary.nonzero}
    for events in _always(trace):
        first, node = events[0], events[0].node
        if node.label == "torch.autograd.grad" and first.at == node.at and node in reached_nodes(trace):
            yield _flat_derivative(first)
            continue
        starved = _starved(trace, events, fed)
        if first.cancelled_by and starved and not first.cancelled_by[0].at.by_framework:
            user = max(first.cancelled_by, key=lambda one: one.at.time)
            yield Violation(
                user.at,
                f"the gradients through this cancel exactly, so {named(starved)} will not be trained",
                "detach the use that is meant as a constant, or drop the computation that undoes itself",
                [
                    (user.at.span, ""),
                    (node.at.span, "the gradient of this value adds up to zero"),
                    (allocation_site(starved[0]), "its only path leads through it"),
                ],
                claims_absence=True,
            )
        elif not first.cancelled_by and not node.at.by_framework and len(events) > 1:
            if untrained := [tensor for tensor in starved if tensor not in fed]:
                message = (
                    f"{operator_name(node)} passed no gradient to {named(untrained)} in any recorded step"
                )
            elif node.scalar:
                message = "the gradient of this term of the loss was zero in every recorded step"
            else:
                continue
            yield Violation(node.at, message, "check that this is meant", is_hint=True, claims_absence=True)
