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

Silent when a log-probability of the sample is maximised, or weighted by anything but a coefficient, as in
REINFORCE. Also when the distribution is fitted to other values, when the value is fed back into the network
that made it, when the next step does not train that network, and when the program passes the gradient on by
hand. A quantiser is known by its commitment or codebook loss.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.cuts import lost_parameters
from gradsight.rules.editing.cuts import mendings
from gradsight.rules.editing.expressions import replace
from gradsight.rules.editing.variables import definition, read
from gradsight.rules.evidence import loss_history, read_tensors, trained_by
from gradsight.rules.exact_values import numbers
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.stop_gradients import comparison_at, producers
from gradsight.rules.syntax import Code
from gradsight.rules.wording import cut_reason, named
from gradsight.trace.events import Backward, HookRegistered
from gradsight.trace.graph import Cut, Node, Origin, Tensor
from gradsight.trace.paths import ancestry, descendants
from gradsight.trace.trace import Trace

_REPARAMETERISED: Final = frozenset(
    "Normal MultivariateNormal LogNormal Laplace Cauchy Gumbel StudentT Uniform "
    "Exponential Gamma Beta Dirichlet".split()
)
_LOOKUPS: Final = ("Embedding", "embedding", "getitem", "index_select", "matmul", "mm")
_SAMPLED: Final = (
    "this sample passes no gradient back, so the loss computed from it does not train {}",
    "use `rsample()`, or `mean + spread * torch.randn_like(mean)`",
)
_QUANTISED: Final = (
    "this lookup has no derivative, so the loss computed from the code does not train {}",
    "pass the gradient straight through, as in `z + (quantised - z).detach()`",
)


