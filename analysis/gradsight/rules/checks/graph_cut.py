"""The path from the parameters to the loss is cut, so they get no gradient.

`.detach()`, `.data`, `.item()`, numpy, `torch.tensor(...)`, `sample()` and operators such as `argmax` give
values with no history. If the whole loss is cut, `backward()` raises. If only a part is, the parameters
before the cut silently stay as they are.

## Wrong

```python
import torch
from torch import nn

net = nn.Linear(4, 3)
guess = net(torch.randn(2, 4)).argmax(dim=1)
(guess - 1).float().square().mean().backward()
```

## Right

```python
import torch
from torch import nn

net = nn.Linear(4, 3)
guess = net(torch.randn(2, 4)).softmax(dim=1) @ torch.arange(3.0)
(guess - 1).float().square().mean().backward()
```

## Limits

A partial cut is reported only when an optimizer steps a parameter that no backward in the program reaches.
Detached targets and straight-through estimators leave such a path, and are silent. So is a teacher that
only gives the loss its target, and is a part of a model that trains. With no backward in
sight, a `forward` is judged only if it loses a parameter of its own or visibly computes a loss.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.cuts import Why, lost_in_forward, lost_parameters, untracked_losses
from gradsight.rules.dead_paths import SEVERAL_CUTS
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    NO_GRAD_FN,
    cut_reason,
    named,
)
from gradsight.trace.events import Backward, ForwardResult
from gradsight.trace.graph import Cut, Node
from gradsight.trace.paths import ancestry, cuts_behind
from gradsight.trace.trace import Trace

_LOSS: Final = re.compile(r"^torch\.nn\..*(loss|Loss|cross_entropy|kl_div)")
_WAYS_OUT: Final = {
    Cut.DETACH: "remove the `.detach()`",
    Cut.DATA: "use the tensor itself rather than `.data`",
    Cut.NUMBER: "keep the tensor, and take a number from it only for logging",
    Cut.ARRAY: "do this computation with torch operators",
    Cut.COPY: "use the tensor itself, or `torch.stack` for a list of tensors",
    Cut.DISCRETE: "compute the loss from the scores, with a differentiable operator",
    Cut.SAMPLE: "use `rsample()`",
}


def _constant_losses(trace: Trace) -> Iterator[tuple[Node, bool]]:
    """With no caller in sight: the cuts that leave the result of a loss module without a graph.

    Each comes with whether it is the only one.
    """
    for result in () if trace.of(Backward) else trace.of(ForwardResult):
        if len(result.roots) != 1:
            continue
        is_loss = any(
            name.endswith("Loss") and name.startswith("torch.") for name in result.module.cls.ancestors
        )
        root = result.roots[0]
        cuts = cuts_behind(root, certain=False) if root.requires_grad is False else []
        for cut in (cut for cut in cuts if cut.cut in _WAYS_OUT and cut.at.mode.assumed):
            near = islice(ancestry(cut.inputs), 4)
            of_losses = cut.cut is Cut.COPY and any(_LOSS.search(node.label) for node in near)
            if (is_loss or of_losses) and not list(cut.at.conditions_since(0)):
                yield cut, len({other.at.span for other in cuts}) == 1
                break


@rule(Family.CUT, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward, diagnosis in untracked_losses(trace):
        cut = diagnosis.node.cut
        phrase = "object has no attribute 'backward'" if backward.is_number else NO_GRAD_FN
        if diagnosis.why is Why.CUT and cut is not None:
            message = (
                "this is a Python number, not a tensor"
                if backward.is_number
                else "the graph is cut before this loss, so it does not require grad"
            )
            report = Violation(
                backward.at, message, _WAYS_OUT[cut], diagnosis.causes, raises=phrase, variant=cut.value
            )
            yield diagnosis.attach(report)
        elif diagnosis.why is Why.NEVER_TRACKED:
            message = "nothing that this loss is computed from requires grad"
            advice = "set `requires_grad=True` on the tensor that should get a gradient"
            yield Violation(
                backward.at, message, advice, diagnosis.causes, raises=phrase, variant="never tracked"
            )
    for cut_node, is_alone in _constant_losses(trace):
        yield Violation(
            cut_node.at,
            "this cuts the graph, so the loss that `forward` returns trains nothing",
            _WAYS_OUT[cut_node.cut or Cut.COPY],
            [(cut_node.at.span, cut_reason(cut_node))],
            variant=(cut_node.cut or Cut.COPY).value,
            doubt="" if is_alone else SEVERAL_CUTS,
        )
    for cut_node, parameters in lost_in_forward(trace, code):
        yield Violation(
            cut_node.at,
            f"this cuts the only path to {named(parameters)}, which will not be trained",
            _WAYS_OUT[cut_node.cut or Cut.COPY],
            [(cut_node.at.span, cut_reason(cut_node))],
            variant=(cut_node.cut or Cut.COPY).value,
            claims_absence=True,
        )
    for backward, parameters, diagnosis in lost_parameters(trace):
        if diagnosis.why is Why.CUT and (cut := diagnosis.node.cut) is not None:
            report = Violation(
                diagnosis.node.at,
                f"this cuts the only path to {named(parameters)}, which will not be trained",
                _WAYS_OUT[cut],
                [*diagnosis.causes, (backward.at.span, "this backward stops at the cut")],
                variant=cut.value,
                claims_absence=True,
            )
            yield diagnosis.attach(report)
