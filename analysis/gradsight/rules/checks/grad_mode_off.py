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
hint for the parameters inside it. With no known caller, only `@torch.no_grad()` on a method counts, and only
for new layers that the class does not load, freeze or use in another method. A model that is only ever loaded
for inference looks the same.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf, NoError
from gradsight.rules.absence import never_reached
from gradsight.rules.cuts import Diagnosis, Why, diagnose, diagnose_paths, lost_parameters, untracked_losses
from gradsight.rules.dead_paths import DeadPaths
from gradsight.rules.editing.cuts import rejoining
from gradsight.rules.editing.modes import guard_hook
from gradsight.rules.evidence import may_be_ruled_out
from gradsight.rules.reporting import Family, Fixes, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.uncalled_modules import lost_in_forward
from gradsight.rules.wording import NO_GRAD_FN, WATCH_REFUSALS, leaving_inference, mode_name, named, quoted
from gradsight.trace.events import Backward, HookRegistered
from gradsight.trace.graph import Cut, Origin
from gradsight.trace.points import Mode
from gradsight.trace.trace import Trace


@rule(Family.MODES, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward, found in (*untracked_losses(trace), *_opaque_losses(trace)):
        if found.why is Why.MODE:
            mode = found.node.at.mode
            if _is_left_off(code, backward, mode):
                own = [cut for cut in found.paths.suspects if cut.cut in (Cut.MODE, None)]
                found = found._replace(paths=found.paths._replace(suspects=own, doubt=""))
            yield Violation(
                backward.at,
                f"this loss is computed under {mode_name(mode)}, so it does not require grad",
                f"{leaving_inference(mode)}, and put `enable_grad` around this part"
                if mode.inference
                else "call the model itself on the tokens: `generate` records no graph"
                if mode.label == "generate"
                else "compute this outside that mode, or inside `with torch.enable_grad():`",
                found.causes,
                raises=NO_GRAD_FN if found.node.requires_grad is False else "",
                doubt=found.doubt,
                fixes=rejoining(trace, code, found, backward.at),
                witness=NoError(backward.at.span),
            )
    for hook in trace.of(HookRegistered):
        if hook.node.requires_grad is False and (found := diagnose(hook.node)).why is Why.MODE:
            mode, tensor = found.node.at.mode, quoted(code, code.receiver(hook.at.span))
            if not may_be_ruled_out(hook.at, mode.since):
                yield Violation(
                    hook.at,
                    f"{tensor} is computed under {mode_name(mode)}, so `{hook.method}()` raises",
                    "call it only `if tensor.requires_grad`, or run this with gradients on",
                    found.causes,
                    raises=WATCH_REFUSALS[hook.method],
                    fixes=_hook_fixes(trace, code, hook, found),
                )
    for end, parameters, found in (*lost_parameters(trace), *lost_in_forward(trace, code)):
        at, verb = found.node.at, "runs" if len(parameters) == 1 else "run"
        if found.why is Why.MODE and at.mode.span is not None:
            in_forward = any(f.method == "forward" and f.started < at.mode.since for f in at.frame.chain())
            # Parameters that act before the block are not what it was put around.
            in_forward &= any(source.requires_grad and source.is_leaf for source in found.node.inputs)
            yield Violation(
                at,
                f"{named(parameters)} only {verb} under {mode_name(at.mode)}, and will not be trained",
                "compute this with gradients on, or freeze these parameters if they are meant to stay fixed",
                [*found.causes, (end.at.span, "no gradient reaches them from here")],
                is_hint=in_forward and not any(at.mode.span in f.decorators for f in at.frame.chain()),
                claims_absence=True,
                absence=never_reached(parameters),
                doubt=found.doubt,
                fixes=rejoining(trace, code, found, end.at),
                witness=FreeOf(Fault.IDLE),
            )


def _is_left_off(code: Code, backward: Backward, mode: Mode) -> bool:
    """Another function has switched gradients off for good, so it is not there for any one value."""
    if mode.span is None or backward.at.mode.span != mode.span:
        return False
    switch = code.at(mode.span)
    is_outside = code.in_scope(backward.at, switch.scope) is None
    return is_outside and switch.is_call("set_grad_enabled") and switch.statement.is_a(ast.Expr)


def _opaque_losses(trace: Trace) -> Iterator[tuple[Backward, Diagnosis]]:
    """Losses that two nested unknown calls computed with gradients off. They might only pass a graph on."""
    for backward in trace.of(Backward):
        root, mode = backward.roots[0], backward.roots[0].at.mode
        if (
            root.origin is Origin.UNKNOWN
            and root.requires_grad is None
            and mode.records is False
            and mode.span
        ):
            nested = any(
                s.origin is Origin.UNKNOWN and s.inputs and s.at.time > mode.since for s in root.inputs
            )
            if nested and not any(backward.at.conditions_since(mode.since)):
                yield backward, diagnose_paths(DeadPaths([], {}), root)


def _hook_fixes(trace: Trace, code: Code, hook: HookRegistered, found: Diagnosis) -> Fixes:
    yield guard_hook(code.at(hook.at.span))
    yield from rejoining(trace, code, found, hook.at)
