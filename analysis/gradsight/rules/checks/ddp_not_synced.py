"""A model is wrapped in `DistributedDataParallel`, yet its gradients are not averaged over the processes.

DDP averages only after a forward pass through the wrapper, and only the parameters that required grad when it
was built. With `model.module(...)`, or a part that is unfrozen later, each process trains a copy of its own,
and nothing raises.

## Wrong

```python
import tempfile

import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

store = f"file://{tempfile.mkdtemp()}/store"
torch.distributed.init_process_group("gloo", init_method=store, rank=0, world_size=1)
model, averaged = DistributedDataParallel(nn.Linear(4, 1)), []
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model.register_comm_hook(None, lambda _, bucket: averaged.append(1) or allreduce_hook(None, bucket))
model.module(torch.rand(4)).sum().backward()
optimizer.step()
assert averaged
```

## Right

```python
import tempfile

import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

store = f"file://{tempfile.mkdtemp()}/store"
torch.distributed.init_process_group("gloo", init_method=store, rank=0, world_size=1)
model, averaged = DistributedDataParallel(nn.Linear(4, 1)), []
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model.register_comm_hook(None, lambda _, bucket: averaged.append(1) or allreduce_hook(None, bucket))
model(torch.rand(4)).sum().backward()
optimizer.step()
assert averaged
```

## Limits

Silent if the program reads the gradients, as it does to average them by hand. A call of the inner model is
reported only if the wrapper is never called with gradients on.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.evidence import is_fully_observed, reached_tensors, read_tensors, stepped_tensors
from gradsight.rules.optimizer_coverage import thaws_since
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.wording import named
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, DdpForward, DdpWrapped, Step
from gradsight.trace.graph import Node, Object
from gradsight.trace.trace import Trace


@rule(Family.LOOP, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    if not trace.partial:
        yield from _bypassed(trace)
        yield from _unfrozen_late(trace)


def _unfrozen_late(trace: Trace) -> Iterator[Violation]:
    averaged = {tensor for wrapped in trace.of(DdpWrapped) for tensor in wrapped.parameters}
    for wrapped in trace.of(DdpWrapped):
        thaws = {
            tensor: write
            for tensor, write in thaws_since(trace, wrapped.at.time).items()
            if wrapped.module in tensor.holders() and tensor not in averaged and tensor.optimizers
            if tensor in reached_tensors(trace) and tensor not in read_tensors(trace) and not tensor.escaped
        }
        # A later wrapper may cover them, though it is not certain that they require grad by then.
        is_last = all(
            other.at.time <= wrapped.at.time
            for other in trace.of(DdpWrapped)
            if other.module is wrapped.module
        )
        if thaws and is_last and trace.of(Step):
            first = min(thaws.values(), key=lambda write: write.at.time)
            yield Violation(
                first.at,
                f"this comes too late for DDP, which will not average {named([*thaws][::-1])}",
                "wrap the model again after unfreezing",
                [(first.at.span, ""), (wrapped.at.span, "this covers only what is trainable at that moment")],
                claims_absence=True,
            )


def _bypassed(trace: Trace) -> Iterator[Violation]:
    called = {forward.wrapper for forward in trace.of(DdpForward) if forward.at.mode.records is not False}
    for wrapped in trace.of(DdpWrapped):
        wrapper = wrapped.wrapper
        # A subclass or a framework may start the reduction in its own way.
        is_plain = wrapper.cls.span is None and wrapped.module.holder is wrapper
        if wrapper in called or wrapper.escaped or wrapper.outlives or not is_plain:
            continue
        trained = {t for t in wrapped.parameters if is_fully_observed(t) and t in stepped_tensors(trace)}
        if not read_tensors(trace).isdisjoint(trained):
            continue
        for backward in (b for b in trace.of(Backward) if b.accumulates and b.at.time > wrapped.at.time):
            uses = (
                n for n, sure in backward.reach.items() if sure and any(s.owner in trained for s in n.inputs)
            )
            if use := next(uses, None):
                call = _entry(use, wrapped.module)
                yield Violation(
                    backward.at,
                    "this runs the model without its DDP wrapper, so the processes share no gradients",
                    "call the wrapper itself; let `forward` dispatch to any other method that trains",
                    [
                        (call, ""),
                        (wrapped.at.span, "this averages gradients only after it has been called"),
                        (backward.at.span, "these gradients stay in one process"),
                    ],
                    span=call,
                    claims_absence=True,
                )
                break


def _entry(use: Node, module: Object) -> Span:
    """The outermost call of one of the module's methods on the way to the node."""
    calls = [frame.call for frame in use.at.frame.chain() if frame.receiver is module and frame.call]
    return calls[-1] if calls else use.at.span
