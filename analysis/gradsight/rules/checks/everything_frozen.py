"""All the parameters that a loss depends on are frozen, so there is nothing to train.

Freezing a whole model also freezes the part that was meant to be trained.

## Wrong

```python
import torch
from torch import nn

model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
model.requires_grad_(False)
model(torch.ones(4)).sum().backward()
```

## Right

```python
import torch
from torch import nn

model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
model[0].requires_grad_(False)
model(torch.ones(4)).sum().backward()
```

## Limits

Silent when it is not known which parameters a name test picks.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.cuts import Why, untracked_losses
from gradsight.rules.editing.freezes import copying_the_model, sparing_a_part
from gradsight.rules.editing.huggingface import adapter_advice, trainable_adapter
from gradsight.rules.editing.optimizers import switching_model
from gradsight.rules.editing.thaws import ending_a_pause
from gradsight.rules.evidence import (
    may_be_ruled_out,
)
from gradsight.rules.reporting import Family, Fixes, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    NO_GRAD_FN,
)
from gradsight.trace.events import FlagWrite, OptimizerGiven, Step
from gradsight.trace.graph import Origin
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace


@rule(Family.NEVER_TRAINED, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    advice = "leave the part that should be trained unfrozen"
    for backward, diagnosis in untracked_losses(trace):
        if diagnosis.why is Why.FROZEN:
            message = "every tensor that this loss depends on is frozen"
            freeze = code.at(diagnosis.node.at.span)
            yield Violation(
                backward.at,
                message,
                adapter_advice(trace, freeze) or advice,
                diagnosis.causes,
                raises=NO_GRAD_FN,
                variant="backward",
                fixes=chain(ending_a_pause(trace, code, backward), _fixes(trace, code, diagnosis.node.at)),
            )
    frozen = {step.optimizer: step for step in trace.of(Step) if step.complete and step.grads}
    for step in trace.of(Step):
        if any(
            node.requires_grad is not False or node.origin is not Origin.FLAG for _, node, _ in step.grads
        ):
            frozen.pop(step.optimizer, None)
    for step in frozen.values():
        if len({other.optimizer for other in trace.of(Step)}) == 1:
            last = max((node.at for _, node, _ in step.grads), key=lambda at: at.time)
            freeze = code.at(last.span)
            causes = [(freeze.span, "`requires_grad` is switched off here")]
            message = "every parameter of this optimizer is frozen, so the step changes nothing"
            yield Violation(
                step.at,
                message,
                adapter_advice(trace, freeze) or advice,
                causes,
                variant="step",
                claims_absence=True,
                fixes=chain(switching_model(trace, code, step), _fixes(trace, code, last)),
                witness=FreeOf(Fault.IDLE),
            )
    for event in trace.of(OptimizerGiven):
        freezes = [
            w
            for w in trace.of(FlagWrite)
            if w.at.time < event.at.time and w.value is False and w.tensor.is_parameter
        ]
        if event.empty and freezes and not may_be_ruled_out(event.at, freezes[-1].at.time):
            causes = [(freezes[-1].at.span, "`requires_grad` is switched off here")]
            message = "no parameter is left for the optimizer"
            yield Violation(
                event.at,
                message,
                adapter_advice(trace, code.at(causes[0][0])) or advice,
                causes,
                fixes=_fixes(trace, code, freezes[-1].at),
                raises="optimizer got an empty parameter list",
                variant="optimizer",
            )


def _fixes(trace: Trace, code: Code, freeze: ProgramPoint) -> Fixes:
    yield from trainable_adapter(trace, code, code.at(freeze.span))
    if not freeze.by_framework:
        copies = list(copying_the_model(code, freeze))
        yield from copies or sparing_a_part(trace, code, freeze)
