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
in sight that runs backward is taken to be called for every step. Outside a training loop, a list of results
that no backward uses is reported only for a model in eval mode.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Final

from gradsight.results.findings import Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.totals import detaching_arguments, detaching_what_is_kept, kept_value
from gradsight.rules.editing.variables import target_of
from gradsight.rules.evidence import (
    by_span,
    depends_on_caller,
    entry_frame,
    reached_nodes,
    used_nodes,
)
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.training_loops import iteration_of
from gradsight.source.spans import Span
from gradsight.trace.events import Accumulation, Backward, Evaluated, Step, Store
from gradsight.trace.graph import Node, Origin
from gradsight.trace.paths import alternatives, ancestry
from gradsight.trace.points import LoopPass, ProgramPoint
from gradsight.trace.trace import Trace
from gradsight.trace.tri import Tri

_SCALING: Final = frozenset("mul truediv div add sub rsub neg mean sum to cpu float scale".split())


def _training_pass(trace: Trace, kept: Accumulation) -> LoopPass | None:
    """The pass that runs the backward. A list may be filled in an inner loop over the parts of a loss."""
    found = iteration_of(trace, kept) if kept.list_created is not None else None
    return found[0] if found else kept.at.loop


def _stepping_pass(trace: Trace, kept: Accumulation) -> LoopPass | None:
    """The pass that steps the optimizer, which may lie around a loop over micro-batches."""
    trained = iteration_of(trace, kept)
    stepping = {loop.span for step in trace.of(Step) for loop in step.at.passes()} if trained else set()
    return next((loop for loop in kept.at.passes() if loop.span in stepping), _training_pass(trace, kept))


def _in_one_call(first: ProgramPoint, second: ProgramPoint) -> bool:
    """Whether both lie in one method with no known caller, which is taken to be called for every step."""
    return first.mode.assumed and entry_frame(first.frame) is entry_frame(second.frame)


def _scalings(nodes: Iterable[Node], since: int) -> Iterator[Node]:
    """The nodes, and those since that time of which they are multiples, sums or copies."""

    def is_scaled(node: Node, source: Node, live: Tri) -> bool:
        is_scaling = node.operator in _SCALING or node.origin is Origin.JOIN
        return is_scaling and live is not False and source.at.time >= since

    return ancestry(nodes, is_scaled)


def _is_sum(node: Node) -> bool:
    """The terms of a loss have one element too, also where their shapes are not known."""
    return node.operator == "add" and not node.keywords


def _was_backpropagated(trace: Trace, kept: Accumulation) -> bool:
    """Whether the item is, but for scaling, a loss that this same loop differentiates."""
    loop = _training_pass(trace, kept)
    since = loop.started if loop else entry_frame(kept.at.frame).started
    item = set(_scalings([kept.item], since))
    for backward in trace.of(Backward):
        is_inside = loop in backward.at.passes() if loop else _in_one_call(backward.at, kept.at)
        if is_inside and backward.accumulates and backward.retains_graph is False:
            terms = set(ancestry(backward.roots, lambda node, _, live: _is_sum(node) and live is not False))
            losses = (node for node in _scalings(backward.roots, since) if node.scalar or node in terms)
            if not item.isdisjoint(losses):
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
        by_pass[event.at.loop] = by_pass.get(event.at.loop) or is_loss or _is_beside_loss(trace, event)
    return all(by_pass.values())


def _is_beside_loss(trace: Trace, kept: Accumulation) -> bool:
    """The item is tracked and computed in a training step, and no backward uses it, as with a metric."""
    is_idle = kept.item.requires_grad and kept.item not in used_nodes(trace)
    return bool(is_idle) and not trace.partial and iteration_of(trace, kept) is not None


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


def _spans_training_steps(trace: Trace, events: list[Accumulation]) -> bool:
    """A tracked total that nothing differentiates goes from step to step, as an average of weights may."""
    steps = {kept.total: found[0] for kept in events if (found := iteration_of(trace, kept))}
    if trace.partial or not used_nodes(trace).isdisjoint(steps):
        return False
    earlier = (
        (kept, steps.get(node))
        for kept in events
        if kept.previous and kept.item.requires_grad and kept.total in steps
        for node in alternatives(kept.previous)
    )
    return any(step is not None and step is not steps[kept.total] for kept, step in earlier)


