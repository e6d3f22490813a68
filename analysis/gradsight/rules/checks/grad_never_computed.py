"""`.grad` is read where no backward has filled it, so it is None.

The tensor does not require grad, no backward has reached it yet, or `zero_grad()` has just set its gradient
to None. `torch.autograd.grad` returns gradients and does not store them.

## Wrong

```python
import torch

point = torch.randn(3, requires_grad=True)
cost = point.square().sum()
size = point.grad.norm()
cost.backward()
```

## Right

```python
import torch

point = torch.randn(3, requires_grad=True)
cost = point.square().sum()
cost.backward()
size = point.grad.norm()
```

## Limits

A read that the program tests for None is not reported. Nor is one that only shows the None, when the
program also reads a gradient that is set.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from gradsight.results.findings import Fix, Severity
from gradsight.results.witness import Quality, ValueIs
from gradsight.rules.cuts import Why, diagnose, diagnose_paths
from gradsight.rules.dead_paths import dead_paths
from gradsight.rules.editing.cuts import rejoining
from gradsight.rules.editing.leaves import flag_earlier, track
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import enclose, move
from gradsight.rules.evidence import (
    between,
    by_span,
    may_be_ruled_out,
    reached_tensors,
)
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    allocation_site,
    quoted,
)
from gradsight.trace.events import Backward, GradRead
from gradsight.trace.graph import Origin
from gradsight.trace.paths import ancestry, descendants
from gradsight.trace.trace import Trace


class _Reason(NamedTuple):
    state: str  # completes "`x` ..."
    advice: str
    causes: list[Cause]
    fixes: Iterable[Fix | None] = ()
    doubt: str = ""


@rule(Family.READING, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    ever_set = {read.tensor for read in trace.of(GradRead) if read.grad.present is not False}
    for reads in by_span(trace.of(GradRead)):
        always = all(read.tensor not in ever_set for read in reads)
        for read in reads:
            if (always or read.crash) and _is_missing(trace, read) and (reason := _reason(trace, code, read)):
                yield Violation(
                    read.at,
                    f"{quoted(code, code.receiver(read.at.span))} {reason.state}, so its `.grad` is None",
                    reason.advice,
                    reason.causes or [(allocation_site(read.tensor), "it is created here")],
                    raises="NoneType" if read.crash else "",
                    doubt=reason.doubt,
                    fixes=reason.fixes,
                    witness=ValueIs(read.at.span, Quality.PRESENT),
                )
                break


def _is_missing(trace: Trace, read: GradRead) -> bool:
    """A non-leaf counts only if it retains its gradient; `grad-of-non-leaf` reports the others."""
    if read.grad.present is not False or read.guarded:
        return False
    retains_in_vain = read.retains and read.node.requires_grad and read.tensor not in reached_tensors(trace)
    is_expected = read.node.is_leaf or retains_in_vain
    return bool(is_expected) and not may_be_ruled_out(read.crash or read.at, read.node.at.time)


def _reason(trace: Trace, code: Code, read: GradRead) -> _Reason | None:
    tensor, grad, place = read.tensor, read.grad, code.at(read.at.span)
    if read.node.requires_grad is False:
        diagnosis = diagnose(read.node)
        if diagnosis.why is Why.REBOUND:
            return None
        causes = list(diagnosis.causes)
        if diagnosis.why is Why.NEVER_TRACKED and read.node.inputs:
            causes.insert(0, (read.node.at.span, "this does not require grad"))
        if diagnosis.why is Why.FROZEN or tensor.is_parameter:
            advice, fixes = "skip tensors whose `.grad` is None", _skipping(place, intent=False)
        else:
            advice, fixes = "set `requires_grad` before it is used", _tracking(place)
        return _Reason("does not require grad", advice, causes, fixes)
    if grad.cleared is not None and grad.filled is not None:
        causes = [(grad.cleared.span, "the gradient is set to None here")]
        fixes = _before_clearing(place, code.at(grad.cleared.span))
        return _Reason("has had its gradient cleared", "read it before `zero_grad()`", causes, fixes)
    earlier = between(trace.of(Backward), tensor.created.at.time, read.at.time)
    for backward in earlier:
        if not backward.accumulates and any(target.tensor is tensor for target in backward.targets):
            causes = [(backward.at.span, "this returns the gradient and does not store it")]
            return _Reason("has not been given a gradient", "use what `autograd.grad` returns", causes)
    if earlier:
        return _unreached(trace, code, read, earlier[-1])
    later = [backward.at.span for backward in trace.of(Backward) if backward.at.time > read.at.time][:1]
    return _Reason(
        "has not been reached by a backward yet",
        "read it after `backward()`",
        [(span, "backward only runs here") for span in later],
        _after_backward(place, code.at(later[0])) if later else (),
    )


def _unreached(trace: Trace, code: Code, read: GradRead, backward: Backward) -> _Reason:
    place, causes = code.at(read.at.span), [(backward.at.span, "this backward has no path to it")]
    state, advice = "is not reached by the backward", "compute the loss from this very tensor"
    for root in backward.roots:
        history = list(ancestry([root]))
        derived = descendants((node for node in history if node.owner is read.tensor), history)
        for node in history:
            if node.cut and any(source.requires_grad and source in derived for source in node.inputs):
                cut = diagnose_paths(dead_paths(trace, backward, root, [read.tensor]), node)
                fixes = chain(rejoining(trace, code, cut, backward.at), _skipping(place, intent=True))
                return _Reason(state, advice, [*cut.causes, *causes], fixes, cut.doubt)
        if derived and read.node.origin is Origin.FLAG:
            causes.insert(0, (read.node.at.span, "`requires_grad` is set only after the tensor was used"))
            return _Reason(state, advice, causes, _flagging(place, code.at(read.node.at.span)))
    return _Reason(state, advice, causes, _skipping(place, intent=True))


def _skipping(read: SyntaxNode, intent: bool) -> Fixes:
    loop = next(
        (one for one in read.loops if one.is_a(ast.For) and one.part("iter").calls("parameters")), None
    )
    if loop and read.receiver and loop.part("target").same_as(read.receiver):
        guarded = enclose(loop.parts("body"), f"if {read.text} is not None:")
        yield fix("Skip the parameters that have no gradient", guarded, intent=intent)


def _tracking(read: SyntaxNode) -> Fixes:
    yield track(read.receiver) if read.receiver else None


def _flagging(read: SyntaxNode, flag: SyntaxNode) -> Fixes:
    yield flag_earlier(flag, read.receiver) if read.receiver else None


def _before_clearing(read: SyntaxNode, clearing: SyntaxNode) -> Fixes:
    if clearing.statement in read.earlier:
        yield fix("Read the gradient before `zero_grad`", move(read, before=clearing))


def _after_backward(read: SyntaxNode, backward: SyntaxNode) -> Fixes:
    if backward.statement in read.later:
        yield fix("Read the gradient after `backward`", move(read, after=backward))
        yield fix("Run `backward` first", move(backward, before=read))
