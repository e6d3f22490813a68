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

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.cuts import Why, diagnose
from gradsight.rules.evidence import (
    may_be_ruled_out,
    reached_nodes,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    WATCH_REFUSALS,
    quoted,
)
from gradsight.trace.events import Backward, HookRegistered
from gradsight.trace.graph import Origin
from gradsight.trace.trace import Trace


def _untracked(code: Code, watch: HookRegistered) -> Iterator[Violation]:
    diagnosis = diagnose(watch.node)
    if diagnosis.why is not Why.MODE and not may_be_ruled_out(watch.at, diagnosis.node.at.time):
        yield Violation(
            watch.at,
            f"{quoted(code, code.receiver(watch.at.span))} does not require grad, "
            f"so `{watch.method}()` raises",
            "call it only `if tensor.requires_grad`, or set `requires_grad` first",
            diagnosis.causes,
            raises=WATCH_REFUSALS[watch.method],
            variant="untracked",
        )


def _too_late(trace: Trace, watch: HookRegistered) -> Backward | None:
    reaching = [backward for backward in trace.of(Backward) if watch.node in backward.reach]
    if trace.partial or watch.node.is_leaf is not False or watch.node in trace.escaped_nodes or not reaching:
        return None
    return reaching[-1] if reaching[-1].at.time < watch.at.time and reaching[-1].reach[watch.node] else None


@rule(Family.READING, Severity.ERROR, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for watch in trace.of(HookRegistered):
        target, tensor = code.receiver(watch.at.span), watch.tensor
        if watch.node.requires_grad is False:
            yield from _untracked(code, watch)
        elif (
            tensor.created.at.span == target
            and tensor.created.origin is Origin.OPERATION
            and tensor.name is None
        ):
            if tensor.created.label.startswith("torch.") and watch.node not in reached_nodes(trace):
                yield Violation(
                    watch.at,
                    f"`{watch.method}()` is called on a temporary tensor, so it has no effect",
                    "give the tensor a name, and use that both here and in the computation",
                    [(target, "this makes a new tensor each time that it is evaluated")],
                    variant="temporary",
                )
        elif backward := _too_late(trace, watch):
            yield Violation(
                watch.at,
                f"`{watch.method}()` comes after the backward, so it has no effect",
                "move it before `backward()`",
                [(backward.at.span, "the backward has already run here")],
                variant="late",
                claims_absence=True,
            )
