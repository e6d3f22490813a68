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
detached on purpose, is silent. With no known backward, a function is reported only if it returns a mean or
sum of squares of a gradient.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.cuts import Why, untracked_losses
from gradsight.rules.editing.cuts import mendings
from gradsight.rules.loss_terms import dead_terms
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import NO_GRAD_FN, cut_reason
from gradsight.trace.events import Backward
from gradsight.trace.graph import Cut, Node, Origin
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace

_ARITHMETIC: Final = frozenset(
    "add sub rsub mul truediv div neg pow square mean sum norm vector_norm getitem view reshape squeeze "
    "unsqueeze flatten cat stack mse_loss l1_loss".split()
)
_ADVICE: Final = "pass `create_graph=True` where the gradient is computed"


@rule(Family.CUT, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward, found in untracked_losses(trace):
        if found.why is Why.GRADIENT:
            message = "this loss is computed from a gradient with no history, so it does not require grad"
            fixes = _fixes(code, found.paths.suspects)
            yield Violation(
                backward.at,
                message,
                _ADVICE,
                found.causes[:1],
                raises=NO_GRAD_FN,
                doubt=found.doubt,
                fixes=fixes,
            )
    for gradient, use in _constant_gradients(trace, code):
        yield Violation(
            gradient.at,
            "this gradient goes into a loss as a constant, so that part of the loss trains nothing",
            _ADVICE,
            [(gradient.at.span, cut_reason(gradient)), use],
            fixes=_fixes(code, [gradient]),
            witness=ValueIs(gradient.at.span, Quality.TRACKED),
        )


def _constant_gradients(trace: Trace, code: Code) -> Iterator[tuple[Node, Cause]]:
    """Each gradient with no history that a loss is made of, with the place that shows it to be a loss."""
    terms = [
        (backward, found.node) for backward, _, found in dead_terms(trace, code) if found.why is Why.GRADIENT
    ]
    for backward in trace.of(Backward):
        roots = [root for root in backward.roots if root.requires_grad is not False]
        terms += [(backward, gradient) for gradient in _input_gradients(roots, _ARITHMETIC)]
    yield from ((gradient, (end.at.span, "the loss is differentiated here")) for end, gradient in terms)
    if trace.of(Backward) and not any(backward.accumulates for backward in trace.of(Backward)):
        for result in sorted(filter(_is_penalty, trace.escaped_nodes), key=lambda node: node.at.time):
            for gradient in _input_gradients([result], _ARITHMETIC | {"sqrt", "relu", "clamp", "abs"}):
                yield gradient, (result.at.span, "this is a penalty on the gradient")


def _input_gradients(results: list[Node], operators: Container[str]) -> Iterator[Node]:
    """Gradients with respect to inputs that these operators alone lead to, as in a residual."""

    def follow(node: Node, *_: object) -> bool:
        return node.cut is None and (node.operator in operators or node.origin is Origin.JOIN)

    nodes = list(ancestry(results, follow))
    for gradient in (node for node in nodes if node.cut is Cut.GRADIENT and node.operator == "grad"):
        output, wrt = gradient.inputs[0], gradient.inputs[-1]
        is_input = (
            wrt.owner and not (wrt.owner.is_parameter or wrt.owner.is_group) and wrt.is_leaf is not False
        )
        # A step along the gradient is made from it and the tensor that it belongs to.
        steps = (
            node for node in nodes if node.operator in ("add", "sub") and node.at.time > gradient.at.time
        )
        if is_input and output not in results and not any(wrt in step.inputs for step in steps):
            yield gradient


def _is_penalty(result: Node) -> bool:
    """Whether a function with no known caller returns an average of squares. A norm is often just logged."""
    if not result.scalar or result.requires_grad is not False or not result.at.mode.assumed:
        return False
    scalings = ("mean", "sum", "mul", "truediv", "div", "view", "reshape", "flatten")
    behind = ancestry([result], lambda node, *_: node.operator in scalings)
    return any(
        node.operator in ("square", "mse_loss")
        or (node.operator == "pow" and 2 in node.constants)
        or (node.operator == "mul" and len(node.inputs) == 2 and node.inputs[0] is node.inputs[1])
        for node in behind
    )


def _fixes(code: Code, cuts: list[Node]) -> Fixes:
    """A second derivative needs the graph of the first as well."""
    gradients = (
        node for node in ancestry(cuts) if node.cut is Cut.GRADIENT and node.at.loop is cuts[0].at.loop
    )
    calls = map(code.at, dict.fromkeys(node.at.span for node in gradients))
    edits = [edits for call in calls for _, edits in mendings(call)]
    yield fix("Pass `create_graph=True`", *edits[:1])
    yield fix("Pass `create_graph=True` to each", *edits)
