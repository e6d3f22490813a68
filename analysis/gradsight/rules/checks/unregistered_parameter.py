"""A module stores a plain tensor where a parameter was meant, so it is never trained or saved.

A module registers only `nn.Parameter` objects. Converting, moving or scaling one gives a plain tensor,
which is missing from `parameters()` and `state_dict()`. So is a tensor that merely has
`requires_grad=True`.

## Wrong

```python
import torch
from torch import nn


class Offset(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(2)).to(torch.float64)

    def forward(self, x):
        return x + self.shift


assert len(list(Offset().parameters())) == 1
```

## Right

```python
import torch
from torch import nn


class Offset(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(2).to(torch.float64))

    def forward(self, x):
        return x + self.shift


assert len(list(Offset().parameters())) == 1
```

## Limits

`.to()` returns the same object when nothing changes, so this is silent unless a copy is certain, or
possible on CUDA. A tensor that an optimizer is given by hand is not reported. After the fix the weight
starts to train, and older checkpoints lack its key.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import NoError, Quality, ValueIs
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import replace, wrap_in_call
from gradsight.rules.editing.leaves import is_flagged, parameter_outside, without_flag
from gradsight.rules.editing.names import spell
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.evidence import (
    is_fully_observed,
    may_be_ruled_out,
    reached_tensors,
    read_tensors,
)
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    allocation_site,
    made_by,
    maker,
    quoted,
)
from gradsight.trace.events import Step, Store
from gradsight.trace.graph import Node, Origin, Tensor
from gradsight.trace.labels import MODULE
from gradsight.trace.paths import ancestry, cuda_copy
from gradsight.trace.trace import Trace

_OPERATORS: Final = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Attribute, ast.Call, ast.keyword)
_COLLECTORS: Final = ("grad", "append", "add", "insert", "setattr")


@rule(Family.NEVER_TRAINED, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for store in trace.of(Store):
        tensor, node = store.value, store.node
        if not isinstance(tensor, Tensor) or node is None or not store.owner.is_a(MODULE):
            continue
        moved = cuda_copy(node) if tensor.is_parameter is not False or node.is_leaf is not True else None
        made = node if node.is_leaf is False and node.origin is not Origin.JOIN else moved
        if store.over_parameter and (tensor.is_parameter is False or moved):
            yield from _overwritten(code, store, moved or maker(node), tensor.is_parameter is not False)
        elif made is not None and (original := _lost_original(trace, store, made)) is not None:
            on_cuda = made is not node
            yield _unregistered(
                code,
                store,
                f"holds a copy of the parameter{' on CUDA' * on_cuda} and will not be trained",
                f"{'convert' if made.conversion else 'compute'} first, then wrap in `nn.Parameter`",
                [(made.at.span, made_by(made)), (original.created.at.span, "the parameter is created here")],
            )._replace(on_cuda=on_cuda)
        elif leaf := _plain_leaf(store, tensor, made):
            if not tensor.optimizers and _is_meant_as_parameter(trace, code, store, leaf):
                plain = allocation_site(leaf), "this is a plain tensor, which `parameters()` leaves out"
                yield _unregistered(
                    code,
                    store,
                    "requires grad but is not an `nn.Parameter`, so it will not be trained",
                    "wrap it in `nn.Parameter`",
                    [*([(made.at.span, made_by(made))] if made else []), plain],
                )._replace(claims_absence=True)


def _overwritten(code: Code, store: Store, made: Node, on_cuda: bool) -> Iterator[Violation]:
    place = code.at(store.at.span)
    if place.is_a(ast.Call) and may_be_ruled_out(store.at, store.owner.at.time):
        return  # a `setattr` behind a test of what the name stands for
    yield Violation(
        store.at,
        f"{quoted(code, store.at.span, 'this attribute')} is a parameter, and cannot be given a plain "
        f"tensor{' on CUDA' * on_cuda}",
        "change it in place under `no_grad`, or wrap the value in `nn.Parameter`",
        [(made.at.span, "this gives a plain tensor")],
        raises="" if on_cuda else "as parameter",
        on_cuda=on_cuda,
        # A new parameter would escape an optimizer that exists by then, and would cut a computed value off.
        fixes=_fixes(place, intent=store.at.frame.method != "__init__"),
        witness=NoError(place.span),
    )


def _unregistered(code: Code, store: Store, fault: str, advice: str, causes: list[Cause]) -> Violation:
    place = code.at(store.at.span)
    return Violation(
        store.at,
        f"{quoted(code, store.at.span, 'this attribute')} {fault}",
        advice,
        causes,
        fixes=_fixes(place, intent=False),
        witness=ValueIs(place.span, Quality.REGISTERED) if place.is_a(ast.Attribute) else None,
    )


def _lost_original(trace: Trace, store: Store, made: Node) -> Tensor | None:
    """The parameter that this call has made only for the stored value to be computed from it."""
    frame = store.at.frame
    for node in ancestry([made], lambda _, source, live: live is not False and source.at.frame is frame):
        tensor = node.owner
        if tensor and tensor.is_parameter and not tensor.options and tensor.created.at.frame is frame:
            # It is the attribute itself only where nothing is copied.
            in_place = tensor.holder is store.owner and tensor.name == store.name
            is_used = tensor.holder or tensor.optimizers or tensor.escaped or tensor in read_tensors(trace)
            if in_place or not is_used:
                return tensor
    return None


def _plain_leaf(store: Store, tensor: Tensor, made: Node | None) -> Tensor | None:
    """The stored tensor if it requires grad, now or later in the call, or its only source leaf."""
    frame, last = store.at.frame, tensor.node
    if made is None:
        flagged = last if last.origin is Origin.FLAG and last.at.frame is frame else store.node
        leaves = [tensor] if flagged and flagged.requires_grad and flagged.is_leaf else []
    else:
        history = ancestry([made], lambda user, source, live: live is not False and user.at.frame is frame)
        sources = [
            node for node in history if node.requires_grad and (node.is_leaf or node.at.frame is not frame)
        ]
        leaves = [node.owner for node in sources if node.is_leaf and node.owner] if len(sources) == 1 else []
    return next((leaf for leaf in leaves if leaf.is_parameter is False), None)


def _is_operand(use: SyntaxNode) -> bool:
    """Whether the expression is computed with, rather than handed on or asked for its gradient."""
    user = use.parent or use
    if user.is_a((ast.List, ast.Tuple)):
        return user.parent is not None and user.parent.is_call("cat", "stack")
    if user.is_a(ast.Assign):
        return use.function_name == "forward"
    return user.is_a((*_OPERATORS, ast.AugAssign)) and user.name not in _COLLECTORS


def _is_meant_as_parameter(trace: Trace, code: Code, store: Store, leaf: Tensor) -> bool:
    """Whether the constructor made the leaf, and nothing updates it or could."""
    in_constructor = any(f.method == "__init__" and f.receiver is store.owner for f in store.at.frame.chain())
    is_own = in_constructor and leaf.created.at.time >= store.owner.at.time
    if not is_own or leaf.optimizers or leaf in read_tensors(trace):
        return False
    if leaf in reached_tensors(trace):
        return bool(trace.of(Step)) and is_fully_observed(leaf)
    places = (store.at.span, store.owner.cls.span or store.at.span)  # a base class may be in another file
    uses = [
        u for span in places for u in code.attributes(span, store.name) if isinstance(u.node.ctx, ast.Load)
    ]
    return bool(uses) and all(use.inside(ast.ClassDef) and _is_operand(use) for use in uses)


def _fixes(place: SyntaxNode, intent: bool) -> Fixes:
    for target, value in variables.bindings(place.statement):
        if target != place:
            continue
        name, imports = spell(value, "torch.nn.Parameter")
        if value.calls("Parameter"):
            yield fix("Convert first, then wrap in `Parameter`", parameter_outside(value), intent=intent)
        elif value.is_call("Variable") and is_flagged(value):
            yield fix("Wrap it in `Parameter`", imports, replace(value.part("func"), name), intent=intent)
        else:
            opening, closing = wrap_in_call(value, name)
            edits = [opening, *(without_flag(value) or ()), closing]
            yield fix("Wrap it in `Parameter`", imports, edits, intent=intent)
