"""Under `DistributedDataParallel`, one backward marks a parameter as ready twice.

A reentrant `checkpoint` runs a backward of its own, so a parameter inside it is finished there. Any other use
of the parameter finishes it again. `find_unused_parameters=True` cannot see into such a checkpoint, and marks
its parameters as unused first.

## Wrong

```python
import tempfile

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        x = self.stem(x)
        for _ in range(2):
            x = checkpoint(self.block, x, use_reentrant=True)
        return x


store = f"file://{tempfile.mkdtemp()}/store"
torch.distributed.init_process_group("gloo", init_method=store, rank=0, world_size=1)
model = DistributedDataParallel(Net())
model(torch.rand(4)).sum().backward()
```

## Right

```python
import tempfile

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        x = self.stem(x)
        for _ in range(2):
            x = checkpoint(self.block, x, use_reentrant=False)
        return x


store = f"file://{tempfile.mkdtemp()}/store"
torch.distributed.init_process_group("gloo", init_method=store, rank=0, world_size=1)
model = DistributedDataParallel(Net())
model(torch.rand(4)).sum().backward()
```

## Limits

Silent when `static_graph` may be set, and when a use may not run.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.results.witness import NoError
from gradsight.rules.editing.expressions import set_keyword
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.reductions import reductions
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import Backward, Recomputed
from gradsight.trace.graph import Node, Tensor
from gradsight.trace.paths import ancestry
from gradsight.trace.trace import Trace
from gradsight.trace.tri import Tri


@rule(Family.LIFETIME, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    checkpoints = {output: event for event in trace.of(Recomputed) for output in event.outputs}
    for wrapped, (backward, *_), _ in reductions(trace) if checkpoints else ():
        passes = _passes(backward, checkpoints)
        for parameter in wrapped.parameters:
            uses = [] if parameter.is_group else passes.get(parameter, [])
            inner = next(filter(None, uses), None)
            if inner and (len(uses) > 1 or wrapped.finds_unused):
                also = "is used again" if len(uses) > 1 else "is hidden from `find_unused_parameters`"
                yield Violation(
                    backward.at,
                    f"DDP is told twice that `{parameter.full_name}` is ready: it is inside a reentrant "
                    f"checkpoint, and {also}",
                    "pass `use_reentrant=False` to `checkpoint`",
                    [
                        (inner.at.span, "this runs a backward of its own"),
                        (wrapped.at.span, "this expects one gradient for each parameter"),
                    ],
                    raises="Expected to mark a variable ready only once",
                    fixes=_fixes(code.at(inner.at.span)),
                    # The error ends the backward halfway, so the gradients before it are incomplete.
                    witness=NoError(code.at(backward.at.span).span, keeps_gradients=False),
                )
                break


def _passes(backward: Backward, checkpoints: dict[Node, Recomputed]) -> dict[Tensor, list[Recomputed | None]]:
    """For each leaf, the checkpoints whose backward certainly finishes it; None is the outer backward."""
    found: dict[Tensor, list[Recomputed | None]] = {}
    inner = {checkpoints[node]: None for node in ancestry(backward.roots, _is_certain) if node in checkpoints}
    for event in (None, *inner):
        starts = [output.inputs[0] for output in event.outputs] if event else list(backward.roots)
        seen = {*starts, *(event.inputs if event else ())}
        for node in starts:
            if node.is_leaf and node.owner:
                found.setdefault(node.owner, []).append(event)
            nested = checkpoints.get(node)
            sources = nested.inputs if nested else [source for source, live in node.edges() if live]
            starts += [source for source in dict.fromkeys(sources) if source not in seen]
            seen.update(sources)
    return found


def _is_certain(node: Node, source: Node, live: Tri) -> bool:
    return bool(live) or node.operator == "checkpoint"


def _fixes(call: SyntaxNode) -> Fixes:
    if call.is_call("checkpoint", "checkpoint_sequential"):
        yield fix("Pass `use_reentrant=False`", set_keyword(call, "use_reentrant", "False"))
