"""A reentrant `checkpoint` has no input that requires grad, so the parameters inside it get no gradient.

The reentrant form, which is the default, decides by its inputs alone. That fails for a model's first block,
and after frozen embeddings, as in a model of transformers that trains only an adapter.

## Wrong

```python
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

block = nn.Linear(4, 4)
checkpoint(block, torch.ones(4), use_reentrant=True).sum().backward()
```

## Right

```python
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

block = nn.Linear(4, 4)
checkpoint(block, torch.ones(4), use_reentrant=False).sum().backward()
```

## Limits

Silent when it is not known whether an input requires grad.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf, Quality, ValueIs
from gradsight.rules.cuts import Why, untracked_losses
from gradsight.rules.editing.configs import set_flag
from gradsight.rules.editing.huggingface import non_reentrant
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import NO_GRAD_FN, cut_reason
from gradsight.trace.events import Checkpointed
from gradsight.trace.graph import Node
from gradsight.trace.trace import Trace

_ADVICE: Final = "pass `use_reentrant=False`"


@rule(Family.CUT, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward, found in untracked_losses(trace):
        if found.why is Why.CHECKPOINT:
            message = "`checkpoint` has dropped the graph, so this loss does not require grad"
            fixes = _fixes(trace, code, found.node)
            yield Violation(backward.at, message, _ADVICE, found.causes[:1], raises=NO_GRAD_FN, fixes=fixes)
    for event in trace.of(Checkpointed):
        if event.at.by_framework:
            yield Violation(
                event.at,
                "no input of the checkpointed layers requires grad, so the parameters inside get no gradient",
                f"{_ADVICE}, or call the model's `enable_input_require_grads()`",
                [(event.at.span, "this switches reentrant checkpointing on")],
                fixes=_fixes(trace, code, event.node),
                witness=FreeOf(Fault.IDLE),
            )
            continue
        yield Violation(
            event.at,
            "no input of this `checkpoint` requires grad, so the parameters inside it get no gradient",
            _ADVICE,
            [(event.at.span, cut_reason(event.node))],
            fixes=_fixes(trace, code, event.node),
            witness=ValueIs(event.at.span, Quality.TRACKED),
        )


def _fixes(trace: Trace, code: Code, checkpoint: Node) -> Fixes:
    call = code.at(checkpoint.at.span)
    if call.is_call("checkpoint", "checkpoint_sequential"):
        yield fix("Pass `use_reentrant=False`", set_flag(trace, code, call, "use_reentrant", False))
    elif checkpoint.at.by_framework:
        yield from non_reentrant(trace, code, call)
