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

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.cuts import Diagnosis, Why, diagnose, diagnose_paths
from gradsight.rules.dead_paths import dead_paths
from gradsight.rules.editing.cuts import rejoining
from gradsight.rules.evidence import (
    by_span,
    may_be_ruled_out,
    reached_tensors,
)
from gradsight.rules.reporting import Cause, Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import (
    allocation_site,
    quoted,
)
from gradsight.trace.events import Backward, GradRead
from gradsight.trace.graph import Origin
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace


def _cuts_before(trace: Trace, read: GradRead, backward: Backward) -> Diagnosis | None:
    """The cuts that keep the backward from the tensor."""
    for root in backward.roots:
        for node in ancestry([root]):
            is_cut = node.cut and any(source.requires_grad for source in node.inputs)
            if is_cut and any(source.owner is read.tensor for source in ancestry(node.inputs)):
                return diagnose_paths(dead_paths(trace, backward, root, [read.tensor]), node)
    return None


def _reason(trace: Trace, read: GradRead) -> tuple[str, str, str, list[Cause]] | None:
    """The variant, why the gradient is missing, the way out, and the causes."""
    tensor, grad = read.tensor, read.grad
    if read.node.requires_grad is False:
        diagnosis = diagnose(read.node)
        if diagnosis.why is Why.REBOUND:
            return None
        causes = list(diagnosis.causes)
        if diagnosis.why is Why.NEVER_TRACKED and read.node.inputs:
            causes.insert(0, (read.node.at.span, "this does not require grad"))
        variant = "frozen" if diagnosis.why is Why.FROZEN or tensor.is_parameter else "untracked"
        advice = (
            "skip tensors whose `.grad` is None"
            if variant == "frozen"
            else "set `requires_grad` before it is used"
        )
        return variant, "does not require grad", advice, causes
    if grad.cleared is not None and grad.filled is not None:
        causes = [(grad.cleared.span, "the gradient is set to None here")]
        return "cleared", "has had its gradient cleared", "read it before `zero_grad()`", causes
    earlier = [backward for backward in trace.of(Backward) if backward.at.time < read.at.time]
    returning = next(
        (b for b in earlier if not b.accumulates and any(t.tensor is tensor for t in b.targets)), None
    )
    if returning is not None:
        causes = [(returning.at.span, "this returns the gradient and does not store it")]
        return "returned", "has not been given a gradient", "use what `autograd.grad` returns", causes
    earlier = [backward for backward in earlier if backward.at.time > tensor.created.at.time]
    if not earlier:
        later = [
            (b.at.span, "backward only runs here") for b in trace.of(Backward) if b.at.time > read.at.time
        ][:1]
        return "early", "has not been reached by a backward yet", "read it after `backward()`", later
    cut = _cuts_before(trace, read, earlier[-1])
    causes = list(cut.causes) if cut else []
    if (
        read.node.origin is Origin.FLAG
        and any(s.owner is tensor for s in ancestry(earlier[-1].roots))
        and not cut
    ):
        causes.append((read.node.at.span, "`requires_grad` is set only after the tensor was used"))
    causes.append((earlier[-1].at.span, "this backward has no path to it"))
    return "unreached", "is not reached by the backward", "compute the loss from this very tensor", causes


def _is_retained_in_vain(trace: Trace, read: GradRead) -> bool:
    return bool(read.retains and read.node.requires_grad) and read.tensor not in reached_tensors(trace)


@rule(Family.READING, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    seen_set = {read.tensor for read in trace.of(GradRead) if read.grad.present is not False}
    for reads in by_span(trace.of(GradRead)):
        always = all(read.grad.present is False and read.tensor not in seen_set for read in reads)
        for read in reads:
            if (
                read.grad.present is not False
                or read.guarded
                or not (read.node.is_leaf or _is_retained_in_vain(trace, read))
                or not (always or read.crash)
            ):
                continue
            if (
                may_be_ruled_out(read.crash or read.at, read.node.at.time)
                or (reason := _reason(trace, read)) is None
            ):
                continue
            variant, why, advice, causes = reason
            report = Violation(
                read.at,
                f"{quoted(code, code.receiver(read.at.span))} {why}, so its `.grad` is None",
                advice,
                causes or [(allocation_site(read.tensor), "it is created here")],
                raises="NoneType" if read.crash else "",
                variant=variant,
            )
            earlier = [backward for backward in trace.of(Backward) if backward.at.time < read.at.time]
            cut = _cuts_before(trace, read, earlier[-1]) if variant == "unreached" else None
            if cut is not None:
                report = report._replace(doubt=cut.doubt, fixes=rejoining(trace, code, cut, earlier[-1].at))
            yield report
            break
