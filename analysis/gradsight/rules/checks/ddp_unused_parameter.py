"""`DistributedDataParallel` waits for the gradient of a parameter that the backward does not reach.

DDP averages the gradients once every parameter that required grad when it was built has one. If one stays
out, the next forward pass raises.

## Wrong

```python
import tempfile

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.spare = nn.Linear(4, 1), nn.Linear(4, 1)

    def forward(self, x):
        return self.body(x)


store = f"file://{tempfile.mkdtemp()}/store"
torch.distributed.init_process_group("gloo", init_method=store, rank=0, world_size=1)
model = DistributedDataParallel(Net())
for x in torch.rand(2, 4):
    model(x).sum().backward()
```

## Right

```python
import tempfile

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.spare = nn.Linear(4, 1), nn.Linear(4, 1)

    def forward(self, x):
        return self.body(x)


store = f"file://{tempfile.mkdtemp()}/store"
torch.distributed.init_process_group("gloo", init_method=store, rank=0, world_size=1)
net = Net()
net.spare.requires_grad_(False)
model = DistributedDataParallel(net)
for x in torch.rand(2, 4):
    model(x).sum().backward()
```

## Limits

Silent when `find_unused_parameters` or `static_graph` may be set, and for a parameter that some path may
reach, although a branch that the data chooses can fail in the same way.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Final

from gradsight.results.findings import Severity
from gradsight.rules.cuts import lost_parameters
from gradsight.rules.editing.configs import set_flag
from gradsight.rules.editing.cuts import rejoining
from gradsight.rules.editing.names import imported_name
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.evidence import between, possible_tensors
from gradsight.rules.reductions import reductions
from gradsight.rules.reporting import Cause, Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.rules.unreached import Part, explain, parts_of
from gradsight.trace.events import Backward, FlagWrite
from gradsight.trace.measurements import RunSummary
from gradsight.trace.trace import Trace

_UNFINISHED: Final = "Expected to have finished reduction in the prior iteration"


@rule(Family.NEVER_TRAINED, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    # A real run that has ended early still knows exactly what each backward reached.
    is_partial = trace.partial and not trace.of(RunSummary)
    for wrapped, backwards, following in reductions(trace):
        if wrapped.finds_unused is not False or following is None or is_partial:
            continue
        owners = {node.owner for backward in backwards for node in backward.reach if node.owner}
        reached = possible_tensors(owners)
        unreached = [t for t in wrapped.parameters if t not in reached and not (t.escaped or t.is_group)]
        if reached.isdisjoint(wrapped.parameters):
            continue  # the reduction never starts
        for part in parts_of(unreached, reached):
            advice, causes = _why(trace, code, part, backwards[-1])
            yield Violation(
                following.at,
                f"DDP still waits for the gradient of {part.name}, which the last backward did not reach",
                advice,
                [
                    *causes,
                    (wrapped.at.span, "this expects a gradient for every trainable parameter"),
                    (backwards[-1].at.span, "this backward leaves it out"),
                ],
                raises=_UNFINISHED,
                fixes=_fixes(trace, code, code.at(wrapped.at.span), part),
            )


def _why(trace: Trace, code: Code, part: Part, backward: Backward) -> tuple[str, Sequence[Cause]]:
    first = part.parameters[0]
    writes = [write for write in between(trace.of(FlagWrite), 0, backward.at.time) if write.tensor is first]
    if writes and writes[-1].value is False:
        return "freeze it before the model is wrapped", [
            (writes[-1].at.span, "it is frozen after the wrapping")
        ]
    for lost in lost_parameters(trace):
        if first in lost.parameters:
            return "keep the graph whole, or freeze this part before the wrapping", lost.diagnosis.causes
    found = explain(trace, code, part)
    return found.advice if found.is_slip else "remove it, or freeze it before the wrapping", [found.cause]


def _fixes(trace: Trace, code: Code, wrapping: SyntaxNode, part: Part) -> Fixes:
    for end, parameters, found in lost_parameters(trace):
        if part.parameters[0] in parameters:
            for one in filter(None, rejoining(trace, code, found, end.at)):
                yield one._replace(needs_intent=one.needs_intent or bool(found.doubt))
    if wrapping.is_a(ast.Call) and imported_name(wrapping.part("func")).endswith(".DistributedDataParallel"):
        edits = set_flag(trace, code, wrapping, "find_unused_parameters", True)
        yield fix("Pass `find_unused_parameters=True`", edits, intent=True)  # it leaves the part untrained
