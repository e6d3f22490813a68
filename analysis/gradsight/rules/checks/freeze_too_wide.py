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

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.editing.freezes import freezing_first
from gradsight.rules.editing.huggingface import saving_module
from gradsight.rules.evidence import is_fully_observed, reached_tensors, stepped_tensors
from gradsight.rules.freezes import graft_of, sweeps_in
from gradsight.rules.reporting import Cause, Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.unreached import uses_of
from gradsight.rules.wording import allocation_site, named
from gradsight.trace.events import Backward, Step
from gradsight.trace.graph import Object, Origin, Tensor
from gradsight.trace.labels import CONTAINERS, PEFT, TRANSFORMERS
from gradsight.trace.measurements import RunSummary
from gradsight.trace.paths import ancestry
from gradsight.trace.points import ProgramPoint
from gradsight.trace.trace import Trace


@rule(Family.NEVER_TRAINED, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    sweeps = sweeps_in(trace)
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
        new = {t: store for t in tensors if (store := graft_of(trace, t)) and store.at.time < at.time}
        fresh = [tensor for tensor in hit if tensor in new]
        if fresh and len(new) < len(tensors):
            cause = new[fresh[0]].at.span, "this puts in a new part with untrained weights"
            violation = _violation(
                at, fresh, "freeze the model first, and add the new part afterwards", cause
            )
            yield violation._replace(
                fixes=freezing_first(code, at, new[fresh[0]].at, intent=False),
                witness=ValueIs(cause[0], Quality.TRAINED),
            )
        if at.frame.framework == PEFT and (untrained := _never_trained(trace, at, hit, tensors)):
            # An option mostly turns the adapter on, so only the run with the defaults can show this.
            yield _left_out_of_adapter(trace, code, at, untrained)._replace(claims_absence=False)
        for thaw in sweeps[:index] if hit else ():
            undone = [tensor for tensor in hit if tensor in thaw.tensors]
            if thaw.value and undone and thaw.at.span != at.span and thaw.tensors.keys() < tensors.keys():
                cause = thaw.at.span, "this unfreezes it, to no effect"
                violation = _violation(at, undone, "freeze first, and unfreeze afterwards", cause)
                yield violation._replace(fixes=freezing_first(code, at, thaw.at, intent=True))


def _never_trained(
    trace: Trace, at: ProgramPoint, hit: list[Tensor], frozen: Iterable[Tensor]
) -> list[Tensor]:
    """Layers with their first values, in a model whose other weights are pretrained."""

    def is_from_transformers(tensor: Tensor) -> bool:
        """In a real run, which does not see how it fills its weights."""
        return bool(trace.of(RunSummary)) and tensor.created.at.frame.framework == TRANSFORMERS

    def is_loaded(tensor: Tensor) -> bool:
        is_filled = tensor.holder is None or "loaded" in tensor.holder.marks or tensor.created.cut is not None
        return is_filled or is_from_transformers(tensor)

    if not any((tensor.is_group and is_loaded(tensor)) or is_from_transformers(tensor) for tensor in frozen):
        return []
    return [tensor for tensor in hit if tensor.node.at.span == at.span and not is_loaded(tensor)]


def _left_out_of_adapter(trace: Trace, code: Code, at: ProgramPoint, untrained: list[Tensor]) -> Violation:
    first = untrained[0]
    cause = allocation_site(first), "it starts with untrained weights here"
    if first.is_group:
        advice = "give the adapter's config the model's `task_type`, or name the head in `modules_to_save`"
        return _violation(at, untrained, advice, cause)
    # PEFT can keep a copy of a layer or of a `Sequential`, but of no other container.
    layers = [part for part in first.holders() if part.name and part.name.isidentifier()]
    layer = next((part for part in layers if all(part in one.holders() for one in untrained)), None)
    is_whole = layer is not None and layer.cls.span is None and not _is_table(layer)
    fixes = saving_module(trace, code, code.at(at.span), layer.name or "") if layer and is_whole else ()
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