def _collects_evaluations(trace: Trace, events: list[Accumulation]) -> bool:
    """A list gets, pass after pass, what a model in eval mode has computed with gradients on."""
    kept = events[-1]
    passes = {event.at.loop for event in events if event.list_created == kept.list_created}
    if kept.list_created is None or len(passes) < 2 or trace.partial or kept.at.mode.assumed:
        return False
    if not kept.item.requires_grad or any(frame.method == "forward" for frame in kept.at.frame.chain()):
        return False
    evaluations = {evaluated.node for evaluated in trace.of(Evaluated)} - used_nodes(trace)
    return not evaluations.isdisjoint(ancestry([kept.item], lambda _, source, live: live is True))


def _chained_attribute(trace: Trace, stores: list[Store]) -> bool:
    """Each value is computed from the last, a backward has run in between, and none of them needs it."""
    first, last = stores[0], stores[-1]
    if first.node is None or last.node is None or trace.partial or last.at.loop is None:
        return False
    if not all(store.node and store.node.requires_grad and not store.node.is_leaf for store in stores):
        return False
    earlier = {store.node for store in stores if store.owner is last.owner and store is not last}
    recent = ancestry(
        last.node.inputs, lambda node, _, live: live is not False and node.at.time > first.at.time
    )
    trains = any(first.at.time < b.at.time < last.at.time and not b.retains_graph for b in trace.of(Backward))
    is_needed = any(
        store.node in reached_nodes(trace) or store.node in trace.escaped_nodes for store in stores
    )
    return trains and not is_needed and not earlier.isdisjoint(recent)


def _passing_call(at: ProgramPoint) -> Span | None:
    """Where a loop hands the value to the function that keeps it."""
    return at.frame.call if at.loop and at.loop.frame is not at.frame else None


def _violation(
    code: Code, at: ProgramPoint, message: str, advice: str, listed: Sequence[Accumulation] = ()
) -> Violation:
    is_list = bool(listed)
    call = None if is_list else _passing_call(at)
    statement = code.at(at.span).statement
    if call and not kept_value(statement):
        statement = code.at(call).statement
    target = target_of(statement)
    watched = target if target and target.is_a((ast.Name, ast.Attribute)) else kept_value(statement)
    return Violation(
        at,
        message,
        advice,
        [(at.span, ""), (call, "the tensor is passed here")] if call else (),
        claims_absence=not is_list,
        fixes=detaching_what_is_kept(statement, [one.item for one in listed if one.item.requires_grad]),
        witness=ValueIs(watched.span, Quality.UNTRACKED) if watched else None,
    )


def _mended_at_calls(code: Code, violation: Violation, events: list[Accumulation]) -> Violation:
    """Where a meter is handed the value. Other callers may give it numbers, which have no `.detach()`."""
    calls: dict[SyntaxNode, list[Node]] = {}
    for kept in events:
        handed = [node for node in _scalings([kept.item], 0) if node.at.time < kept.at.frame.started]
        if (call := _passing_call(kept.at)) is None or not handed:
            return violation
        calls.setdefault(code.at(call), []).extend(handed)
    inside = (one._replace(needs_intent=True) for one in violation.fixes if one)
    return violation._replace(fixes=chain(detaching_arguments(calls), inside))


def _keeps_every_graph(trace: Trace, events: list[Accumulation]) -> bool:
    """Of a total."""
    if not _is_carried(events) or any(event.total in reached_nodes(trace) for event in events):
        return False
    is_needless = _was_backpropagated(trace, events[-1]) or _is_idle_evaluation(trace, events)
    return (is_needless or _spans_training_steps(trace, events)) and not _is_reset(trace, events)


@rule(Family.LIFETIME, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    advice = "take the number out with `.item()`, or use `.detach()`"
    totals: set[Node | None] = set()
    for events in by_span(trace.of(Accumulation)):
        kept = events[-1]
        if totals and not totals.isdisjoint(_scalings([kept.item], 0)):
            continue  # it follows from a total that is reported, and mending it alone would not help
        if _fills_lasting_list(trace, events):
            message = "this list keeps each step's value together with its graph"
            yield _violation(code, kept.at, message, advice, events)
        elif _collects_evaluations(trace, events):
            message = "this list keeps the graph of every evaluation, so memory grows"
            yield _violation(
                code, kept.at, message, "evaluate under `torch.no_grad()`, or use `.detach()`", events
            )._replace(claims_absence=True)
        elif _keeps_every_graph(trace, events):
            totals.update(event.total for event in events)
            message = "this total keeps the graph of every step, so memory grows"
            yield _mended_at_calls(code, _violation(code, kept.at, message, advice), events)
    for stores in by_span(trace.of(Store)):
        if _chained_attribute(trace, stores):
            message = "each value of this attribute keeps the graph of all earlier steps, so memory grows"
            yield _violation(
                code, stores[-1].at, message, "compute it from detached tensors, or under `no_grad`"
            )
