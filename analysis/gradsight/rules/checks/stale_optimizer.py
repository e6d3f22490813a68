"""The optimizer holds parameters that the model no longer uses.

An optimizer keeps the tensors that it was given. A layer or parameter that replaces one of them later gets
gradients and is never updated. FSDP replaces them all.

## Wrong

```python
import torch
from torch import nn

model = nn.Sequential(nn.Linear(4, 4))
model.head = nn.Linear(4, 10)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model.head = nn.Linear(4, 2)
before = model.head.bias.clone()
model(torch.ones(4)).sum().backward()
optimizer.step()
assert not model.head.bias.equal(before)
```

## Right

```python
import torch
from torch import nn

model = nn.Sequential(nn.Linear(4, 4))
model.head = nn.Linear(4, 10)
model.head = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
before = model.head.bias.clone()
model(torch.ones(4)).sum().backward()
optimizer.step()
assert not model.head.bias.equal(before)
```

## Limits

Silent when the new parameters reach any optimizer, or when the optimizer is handed to code that is not
followed.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import chain
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import Fault, FreeOf
from gradsight.rules.editing import variables
from gradsight.rules.editing.calls import side_by_side
from gradsight.rules.editing.expressions import between, end_of, replace
from gradsight.rules.editing.modes import under
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.optimizers import building_afterwards, switching_model
from gradsight.rules.editing.statements import insert_after, lines_of, move, remove
from gradsight.rules.optimizer_coverage import (
    Idle,
    idle_optimizers,
    outermost_birth,
    replacements,
    trained_by_nobody,
)
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    named,
    quoted,
)
from gradsight.source.spans import Edit
from gradsight.trace.events import OptimizerGiven, Step
from gradsight.trace.graph import Object, Tensor
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace

_GIVEN: Final = "the optimizer is given the old parameters here"


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    given: dict[Object | None, ProgramPoint] = {e.optimizer: e.at for e in reversed(trace.of(OptimizerGiven))}
    for store, step, orphans in replacements(trace):
        if built := given.get(step.optimizer):
            old = f"what {quoted(code, store.at.span, 'this attribute')} was before"
            if code.at(store.at.span).is_a(ast.Call):
                old = "the parameters that this replaces"
            yield Violation(
                store.at,
                f"the optimizer still holds {old}, so {named(orphans)} will not be trained",
                "build the optimizer after this, or copy the new values into the old tensor under `no_grad`",
                [
                    (store.at.span, "the replacement is not known to the optimizer"),
                    (built.span, _GIVEN),
                    (step.at.span, "this updates the old tensors"),
                ],
                claims_absence=True,
                fixes=_keeping_up(code, built, store.at),
                witness=FreeOf(Fault.IDLE),
            )
    for step, why in idle_optimizers(trace):
        if why is Idle.OTHER_MODEL and (built := given.get(step.optimizer)):
            orphan = trained_by_nobody(trace)[0]
            model = outermost_birth(orphan)
            yield Violation(
                step.at,
                "this optimizer holds none of the parameters that the loss reaches, such as "
                f"`{orphan.full_name}`",
                "build the optimizer from the model that is trained, after that model exists",
                [
                    (model, "the parameters that get gradients are created here"),
                    (built.span, _GIVEN),
                    *_through(trace, step),
                ],
                claims_absence=True,
                fixes=chain(
                    switching_model(trace, code, step),
                    _after_the_model(code, built, orphan),
                    _switching(
                        code.at(built.span), code.at(model), len({at.span for at in given.values()}) > 1
                    ),
                ),
                witness=FreeOf(Fault.IDLE),
            )


def _through(trace: Trace, step: Step) -> list[Cause]:
    """Where a helper builds several optimizers, its caller has chosen the parameters."""
    own = next(event.at for event in trace.of(OptimizerGiven) if event.optimizer is step.optimizer)
    calls = {event.at.frame.call for event in trace.of(OptimizerGiven) if event.at.span == own.span}
    return [(own.frame.call, "they are passed here")] if own.frame.call and len(calls) > 1 else []


def _keeping_up(code: Code, built: ProgramPoint, at: ProgramPoint) -> Fixes:
    optimizer, store = code.at(built.span), code.at(at.span).statement
    beside = store.beside(optimizer)
    yield from building_afterwards(code, built, at)
    for target, value in variables.bindings(store):
        data = next(iter(value.parts("args")), None) if value.is_call("Parameter") else None
        data = value.receiver if value.is_call("requires_grad_") else data
        if data and value.parent == store and at.frame.method not in ("forward", "__init__"):
            opening = Edit(between(end_of(target.span), data.span), ".copy_(")
            closing = Edit(between(end_of(data.span), end_of(value.span)), ")")
            mode = [] if at.mode.records is False else under([store], "no_grad")
            yield fix(f"Copy the new values into {target.quoted}", mode, [opening, closing])
        elif (
            not beside
            and variables.reads(optimizer, target)
            and variables.uses_only_self(optimizer.statement)
        ):
            if again := lines_of(optimizer.statement):
                yield fix("Build the optimizer again", insert_after(store, *again))


def _after_the_model(code: Code, built: ProgramPoint, orphan: Tensor) -> Fixes:
    """The variable that the optimizer was built from gets a new model afterwards."""
    for model in [*orphan.holders()][-1:]:
        pair = side_by_side(code, built, model.at)
        if pair and any(variables.reads(pair[0], target) for target in variables.assigned(pair[1])):
            yield from building_afterwards(code, built, model.at)


def _switching(optimizer: SyntaxNode, model: SyntaxNode, intent: bool) -> Fixes:
    """Gives the optimizer the model that is trained."""
    given, target = next(iter(optimizer.parts("args")), optimizer), variables.target_of(model.statement)
    if not (target and given.is_call("parameters") and given.receiver and model.scope == optimizer.scope):
        return
    title = f"Give the optimizer {target.quoted}"
    if given.receiver.same_as(target):
        if optimizer.precedes(model):
            yield fix("Build the optimizer afterwards", move(optimizer, after=model))
    elif model.precedes(optimizer):
        yield fix(title, replace(given.receiver, target.text), intent=intent)
    elif lines := lines_of(optimizer.statement):
        lines = [line.replace(given.text, f"{target.text}.parameters()") for line in lines]
        yield fix(title, remove(optimizer, keep_comment=False), insert_after(model, *lines), intent=intent)
