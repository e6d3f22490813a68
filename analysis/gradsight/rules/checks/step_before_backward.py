"""An optimizer changes parameters between a forward pass and its backward.

`step()` updates the weights in place, and a graph that was built before it still needs the old ones. It is
common in GANs that compute both losses first.

## Wrong

```python
import torch
from torch import nn

net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
first, second = net(torch.ones(2)).sum(), net(torch.zeros(2)).sum()
first.backward()
optimizer.step()
second.backward()
```

## Right

```python
import torch
from torch import nn

net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
first, second = net(torch.ones(2)).sum(), net(torch.zeros(2)).sum()
first.backward()
second.backward()
optimizer.step()
```

## Limits

A fused optimizer hides the error, and is not reported.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Fix, Severity
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import insert_before, lines_of, move, remove
from gradsight.rules.editing.training import call_at
from gradsight.rules.editing.variables import assigned, backwards, leading_up_to, model_calls, read, texts
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    MODIFIED,
)
from gradsight.trace.events import Backward
from gradsight.trace.trace import Trace


@rule(Family.IN_PLACE, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for backward in trace.of(Backward):
        if (broken := backward.modified) is not None and broken.stamp.label == "step":
            weight = broken.saved.owner if broken.saved else None
            name = f"`{weight.full_name}`" if weight and weight.name else "a parameter"
            yield Violation(
                backward.at,
                f"{name} has been updated since the forward pass that this backward belongs to",
                "run the forward pass again after the step, or take the step after this backward",
                [
                    (broken.stamp.at.span, "the step changes it in place"),
                    (broken.node.at.span, "the forward pass saved it here"),
                ],
                raises=MODIFIED,
                fixes=_fixes(code.at(backward.at.span), call_at(code, broken.stamp.at, "step")),
            )


def _fixes(place: SyntaxNode, call: SyntaxNode | None) -> Fixes:
    step = call.beside(place) if call else None
    if step is not None and step in place.earlier and not any(map(backwards, place.earlier)):
        yield fix("Step after `backward`", move(step, after=place))
        return
    chain = leading_up_to(place)
    for start in reversed(chain):
        if not (step and step.precedes(start)) and any(model_calls(start)):
            yield _forward_again(chain[chain.index(start) :], step, place)


def _forward_again(chain: list[SyntaxNode], step: SyntaxNode | None, place: SyntaxNode) -> Fix | None:
    """Repeats what lies before the step, just ahead of the first statement after it that needs it."""
    is_later = step is not None and step.precedes(place)
    fresh = [one for one in chain if one in place.earlier and (not is_later or (step and step.precedes(one)))]
    made = texts(assigned(chain[0]))
    repeated = [chain[0]]
    for statement in chain[1:]:
        if statement not in fresh and made & texts(read(statement)):
            made |= texts(assigned(statement))
            repeated.append(statement)
    copies = [lines_of(statement) for statement in repeated]
    if chain[0] in fresh or None in copies or texts(assigned(chain[0])) & texts(read(chain[0])):
        return None
    anchor = next((one for one in fresh if made & texts(read(one))), place.statement)
    uses = [use for use in read(place.scope) if use.precedes(anchor) and use.statement not in repeated]
    last = repeated[-1]
    is_only_here = last in place.earlier and not texts(assigned(last)) & texts(uses)
    lines = [line for copy in copies for line in copy or ()]
    title = f"Compute {assigned(chain[0])[0].quoted} again after the step"
    return fix(title, remove(last, keep_comment=False) if is_only_here else [], insert_before(anchor, *lines))
