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
from itertools import islice

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    is_fully_observed,
    is_used_only_in,
    may_be_ruled_out,
    reached_tensors,
    read_tensors,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    allocation_site,
    made_by,
    maker,
    quoted,
)
from gradsight.trace.events import Step, Store
from gradsight.trace.graph import Node, Origin, Tensor
from gradsight.trace.paths import ancestry, cuda_copy
from gradsight.trace.trace import Trace


def _lost_original(store: Store, made: Node) -> Tensor | None:
    """The parameter that was made just now, only for this value to be computed from it."""
    for node in islice(ancestry([made], lambda _, source, live: live is not False), 8):
        tensor = node.owner
        if (
            tensor
            and tensor.is_parameter
            and not tensor.options
            and tensor.created.at.frame is store.at.frame
        ):
            # It is the attribute itself only where nothing is copied.
            in_place = tensor.holder is store.owner and tensor.name == store.name
            if in_place or not (tensor.holder or tensor.optimizers or tensor.escaped):
                return tensor
    return None


def _is_only_used_in_forward(code: Code, store: Store) -> bool:
    """No list is made of it and no public method sees it, so nothing can give it to an optimizer."""
    lines = [line for line in code.file(store.at.span).lines if f"self.{store.name}" in line]
    listed = any("[" in line.partition("self.")[0] or ".append(" in line for line in lines)
    names = (method.name.rpartition(".")[2] for method in store.owner.cls.methods)
    inner = tuple(name for name in names if name.startswith(("_", "forward", "init_", "reset_")))
    is_used_as_weight = any(".grad" in line or "optim" in line for line in lines)
    return (
        len(lines) > 1
        and not (listed or is_used_as_weight)
        and is_used_only_in(code, store.owner.cls, store.name, inner)
    )


def _plain_leaf(trace: Trace, code: Code, store: Store, tensor: Tensor) -> Iterator[Violation]:
    if (
        tensor.optimizers
        or tensor in read_tensors(trace)
        or not any(f.method == "__init__" and f.receiver is store.owner for f in store.at.frame.chain())
    ):
        return
    if tensor.created.at.time < store.owner.at.time:
        return  # it belongs to whoever passed it in
    trained_without_it = tensor in reached_tensors(trace) and trace.of(Step) and is_fully_observed(tensor)
    if trained_without_it or (tensor not in reached_tensors(trace) and _is_only_used_in_forward(code, store)):
        yield Violation(
            store.at,
            f"{quoted(code, store.at.span)} requires grad but is not an `nn.Parameter`, "
            "so it will not be trained",
            "wrap it in `nn.Parameter`",
            [(allocation_site(tensor), "this is a plain tensor, which `parameters()` leaves out")],
            variant="plain",
            claims_absence=True,
        )


@rule(Family.NEVER_TRAINED, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for store in trace.of(Store):
        tensor, node = store.value, store.node
        if not isinstance(tensor, Tensor) or node is None or not store.owner.is_a("torch.nn.Module"):
            continue
        moved = cuda_copy(node) if tensor.is_parameter is not False or node.is_leaf is not True else None
        made = node if node.is_leaf is False and node.origin is not Origin.JOIN else moved
        name = quoted(code, store.at.span, "this attribute")
        if store.over_parameter and (tensor.is_parameter is False or moved):
            if isinstance(code.at(store.at.span).node, ast.Call) and may_be_ruled_out(
                store.at, store.owner.at.time
            ):
                continue  # a `setattr` behind a test of what the name stands for
            on_cuda = tensor.is_parameter is not False
            yield Violation(
                store.at,
                f"{name} is a parameter, and cannot be given a plain tensor{' on CUDA' * on_cuda}",
                "change it in place under `no_grad`, or wrap the value in `nn.Parameter`",
                [((moved or maker(node)).at.span, "this gives a plain tensor")],
                raises="" if on_cuda else "as parameter",
                variant="overwritten",
                on_cuda=on_cuda,
            )
        elif made is not None and (original := _lost_original(store, made)) is not None:
            on_cuda = made is not node
            yield Violation(
                store.at,
                f"{name} holds a copy of the parameter{' on CUDA' * on_cuda} and will not be trained",
                "convert first, then wrap in `nn.Parameter`"
                if made.conversion
                else "compute first, then wrap in `nn.Parameter`",
                [(made.at.span, made_by(made)), (original.created.at.span, "the parameter is created here")],
                variant="converted" if made.conversion else "computed",
                on_cuda=on_cuda,
            )
        elif tensor.is_parameter is False and node.requires_grad and node.is_leaf:
            yield from _plain_leaf(trace, code, store, tensor)
        elif moved is not None and (leaf := moved.inputs[0].owner) and leaf.is_parameter is False:
            yield from _plain_leaf(trace, code, store, leaf) if not tensor.optimizers else ()
