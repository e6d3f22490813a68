"""The only path to a parameter passes through an operator whose gradient is always zero.

`round`, `floor`, `sign`, `bernoulli` and `normal` keep the graph, so nothing raises, but they pass zeros
back. So do `x - x` and `x / x`, as in a policy ratio whose old log-probability is not detached, and a
softmax over a single score, as in a router that picks one expert.

## Wrong

```python
import torch

level = torch.tensor([0.3], requires_grad=True)
optimizer = torch.optim.SGD([level], lr=0.1)
(level * 4).round().sum().backward()
optimizer.step()
assert level.grad != 0
```

## Right

```python
import torch

level = torch.tensor([0.3], requires_grad=True)
optimizer = torch.optim.SGD([level], lr=0.1)
scaled = level * 4
(scaled + (scaled.round() - scaled).detach()).sum().backward()
optimizer.step()
assert level.grad != 0
```

## Limits

Reported only for a tensor that an optimizer steps or a `forward` uses,
and that no backward reaches by any other path.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.constant_results import cancels_itself, lone_score
from gradsight.rules.editing.expressions import append, as_operand, replace
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.evidence import is_fully_observed, stepped_tensors
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.uncalled_modules import has_other_users
from gradsight.rules.wording import allocation_site, named, operator_name
from gradsight.trace.events import Backward, ForwardResult
from gradsight.trace.graph import Node, Tensor
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace

_STEP_FUNCTIONS: Final = ("round", "floor", "ceil", "trunc", "sign")


@rule(Family.CUT, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    results = [result for result in trace.of(ForwardResult) if result.complete]
    ends: Sequence[Backward | ForwardResult] = () if trace.partial else trace.of(Backward) or results
    blocks = [node for end in ends for node in end.reach if _passes_zeros(node)]
    roots = [root for end in ends for root in end.roots] if blocks else []
    around = ancestry(roots, lambda node, _, live: live is not False and not _passes_zeros(node))
    trained = {node.owner for node in around}

    def should_train(tensor: Tensor) -> bool:
        if trace.of(Backward):
            return tensor in stepped_tensors(trace) and is_fully_observed(tensor)
        return not tensor.escaped and not has_other_users(trace, code, tensor)

    for block in blocks:
        behind = (node.owner for node in ancestry([block], lambda _, source, live: live is True))
        if stuck := [
            tensor for tensor in behind if tensor and tensor not in trained and should_train(tensor)
        ]:
            what, advice, causes = _explanation(block)
            yield Violation(
                block.at,
                f"the gradient of {what} is zero everywhere, so {named(stuck)} will not be trained",
                advice,
                [
                    (block.at.span, "this passes zeros back"),
                    *causes,
                    (allocation_site(stuck[0]), "its only path leads through it"),
                ],
                claims_absence=True,
                fixes=(_detaching if cancels_itself(block) else _straight_through)(code.at(block.at.span)),
                witness=FreeOf(Fault.IDLE),
            )


def _passes_zeros(node: Node) -> bool:
    return node.zero_gradient or cancels_itself(node) or lone_score(node) is not None


def _explanation(block: Node) -> tuple[str, str, list[Cause]]:
    """What has no gradient, the advice, and any further cause."""
    if score := lone_score(block):
        advice = "normalise along another axis, or use the one score as it is, or its `sigmoid`"
        return "a score that is normalised by itself", advice, [(score.at.span, "this gives a single score")]
    if cancels_itself(block):
        return "a value measured against itself", "detach the side that stands for the old or fixed value", []
    advice = "use a smooth function, a straight-through estimator, or reparameterised noise"
    return operator_name(block), advice, []


def _detaching(total: SyntaxNode) -> Fixes:
    """Only a straight-through estimator is singled out. In `x - x`, one may be meant as a stored value."""
    if not total.is_a(ast.BinOp):
        return
    left, right = total.part("left"), total.part("right")
    for value, difference in ((left, right), (right, left)) if isinstance(total.node.op, ast.Add) else ():
        if difference.is_a(ast.BinOp) and isinstance(difference.node.op, ast.Sub):
            minuend, old = difference.part("left"), difference.part("right")
            if old.same_as(value) or old.same_as(minuend):  # `x + (y - x)`, or `y + (x - x)`
                cut = difference if old.same_as(value) else old
                yield fix(f"Detach {cut.quoted}", append(cut, ".detach()"))
                return
    is_estimator = (
        isinstance(total.node.op, ast.Sub)
        and isinstance(getattr(left.node, "op", None), ast.Add)
        and any(right.same_as(left.part(side)) for side in ("left", "right"))
    )
    yield fix(f"Detach {right.quoted}", append(right, ".detach()"), intent=not is_estimator)


def _straight_through(call: SyntaxNode) -> Fixes:
    operand = call.parts("args")[0] if call.parts("args") else call.receiver
    # The edit repeats the operand, which must then give the same values.
    if (
        call.is_call(*_STEP_FUNCTIONS)
        and operand
        and not operand.calls("rand", "randn", "rand_like", "randn_like")
    ):
        text = as_operand(operand)
        edits = replace(call, f"({text} + ({call.text} - {text}).detach())")
        yield fix("Pass the gradient straight through", edits, intent=True)
