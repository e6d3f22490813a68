"""A running total or a log keeps the graph of every step, so memory grows.

`total += loss` makes the total part of each step's graph. Take the number out first.

## Wrong

```python
import torch
from torch import nn

net = nn.Linear(4, 1)
total = 0.0
for x in torch.randn(5, 4):
    loss = net(x).square().mean()
    loss.backward()
    total += loss
assert not isinstance(total, torch.Tensor)
```

## Right

```python
import torch
from torch import nn

net = nn.Linear(4, 1)
total = 0.0
for x in torch.randn(5, 4):
    loss = net(x).square().mean()
    loss.backward()
    total += loss.item()
assert not isinstance(total, torch.Tensor)
```

## Limits

Silent when the total itself may reach a backward, or when the loop that takes the steps also resets it. A
total that is reset only between epochs is reported, since it grows throughout each. A method with no caller
in sight that runs backward is taken to be called for every step.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.evidence import (
    by_span,
    depends_on_caller,
    entry_frame,
    reached_nodes,
)
from gradsight.rules.reporting import Cause, Family, Violation, rule
from gradsight.rules.rounds import round_of
from gradsight.rules.syntax import Code
from gradsight.trace.events import Accumulation, Backward, Step, Store
from gradsight.trace.paths import alternatives, ancestry
from gradsight.trace.points import LoopPass, ProgramPoint
from gradsight.trace.trace import Trace

_SCALING: Final = frozenset({"mul", "truediv", "div", "add", "mean", "sum", "to", "cpu", "float"})


def _training_pass(trace: Trace, kept: Accumulation) -> LoopPass | None:
    """A loop over the parts of a loss may lie inside the one that trains."""
    found = round_of(trace, kept) if kept.list_created is not None else None
    return found[0] if found else kept.at.loop


def _stepping_pass(trace: Trace, kept: Accumulation) -> LoopPass | None:
    """A loop over micro-batches lies inside the one that steps the optimizer."""
    trained = round_of(trace, kept)
    stepping = {loop.span for step in trace.of(Step) for loop in step.at.passes()} if trained else set()
    return next((loop for loop in kept.at.passes() if loop.span in stepping), _training_pass(trace, kept))


def _in_one_call(first: ProgramPoint, second: ProgramPoint) -> bool:
    """Of a method with no caller in sight, which is taken to be called for every step."""
    return first.mode.assumed and entry_frame(first.frame) is entry_frame(second.frame)


def _was_backpropagated(trace: Trace, kept: Accumulation) -> bool:
    """Whether the item is, but for scaling, a loss that this same loop differentiates."""
    loop = _training_pass(trace, kept)
    inside = [
        b
        for b in trace.of(Backward)
        if b.accumulates
        and b.retains_graph is False
        and (any(p.started == loop.started for p in b.at.passes()) if loop else _in_one_call(b.at, kept.at))
    ]
    chain = set(
        islice(
            ancestry([kept.item], lambda node, _, live: live is not False and node.operator in _SCALING), 6
        )
    )
    for backward in inside:
        roots = ancestry(
            backward.roots, lambda node, _, live: live is not False and node.operator in _SCALING | {"scale"}
        )
        if not chain.isdisjoint(node for node in islice(roots, 8) if node.scalar or node in backward.roots):
            return True
    return False


def _is_used_later(trace: Trace, kept: Accumulation) -> bool:
    started = loop.loop_started if (loop := _training_pass(trace, kept)) else 0
    after = (
        b
        for b in trace.of(Backward)
        if b.at.time > kept.at.time and all(p.loop_started != started for p in b.at.passes())
    )
    return any(kept.item in backward.reach for backward in after)


def _fills_lasting_list(trace: Trace, events: list[Accumulation]) -> bool:
    kept = events[-1]
    loop = _stepping_pass(trace, kept)
    began = loop.loop_started if loop else entry_frame(kept.at.frame).started * kept.at.mode.assumed
    if (
        kept.list_created is None
        or kept.list_created >= began
        or any(_is_used_later(trace, e) for e in events)
    ):
        return False
    by_pass: dict[object, bool] = {}
    for event in events:  # one for each part of what is appended
        is_loss = event.item.scalar is not False and _was_backpropagated(trace, event)
        by_pass[event.at.loop] = by_pass.get(event.at.loop, False) or is_loss
    return all(by_pass.values())


def _is_carried(events: list[Accumulation]) -> bool:
    totals = {kept.total for kept in events}
    return any(not totals.isdisjoint(alternatives(kept.previous)) for kept in events if kept.previous)


def _starts_afresh(kept: Accumulation) -> bool:
    """On some path, the total holds no graph when the item is added."""
    return kept.previous is None or any(node.requires_grad is False for node in alternatives(kept.previous))


def _is_reset(trace: Trace, events: list[Accumulation]) -> bool:
    """The loop that takes the steps also starts the total again, so it holds a bounded number of graphs."""
    first_passes: dict[int, int] = {}  # for each run of that loop, the first pass that certainly added to it
    for kept in events:
        if (loop := _stepping_pass(trace, kept)) is None:
            continue
        if first_passes.get(loop.loop_started, loop.started) < loop.started and _starts_afresh(kept):
            return True
        if not any(kept.at.conditions_since(loop.loop_started)):
            first_passes.setdefault(loop.loop_started, loop.started)
    return False


def _is_idle_evaluation(trace: Trace, events: list[Accumulation]) -> bool:
    kept = events[-1]
    if not (kept.item.requires_grad and kept.item.scalar and trace.of(Backward)) or depends_on_caller(
        trace, kept.at
    ):
        return False
    in_model = any(frame.method == "forward" for frame in kept.at.frame.chain())
    return not in_model and not trace.partial and kept.total not in set(ancestry(trace.escaped_nodes))


def _chained_attribute(trace: Trace, stores: list[Store]) -> bool:
    """Each value is computed from the last, a backward has run in between, and none of them needs it."""
    first, last = stores[0], stores[-1]
    if first.node is None or last.node is None or trace.partial or last.at.loop is None:
        return False
    if not all(store.node and store.node.requires_grad and not store.node.is_leaf for store in stores):
        return False
    earlier = {store.node for store in stores if store.owner is last.owner and store is not last}
    recent = islice(ancestry([last.node], lambda _, source, live: live is not False), 1, 16)
    trains = any(first.at.time < b.at.time < last.at.time and not b.retains_graph for b in trace.of(Backward))
    is_needed = any(
        store.node in reached_nodes(trace) or store.node in trace.escaped_nodes for store in stores
    )
    return trains and not is_needed and not earlier.isdisjoint(recent)


def _passed_at(kept: Accumulation) -> list[Cause]:
    call, loop = kept.at.frame.call, kept.at.loop
    return [(call, "the tensor is passed here")] if call and loop and loop.frame is not kept.at.frame else []


@rule(Family.LIFETIME, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for events in by_span(trace.of(Accumulation)):
        kept = events[-1]
        advice = "take the number out with `.item()`, or use `.detach()`"
        if kept.list_created is not None:
            if _fills_lasting_list(trace, events):
                yield Violation(
                    kept.at,
                    "this list keeps each step's loss together with its graph",
                    advice,
                    variant="list",
                )
        elif _is_carried(events) and not any(event.total in reached_nodes(trace) for event in events):
            is_needless = _was_backpropagated(trace, kept) or _is_idle_evaluation(trace, events)
            if is_needless and not _is_reset(trace, events):
                message = "this total keeps the graph of every step, so memory grows"
                causes = [(kept.at.span, ""), *_passed_at(kept)]
                yield Violation(kept.at, message, advice, causes, variant="total", claims_absence=True)
    for stores in by_span(trace.of(Store)):
        if _chained_attribute(trace, stores):
            message = "each value of this attribute keeps the graph of all earlier steps, so memory grows"
            advice = "compute it from detached tensors, or under `no_grad`"
            yield Violation(stores[-1].at, message, advice, variant="total", claims_absence=True)
