"""A tensor that requires grad goes where torch refuses one.

`.numpy()`, numpy functions and plots need a tensor with no history. So does `copy.deepcopy`, which fails on
a module that keeps an activation as an attribute, and so does `out=`.

## Wrong

```python
import torch
from torch import nn

curve = nn.Linear(1, 1)(torch.zeros(5, 1))
print(curve.numpy())
```

## Right

```python
import torch
from torch import nn

curve = nn.Linear(1, 1)(torch.zeros(5, 1))
print(curve.detach().numpy())
```

## Limits

In a function with no caller in sight, a caller may have switched gradients off, so it is reported only if
the function also runs backward.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import append, replace
from gradsight.rules.editing.names import spell
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.totals import detaching_what_is_kept
from gradsight.rules.evidence import (
    depends_on_caller,
    may_be_ruled_out,
)
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    maker,
)
from gradsight.source.spans import Span
from gradsight.trace.events import Accumulation, RequiresDetach, Store
from gradsight.trace.graph import Node, Origin
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace

_FORMS: Final = {
    "numpy": (
        "a tensor that requires grad cannot become a numpy array",
        "call `.detach()` first",
        "Can't call numpy() on Tensor that requires grad",
    ),
    "deepcopy": (
        "`deepcopy` meets a tensor that is not a leaf",
        "detach the tensor where it is stored",
        "Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol",
    ),
    "out": (
        "`out=` cannot be used with a tensor that requires grad",
        "assign the result instead, or detach the operands",
        "functions with out=... arguments don't support automatic differentiation",
    ),
}


@rule(Family.READING, Severity.ERROR, once_per_cause=False)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for export in trace.of(RequiresDetach):
        made = maker(export.node)
        # A `forward` may be meant for inference alone, but not where it reads a weight that is to be trained.
        is_weight = getattr(export.node.owner, "is_parameter", False) is True
        if any(depends_on_caller(trace, at, even_in_forward=not is_weight) for at in (export.at, made.at)):
            continue
        if may_be_ruled_out(export.at, made.at.time):
            continue
        message, advice, phrase = _FORMS[export.how]
        if made.operator == "weight_norm" and export.how == "deepcopy":
            advice = "use `torch.nn.utils.parametrizations.weight_norm`, which can be copied"
        kept = _kept_at(trace, export.node)
        causes = [*kept, (made.at.span, "this requires grad" if made.is_leaf else "this is part of a graph")]
        fixes = _fixes(code, export, [span for span, _ in kept])
        yield Violation(export.at, message, advice, causes, raises=phrase, fixes=fixes)


def _kept_at(trace: Trace, node: Node) -> list[Cause]:
    """Where the value, or what it merely rescales, was put aside with its graph."""
    same = set(ancestry([node], lambda user, *_: user.origin is Origin.JOIN or len(user.inputs) == 1))
    stores = [store.at.span for store in trace.of(Store) if store.node is node]
    causes = [(span, "a tensor with its graph is stored here") for span in stores]
    for kept in trace.of(Accumulation):
        if kept.total in same:
            causes.append((kept.at.span, "this running total keeps the graph"))
        elif kept.total is None and kept.item in same:
            causes.append((kept.at.span, "this list keeps the graph"))
    return list(dict.fromkeys(causes))


def _feeds_a_loss(array: SyntaxNode) -> bool:
    """If it does, a detach ends the error and may leave a part of the loss that trains nothing."""
    statement, scope = array.statement, array.scope
    if statement.calls("step"):
        return False  # an action for an environment
    returns_tensors = array.function_name == "forward" or scope.calls("from_numpy")
    ends = [*variables.backwards(scope), *(scope.walk(ast.Return) if returns_tensors else ())]
    return any(statement in (end.statement, *variables.leading_up_to(end)) for end in ends)


def _parametrised(call: SyntaxNode) -> Fixes:
    if call.is_call("weight_norm"):
        name, imports = spell(call, "torch.nn.utils.parametrizations.weight_norm")
        # Code that reads `weight_g` or calls `remove_weight_norm` would have to change too.
        yield fix(
            "Use `parametrizations.weight_norm`", imports, replace(call.part("func"), name), intent=True
        )


def _fixes(code: Code, export: RequiresDetach, kept: list[Span]) -> Fixes:
    call = code.at(export.at.span)
    if call.is_call("numpy") and (tensor := call.receiver):
        tensor = (tensor.receiver if tensor.is_call("cpu") else None) or tensor
        yield fix("Detach it first", append(tensor, ".detach()"), intent=_feeds_a_loss(call))
    elif export.how == "deepcopy" and maker(export.node).operator == "weight_norm":
        yield from _parametrised(code.at(maker(export.node).at.span))
    elif export.how != "out":
        for span in kept:
            yield from detaching_what_is_kept(code.at(span).statement)
        is_direct = export.how == "numpy" or not kept  # rather than a module that holds the tensor
        for argument in call.parts("args") if is_direct else ():
            if not (argument.is_a((ast.Constant, ast.Starred)) or variables.is_list(argument)):
                yield fix(
                    f"Detach {argument.quoted}", append(argument, ".detach()"), intent=_feeds_a_loss(call)
                )
