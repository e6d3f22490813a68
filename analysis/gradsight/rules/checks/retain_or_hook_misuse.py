"""`retain_grad()` or `register_hook()` is called where it cannot work.

Each `t[i]` or `t.view(...)` is a new tensor, so a hook on one that is not kept never runs. A call after the
backward comes too late, and one on a tensor that does not require grad raises.

## Wrong

```python
import torch

weights = torch.ones(4, requires_grad=True)
ranks = weights * 2
ranks[0].register_hook(lambda grad: grad * 5)
ranks[0].backward()
assert weights.grad[0] == 10
```

## Right

```python
import torch

weights = torch.ones(4, requires_grad=True)
ranks = weights * 2
first = ranks[0]
first.register_hook(lambda grad: grad * 5)
first.backward()
assert weights.grad[0] == 10
```

## Limits

A tensor that is untracked because gradients are switched off is reported as `grad-mode-off`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.cuts import Why, diagnose
from gradsight.rules.editing.expressions import replace
from gradsight.rules.editing.leaves import track
from gradsight.rules.editing.modes import guard_hook
from gradsight.rules.editing.names import fresh_name
from gradsight.rules.editing.nodes import VARIABLES, SyntaxNode
from gradsight.rules.editing.statements import insert_before, move
from gradsight.rules.evidence import (
    may_be_ruled_out,
    reached_nodes,
)
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    WATCH_REFUSALS,
    quoted,
)
from gradsight.trace.events import Backward, HookRegistered
from gradsight.trace.graph import Origin
from gradsight.trace.trace import Trace


@rule(Family.READING, Severity.ERROR, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for hook in trace.of(HookRegistered):
        call, receiver, made = code.at(hook.at.span), code.receiver(hook.at.span), hook.tensor.created
        if hook.node.requires_grad is False:
            diagnosis = diagnose(hook.node)
            if diagnosis.why is not Why.MODE and not may_be_ruled_out(hook.at, diagnosis.node.at.time):
                yield Violation(
                    hook.at,
                    f"{quoted(code, receiver)} does not require grad, so `{hook.method}()` raises",
                    "call it only `if tensor.requires_grad`, or set `requires_grad` first",
                    diagnosis.causes,
                    raises=WATCH_REFUSALS[hook.method],
                    fixes=_tracking_or_guarding(call, is_frozen=diagnosis.why is Why.FROZEN),
                )
        elif made.at.span == receiver and made.origin is Origin.OPERATION and hook.tensor.name is None:
            if made.label.startswith("torch.") and hook.node not in reached_nodes(trace):
                yield Violation(
                    hook.at,
                    f"`{hook.method}()` is called on a temporary tensor, so it has no effect",
                    "give the tensor a name, and use that both here and in the computation",
                    [(receiver, "this makes a new tensor each time that it is evaluated")],
                    fixes=_naming(code.at(receiver)),
                    witness=ValueIs(receiver, Quality.REACHED),
                )
        elif backward := _backward_before(trace, hook):
            yield Violation(
                hook.at,
                f"`{hook.method}()` comes after the backward, so it has no effect",
                "move it before `backward()`",
                [(backward.at.span, "the backward has already run here")],
                claims_absence=True,
                fixes=_moving(code, call, backward),
                witness=ValueIs(receiver, Quality.REACHED),
            )


def _backward_before(trace: Trace, hook: HookRegistered) -> Backward | None:
    """The last backward through the tensor, if it has already run."""
    reaching = [backward for backward in trace.of(Backward) if hook.node in backward.reach]
    if trace.partial or hook.node.is_leaf is not False or hook.node in trace.escaped_nodes or not reaching:
        return None
    return reaching[-1] if reaching[-1].at.time < hook.at.time and reaching[-1].reach[hook.node] else None


def _tracking_or_guarding(call: SyntaxNode, is_frozen: bool) -> Fixes:
    if call.receiver and call.receiver.is_a(VARIABLES) and not is_frozen:
        yield track(call.receiver)
    yield guard_hook(call)


def _naming(tensor: SyntaxNode) -> Fixes:
    name = fresh_name(tensor, "watched")
    uses = [use for one in tensor.later for use in one.walk(type(tensor.node)) if use.same_as(tensor)]
    if uses and not any(isinstance(getattr(use.node, "ctx", None), ast.Store) for use in uses):
        renamed = [replace(use, name) for use in (tensor, *uses)]
        yield fix(f"Give {tensor.quoted} a name", insert_before(tensor, f"{name} = {tensor.text}"), *renamed)


def _moving(code: Code, call: SyntaxNode, backward: Backward) -> Fixes:
    if (place := code.in_scope(backward.at, call.scope)) and (anchor := place.beside(call)):
        yield fix(f"Call `{call.name}` before `backward`", move(call, before=anchor))
