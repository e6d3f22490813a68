"""A freeze also hits a part that is meant to train: a new head, an adapter, or what was just unfrozen.

`requires_grad_(False)` on a model reaches all that the model holds at that moment. If something else still
trains, nothing raises, and the part keeps its first values.

## Wrong

```python
import torch
from torch import nn

model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4))
model.head = nn.Linear(4, 10)
model.head = nn.Linear(4, 2)
model.requires_grad_(False)
model[1].requires_grad_(True)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.rand(4)).square().sum().backward()
optimizer.step()
assert model.head.weight.grad is not None
```

## Right

```python
import torch
from torch import nn

model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4))
model.head = nn.Linear(4, 10)
model.head = nn.Linear(4, 2)
model.requires_grad_(False)
model[1].requires_grad_(True)
model.head.requires_grad_(True)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.rand(4)).square().sum().backward()
optimizer.step()
assert model.head.weight.grad is not None
```

## Limits

A part is new if it is put into a module after that was built, or if PEFT freezes it together with pretrained
weights. Silent if the part trains at any time, if its weights are loaded or copied in, if the freeze hits
only new parts, and if no other part of its model trains.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.editing import variables
from gradsight.rules.editing.huggingface import saving_module
from gradsight.rules.editing.statements import move
from gradsight.rules.evidence import is_fully_observed, reached_tensors, stepped_tensors
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.unreached import uses_of
from gradsight.rules.wording import allocation_site, named
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, FlagWrite, Step, Store
from gradsight.trace.graph import Object, Origin, Tensor
from gradsight.trace.labels import CONTAINERS, MODULE, PEFT
from gradsight.trace.paths import ancestry
from gradsight.trace.points import Frame, ProgramPoint
from gradsight.trace.trace import Trace, derived
from gradsight.trace.tri import Tri


class _Sweep(NamedTuple):
    """The parameters that one statement gives the same flag, in one call."""

    at: ProgramPoint
    value: Tri
    tensors: dict[Tensor, None]


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    sweeps = _sweeps(trace)
    if trace.partial or not sweeps or not trace.of(Step):
        return
    trained = reached_tensors(trace).intersection(stepped_tensors(trace))
    models = {holder for tensor in trained for holder in tensor.holders()}
    roots = [root for backward in trace.of(Backward) for root in backward.roots]
    # What the losses are computed from with gradients on, so not a teacher's pass.
    history = ancestry(roots, lambda node, *_: node.at.mode.records is not False and node.cut is None)
    idle = {node.owner for node in history if node.origin is Origin.FLAG and node.requires_grad is False}
    idle -= reached_tensors(trace)
    for index, (at, value, tensors) in enumerate(sweeps):
        hit = [
            tensor
            for tensor in (tensors if value is False else ())
            if tensor in idle and tensor.node.requires_grad is False and is_fully_observed(tensor)
            if not models.isdisjoint(tensor.holders())
        ]
        new = {t: store for t in tensors if (store := _graft(trace, t)) and store.at.time < at.time}
        fresh = [tensor for tensor in hit if tensor in new]
        if fresh and len(new) < len(tensors):
            cause = new[fresh[0]].at.span, "this puts in a new part with untrained weights"
            violation = _violation(
                at, fresh, "freeze the model first, and add the new part afterwards", cause
            )
            yield violation._replace(
                fixes=_freezing_first(code, at, new[fresh[0]].at, intent=False),
                witness=ValueIs(cause[0], Quality.TRAINED),
            )
        if at.frame.framework == PEFT and (untrained := _never_trained(at, hit, tensors)):
            # An option mostly turns the adapter on, so only the run with the defaults can show this.
            yield _left_out_of_adapter(code, at, untrained)._replace(claims_absence=False)
        for thaw in sweeps[:index] if hit else ():
            undone = [tensor for tensor in hit if tensor in thaw.tensors]
            if thaw.value and undone and thaw.at.span != at.span and thaw.tensors.keys() < tensors.keys():
                cause = thaw.at.span, "this unfreezes it, to no effect"
                violation = _violation(at, undone, "freeze first, and unfreeze afterwards", cause)
                yield violation._replace(fixes=_freezing_first(code, at, thaw.at, intent=True))


def _never_trained(at: ProgramPoint, hit: list[Tensor], frozen: Iterable[Tensor]) -> list[Tensor]:
    """Layers with their first values, in a model whose other weights are pretrained."""

    def is_loaded(tensor: Tensor) -> bool:
        return tensor.holder is None or "loaded" in tensor.holder.marks or tensor.created.cut is not None

    if not any(tensor.summary and is_loaded(tensor) for tensor in frozen):
        return []
    return [tensor for tensor in hit if tensor.node.at.span == at.span and not is_loaded(tensor)]


def _left_out_of_adapter(code: Code, at: ProgramPoint, untrained: list[Tensor]) -> Violation:
    first = untrained[0]
    cause = allocation_site(first), "it starts with untrained weights here"
    if first.summary:
        advice = "give the adapter's config the model's `task_type`, or name the head in `modules_to_save`"
        return _violation(at, untrained, advice, cause)
    # PEFT can keep a copy of a layer or of a `Sequential`, but of no other container.
    layers = [part for part in first.holders() if part.name and part.name.isidentifier()]
    layer = next((part for part in layers if all(part in one.holders() for one in untrained)), None)
    is_whole = layer is not None and layer.cls.span is None and not _is_table(layer)
    fixes = saving_module(code.at(at.span), layer.name or "") if layer and is_whole else ()
    violation = _violation(at, untrained, "name it in `modules_to_save` of the adapter's config", cause)
    uses = uses_of(code, layer) if layer else []  # there the model finds PEFT's copy
    return violation._replace(fixes=fixes, witness=ValueIs(uses[0].span, Quality.TRAINED) if uses else None)


def _is_table(module: Object) -> bool:
    return not (CONTAINERS - {"torch.nn.Sequential"}).isdisjoint(module.cls.ancestors)


def _violation(at: ProgramPoint, frozen: list[Tensor], advice: str, cause: Cause) -> Violation:
    return Violation(
        at,
        f"this also freezes {named(frozen)}, which will not be trained",
        advice,
        [(at.span, "`requires_grad` is switched off here"), cause],
        claims_absence=True,
    )


def _freezing_first(code: Code, freeze: ProgramPoint, earlier: ProgramPoint, intent: bool) -> Fixes:
    """Moves the freeze up, in the function that runs both. With `intent`, the freeze may be what is meant."""
    frames = set(earlier.frame.chain())
    shared = next((frame for frame in freeze.frame.chain() if frame in frames), None)
    if shared is None:
        return
    late, early = code.at(freeze.span_in(shared)), code.at(earlier.span_in(shared))
    moved = late.beside(early)
    if moved is None or not early.precedes(moved):
        return
    passed = [one for one in moved.earlier if not one.precedes(early.statement)]
    if not any(variables.reads(moved, target) for one in passed for target in variables.assigned(one)):
        # Whatever else is built or switched in between would now escape the freeze too.
        yield fix("Freeze first", move(moved, before=early), intent=intent or len(passed) > 1)


def _sweeps(trace: Trace) -> list[_Sweep]:
    sweeps: dict[tuple[Span, Frame, Tri], _Sweep] = {}
    for write in trace.of(FlagWrite):
        if write.tensor.is_parameter and write.spelling != "argument":
            key = write.at.span, write.at.frame, write.value
            sweeps.setdefault(key, _Sweep(write.at, write.value, {})).tensors[write.tensor] = None
    return list(sweeps.values())


@derived
def _grafts(trace: Trace) -> dict[Object | Tensor, Store]:
    """The modules and parameters that were made after a module was built, and then put into it."""
    found = {}
    for store in trace.of(Store):
        made = store.value.at if isinstance(store.value, Object) else store.value.created.at
        is_built = not any(
            f.method == "__init__" and f.receiver is store.owner for f in store.at.frame.chain()
        )
        if store.at.frame.is_installed and store.owner.at.frame is store.at.frame:
            continue  # one frame stands for an installed constructor and all that it calls
        is_assembled = not store.replaced and not CONTAINERS.isdisjoint(store.owner.cls.ancestors)
        if is_built and not is_assembled and store.owner.is_a(MODULE) and made.time > store.owner.at.time:
            found[store.value] = store
    return found


def _graft(trace: Trace, parameter: Tensor) -> Store | None:
    """The store that brought in a parameter which still has its first values."""
    if parameter.holder is None or "loaded" in parameter.holder.marks:
        return None
    parts: list[Object | Tensor] = [parameter, *parameter.holders()]
    for part in parts:
        if store := _grafts(trace).get(part):
            began = part.at.time if isinstance(part, Object) else part.created.at.time
            is_own = parameter.created.at.time >= began  # rather than of a layer that the part wraps
            return store if is_own and parameter.created.cut is None else None
    return None
