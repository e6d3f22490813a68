"""`torch.no_grad()` is created and never entered, so gradients stay on.

It acts only in a `with` statement or as a decorator. `with a and b:` enters `b` alone. A generator
expression does its work when it is used, which may be after the block has ended.

## Wrong

```python
import torch

w = torch.ones(3, requires_grad=True)
torch.no_grad()
y = w * 2
assert not y.requires_grad
```

## Right

```python
import torch

w = torch.ones(3, requires_grad=True)
with torch.no_grad():
    y = w * 2
assert not y.requires_grad
```

## Limits

`model.eval()` does not switch gradients off either; `needless-graph` hints at that.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import pairwise

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.editing.expressions import between, end_of, wrap
from gradsight.rules.editing.modes import enter_for_the_rest
from gradsight.rules.editing.nodes import FUNCTIONS, SyntaxNode
from gradsight.rules.editing.variables import backwards, model_calls
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import quoted
from gradsight.source.spans import Edit
from gradsight.trace.events import Discarded
from gradsight.trace.trace import Trace


@rule(Family.MODES, Severity.WARNING, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for event in trace.of(Discarded):
        if event.what == "mode":
            place = code.at(event.at.span)
            both, statement = place.inside(ast.BoolOp), place.statement
            region = statement.parts("body") if statement.is_a(ast.With) else statement.later
            output = next((call for one in region for call in model_calls(one)), None)
            yield Violation(
                event.at,
                f"{quoted(code, event.at.span, 'this mode')} is never entered, so gradients stay on",
                "separate context managers with a comma, not `and`"
                if both
                else "use it in a `with` statement, or as a decorator",
                fixes=_entering(statement, both),
                witness=ValueIs(output.span, Quality.UNTRACKED) if output else None,
            )
        elif event.what == "deferred" and (switch := event.at.mode.span) is not None:
            place = code.at(event.at.span)
            can_list = place.is_a(ast.GeneratorExp) and not (place.parent and place.parent.is_a(ast.Call))
            yield Violation(
                event.at,
                "this generator runs only after `no_grad` has ended, so it builds a graph",
                "make it a list, or `yield` from a function with the `@torch.no_grad()` decorator",
                [(switch, "this holds only while the generator is created")],
                fixes=[fix("Make it a list", wrap(place, "list", ""))] if can_list else (),
                witness=ValueIs(place.part("elt").span, Quality.UNTRACKED) if can_list else None,
            )


def _entering(statement: SyntaxNode, both: SyntaxNode | None) -> Fixes:
    if statement.is_a(ast.With) and both is not None:
        gaps = [between(end_of(a.span), b.span) for a, b in pairwise(both.parts("values"))]
        if all(both.source.text_at(gap).strip() in ("and", "or") for gap in gaps):  # no bracket or comment
            yield fix("Enter both contexts", [Edit(gap, ", ") for gap in gaps])
    elif statement.is_a(ast.Expr):
        is_clear = statement.scope.is_a(FUNCTIONS) and not any(map(backwards, statement.later))
        yield fix("Put the rest of the block under it", enter_for_the_rest(statement), intent=not is_clear)
