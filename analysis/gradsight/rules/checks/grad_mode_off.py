"""Gradients are needed from code that runs with gradients switched off.

Under `no_grad`, `inference_mode` or `set_grad_enabled(False)` nothing is recorded. A bare
`set_grad_enabled(False)` stays in force after the function returns, and `enable_grad` does not undo
`inference_mode`.

## Wrong

```python
import torch
from torch import nn

net = nn.Linear(4, 1)
with torch.no_grad():
    cost = net(torch.randn(2, 4)).mean()
cost.backward()
```

## Right

```python
import torch
from torch import nn

net = nn.Linear(4, 1)
cost = net(torch.randn(2, 4)).mean()
cost.backward()
```

## Limits

A `with torch.no_grad():` inside `forward` around part of a model is a common way to freeze it, so that is a
hint.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.cuts import Why, diagnose, lost_parameters, untracked_losses
from gradsight.rules.evidence import (
    may_be_ruled_out,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    NO_GRAD_FN,
    WATCH_REFUSALS,
    mode_name,
    named,
    quoted,
)
from gradsight.trace.events import Backward, HookRegistered
from gradsight.trace.graph import Node, Origin
from gradsight.trace.trace import Trace


def _way_out(node: Node) -> str:
    mode = node.at.mode
    if mode.label == "inference_mode":
        return "use `no_grad` in place of `inference_mode`, and `enable_grad` around this part"
    return "compute this outside that mode, or inside `with torch.enable_grad():`"


def _opaque_losses(trace: Trace) -> Iterator[Violation]:
    """A loss that an unknown model and criterion computed with gradients off."""
    for backward in trace.of(Backward):
        root = backward.roots[0]
        mode = root.at.mode
        if (
            root.origin is Origin.UNKNOWN
            and root.requires_grad is None
            and mode.records is False
            and mode.span
        ):
            nested = any(
                source.origin is Origin.UNKNOWN and source.inputs and source.at.time > mode.since
                for source in root.inputs
            )
            if (
                nested
                and not may_be_ruled_out(backward.at, mode.since)
                and not list(backward.at.conditions_since(mode.since))
            ):
                yield Violation(
                    backward.at,
                    f"this loss is computed under {mode_name(mode)}, so it has no graph",
                    _way_out(root),
                    [(mode.span, f"gradients are switched off by {mode_name(mode)}")],
                    variant="backward",
                )


@rule(Family.MODES, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward, found in untracked_losses(trace):
        if found.why is Why.MODE:
            node, causes = found.node, found.causes
            message = f"this loss is computed under {mode_name(node.at.mode)}, so it does not require grad"
            yield found.attach(
                Violation(backward.at, message, _way_out(node), causes, raises=NO_GRAD_FN, variant="backward")
            )
    yield from _opaque_losses(trace)
    for watch in trace.of(HookRegistered):
        if watch.node.requires_grad is False and (found := diagnose(watch.node)).why is Why.MODE:
            if not may_be_ruled_out(watch.at, found.node.at.mode.since):
                yield Violation(
                    watch.at,
                    f"{quoted(code, code.receiver(watch.at.span))} is computed under "
                    f"{mode_name(found.node.at.mode)}, "
                    f"so `{watch.method}()` raises",
                    "call it only `if tensor.requires_grad`, or run this with gradients on",
                    found.causes,
                    raises=WATCH_REFUSALS[watch.method],
                    variant="watch",
                )
    for backward, parameters, found in lost_parameters(trace):
        node, causes = found.node, found.causes
        if found.why is Why.MODE and (switch := node.at.mode.span) is not None:
            in_forward = any(
                f.method == "forward" and f.started < node.at.mode.since for f in node.at.frame.chain()
            )
            is_decorator = any(switch in frame.decorators for frame in node.at.frame.chain())
            report = Violation(
                node.at,
                f"{named(parameters)} only run{'s' * (len(parameters) == 1)} under "
                f"{mode_name(node.at.mode)}, and will not be trained",
                "compute this with gradients on, or freeze these parameters if they are meant to stay fixed",
                [*causes, (backward.at.span, "this backward does not reach them")],
                variant="part",
                is_hint=in_forward and not is_decorator,
                claims_absence=True,
            )
            yield found.attach(report)
