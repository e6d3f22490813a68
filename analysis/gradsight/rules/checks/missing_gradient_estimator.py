"""A sampled or quantised value goes on into another network, and no gradient comes back through it.

`sample()` and a nearest-neighbour lookup have no derivative. The network before them then learns only from
the other terms of the loss, such as a KL divergence, an entropy or a commitment loss, and nothing raises.

## Wrong

```python
import torch
from torch import nn

encoder, decoder = nn.Linear(4, 2), nn.Linear(2, 4)
optimizer = torch.optim.SGD([*encoder.parameters(), *decoder.parameters()], lr=0.1)
x = torch.randn(8, 4)
mean = encoder(x)
error = (decoder(torch.distributions.Normal(mean, 1.0).sample()) - x).square().mean()
mean.retain_grad()
(error + mean.square().sum()).backward()
optimizer.step()
assert (mean.grad != 2 * mean).any()
```

## Right

```python
import torch
from torch import nn

encoder, decoder = nn.Linear(4, 2), nn.Linear(2, 4)
optimizer = torch.optim.SGD([*encoder.parameters(), *decoder.parameters()], lr=0.1)
x = torch.randn(8, 4)
mean = encoder(x)
error = (decoder(torch.distributions.Normal(mean, 1.0).rsample()) - x).square().mean()
(error + mean.square().sum()).backward()
optimizer.step()
```

## Limits

Silent when a log-probability of the sample is weighted by anything but a coefficient, as in REINFORCE, when
the value is fed back into the network that made it, and when the next step does not train that network.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.editing.cuts import mendings
from gradsight.rules.evidence import trained_by
from gradsight.rules.reporting import Family, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import cut_reason, named
from gradsight.trace.events import Backward
from gradsight.trace.graph import Cut, Node, Origin
from gradsight.trace.paths import ancestry, descendants
from gradsight.trace.trace import Trace

_REPARAMETERISED: Final = frozenset(
    "Normal MultivariateNormal LogNormal Laplace Cauchy Gumbel StudentT Uniform "
    "Exponential Gamma Beta Dirichlet".split()
)
_LOOKUPS: Final = ("Embedding", "embedding", "getitem", "index_select", "matmul", "mm")


@rule(Family.CUT, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward in trace.of(Backward):
        # What gradients would reach if these two kinds of cut let them through.
        near = list(ancestry(backward.roots, lambda node, *_: node.cut is None or _is_candidate(node)))
        for cut in filter(_is_candidate, near):
            before = set(ancestry(cut.inputs, lambda _, source, live: live is not False))
            after = descendants([cut], near)
            if cut.cut is Cut.SAMPLE and _is_unestimated_sample(cut, near, before, after):
                message = "this sample has no history, so the loss computed from it does not train {}"
                advice = "use `rsample()`"
            elif cut.cut is Cut.DISCRETE and _is_unestimated_code(backward, before, after):
                message = (
                    "this lookup has no derivative, so the loss computed from the code does not train {}"
                )
                advice = "pass the gradient straight through, as in `z + (quantised - z).detach()`"
            else:
                continue
            trained = trained_by(trace, backward) or ()
            used = {source for node in after for source in node.inputs}
            leaves = (
                node.owner for node in before if node.is_leaf and node not in used and node in backward.reach
            )
            if lost := sorted((t for t in leaves if t and t in trained), key=lambda t: t.created.at.time):
                yield Violation(
                    cut.at,
                    message.format(named(lost)),
                    advice,
                    [
                        (cut.at.span, cut_reason(cut)),
                        (backward.at.span, "they get only the other terms' gradients"),
                    ],
                    fixes=(fix(*mending, intent=True) for mending in mendings(code.at(cut.at.span))),
                    witness=ValueIs(cut.at.span, Quality.TRACKED),
                )


def _is_candidate(node: Node) -> bool:
    if node.cut is Cut.SAMPLE:
        return node.label.partition(".")[0] in _REPARAMETERISED
    return node.cut is Cut.DISCRETE and node.operator in ("argmin", "argmax", "min", "max")


def _layers(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """The operations among these that apply weights, each with those weights."""
    weights = {
        node: [s for s in node.inputs if s.owner and s.owner.is_parameter and s.is_leaf] for node in nodes
    }
    return {node: found for node, found in weights.items() if found and node.requires_grad}


def _is_coefficient(node: Node) -> bool:
    """Whether it is a number that is learned by itself, such as SAC's temperature."""
    sources = [
        one
        for one in ancestry([node])
        if one.origin is not Origin.OPERATION and one.origin is not Origin.JOIN
    ]
    return all(one.scalar and one.origin is not Origin.UNKNOWN for one in sources) and any(
        one.requires_grad for one in sources
    )


def _is_unestimated_sample(sample: Node, near: list[Node], before: set[Node], after: set[Node]) -> bool:
    """Whether another network takes the sample, and no score function makes up for the missing gradient."""
    scores = descendants((node for node in after if node.operator == "log_prob"), near)
    weights = (
        side
        for node in scores
        if node.operator in ("mul", "matmul", "dot")
        for side in node.inputs
        if side not in scores
    )
    layers = _layers(after - scores)
    is_fed_back = any(weight in before for found in layers.values() for weight in found)
    return bool(layers) and not is_fed_back and all(map(_is_coefficient, weights))


def _is_unestimated_code(backward: Backward, before: set[Node], after: set[Node]) -> bool:
    """Whether the index picks a row of the table that it came from, for a decoder cut from the encoder."""
    tables = {
        weight for node, found in _layers(after).items() if node.operator in _LOOKUPS for weight in found
    } & before
    decoder = [
        node for node, found in _layers(after).items() if tables.isdisjoint(found) and node in backward.reach
    ]
    behind = ancestry(decoder, lambda _, source, live: live is not False)
    return bool(tables and decoder) and not any(
        node.is_leaf and node in before and node not in tables for node in behind
    )