@rule(Family.CUT, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    if not any(map(_is_candidate, loss_history(trace))):
        return
    for backward in trace.of(Backward):
        # What gradients would reach if these two kinds of cut let them through.
        near = list(ancestry(backward.roots, lambda node, *_: node.cut is None or _is_candidate(node)))
        for cut in {node.at.span: node for node in near if _is_candidate(node)}.values():
            before = set(ancestry(cut.inputs, lambda _, source, live: live is not False))
            after = descendants([cut], near)
            is_sample = cut.cut is not Cut.DISCRETE
            if is_sample:
                is_missing = _is_unestimated_sample(backward, near, before, after)
            else:
                is_missing = _is_unestimated_code(backward, before, after)
            if not is_missing or _is_passed_by_hand(trace, before, after):
                continue
            if lost := _starved(trace, backward, before, after):
                message, advice = _SAMPLED if is_sample else _QUANTISED
                yield Violation(
                    cut.at,
                    message.format(named(lost)),
                    advice,
                    [
                        (cut.at.span, cut_reason(cut) if cut.cut else "this passes zeros back"),
                        (backward.at.span, "this backward stops at the cut"),
                    ],
                    fixes=(fix(*mending, intent=True) for mending in mendings(code.at(cut.at.span)))
                    if is_sample
                    else _straight_through(code, backward, before, after),
                    witness=ValueIs(cut.at.span, Quality.TRACKED) if is_sample else None,
                )


def _starved(trace: Trace, backward: Backward, before: set[Node], after: set[Node]) -> list[Tensor]:
    """What the next step trains, and only the cut value is computed from. `graph-cut` has some of them."""
    trained = (trained_by(trace, backward) or set()).difference(
        *(lost.parameters for lost in lost_parameters(trace))
    )
    others = ancestry(backward.roots, lambda node, _, live: live is not False and not node.zero_gradient)
    if any(node.zero_gradient for node in after):  # and `zero-gradient-op` those with no other path
        trained &= {node.owner for node in others if node.owner}
    used = {source for node in after if not _is_candidate(node) for source in node.inputs}
    owners = (node.owner for node in before - used if node.is_leaf and node.requires_grad)
    return sorted((t for t in owners if t and t in trained), key=lambda t: t.created.at.time)


def _is_passed_by_hand(trace: Trace, before: set[Node], after: set[Node]) -> bool:
    """As in `encoded.backward(quantised.grad)`, or with a hook."""
    watched = read_tensors(trace) | {hook.tensor for hook in trace.of(HookRegistered)}
    is_resumed = any(root in before for backward in trace.of(Backward) for root in backward.roots)
    return is_resumed or any(node.owner in watched for node in after)


def _is_candidate(node: Node) -> bool:
    if node.cut is Cut.SAMPLE:
        return node.label.partition(".")[0] in _REPARAMETERISED
    if node.zero_gradient:
        return node.label == "torch.normal"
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


def _is_weighted(product: Node, scores: set[Node]) -> bool:
    """Whether a score is multiplied by something that may be a reward."""
    if product.operator not in ("mul", "matmul", "dot", "einsum", "nll_loss"):
        return False
    if len(product.inputs) == 1:
        return min(numbers(product), default=0) <= 0  # a run shows a reward as a plain number too
    return not all(side in scores or _is_coefficient(side) for side in product.inputs)


def _maximised(roots: Iterable[Node]) -> set[Node]:
    """The values that enter the loss with a minus sign."""
    pending = [(root, False) for root in roots]
    seen = set(pending)
    for node, is_negated in pending:
        flips = node.operator == "neg"
        is_reflected = (
            node.label.endswith(("__rsub__", ".rsub")) or (node.constants or (None,))[0] is not None
        )
        for index, (source, live) in enumerate(node.edges()):
            is_subtracted = node.operator in ("sub", "rsub") and bool(index) != is_reflected
            if live is not False and (step := (source, is_negated ^ (flips or is_subtracted))) not in seen:
                seen.add(step)
                pending.append(step)
    return {node for node, is_negated in seen if is_negated}


def _is_unestimated_sample(backward: Backward, near: list[Node], before: set[Node], after: set[Node]) -> bool:
    """Whether another network takes the sample, and no score function makes up for the missing gradient."""
    parametrised = descendants((node for node in before if node.requires_grad), backward.reach) - after
    # A log-probability, by `log_prob` or by hand, is where the sample meets the distribution's parameters.
    mixing = (node for node in after if not _is_candidate(node) and node.operator != "cat")
    meetings = [node for node in mixing if not parametrised.isdisjoint(node.inputs)]
    scores = descendants(meetings, near)
    layers = _layers(after - scores)
    if any(node.operator == "log_prob" for node in parametrised):
        return False  # the distribution is fitted to other values, and the sample is only its forecast
    if not layers or any(weight in before for found in layers.values() for weight in found):
        return False
    # An entropy bonus or a KL term minimises the log-probability, with a coefficient at most.
    logs = [node for node in meetings if node.operator == "log_prob"]
    is_scored = any(_is_weighted(node, scores) for node in scores.difference(meetings))
    return not is_scored and (not logs or _maximised(backward.roots).isdisjoint(logs))


def _is_unestimated_code(backward: Backward, before: set[Node], after: set[Node]) -> bool:
    """Whether the index picks a row of the table that it came from, for a decoder cut from the encoder."""
    tables = {
        weight for node, found in _layers(after).items() if node.operator in _LOOKUPS for weight in found
    } & before
    decoder = [
        node for node, found in _layers(after).items() if tables.isdisjoint(found) and node in backward.reach
    ]
    comparisons = filter(None, map(comparison_at, backward.reach if decoder else ()))
    sides = ((set(producers(one.first)), set(producers(one.second))) for one in comparisons)
    if not any((a & before and b & after) or (b & before and a & after) for a, b in sides):
        return False  # with no commitment or codebook loss it may be a token, decoded with tied weights
    behind = ancestry(decoder, lambda _, source, live: live is not False)
    return bool(tables and decoder) and not any(
        node.is_leaf and node in before and node not in tables for node in behind
    )


def _straight_through(code: Code, backward: Backward, before: set[Node], after: set[Node]) -> Fixes:
    """The commitment loss names both values: it compares the encoder's output with the code."""
    comparisons = list(filter(None, map(comparison_at, backward.reach)))
    compared = [code.at(one.node.at.span).statement for one in comparisons]
    for comparison, statement in zip(comparisons, compared, strict=True):
        sides = [node for side in (comparison.first, comparison.second) for node in _with_original(side)]
        encoded = next((node.name for node in sides if node in before and node.name), None)
        quantised = next((node for node in sides if node in after and node.name), None)
        if encoded is None or quantised is None:
            continue
        made = code.at(quantised.at.span).statement
        reads = read(made.scope) if made.scope == statement.scope else []
        uses = [use for use in reads if use.text == quantised.name and definition(use) == made]
        text = f"({encoded} + ({quantised.name} - {encoded}).detach())"
        edits = [
            replace(
                use, text[1:-1] if use.parent and use.parent.is_a((ast.stmt, ast.Call, ast.Tuple)) else text
            )
            for use in uses
            if use.statement not in compared
        ]
        yield fix("Pass the gradient straight through", *edits)


def _with_original(side: Node) -> list[Node]:
    """The value, and what it is a detached form of."""
    return [side, *side.inputs[: side.cut is Cut.DETACH]]
