"""A real run ends in an error about gradients that no other rule explains.

Only `gradsight run` and `gradsight.watch` report this. The related places are those that the recording ties
to the error: a custom Function's `backward`, or the call of one that returns a view.

## Wrong

```python
import torch

x = torch.rand(3, requires_grad=True)
torch.special.zeta(x + 2, 2.0).sum().backward()
```

## Right

```python
import torch

x = torch.rand(3, requires_grad=True)
torch.special.zeta(2.0, x + 2).sum().backward()
```

## Limits

It knows torch's errors by their messages. Any other exception counts as the program's own.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.rules.torch_errors import is_autograd_error
from gradsight.trace.measurements import Crash
from gradsight.trace.trace import Trace


@rule(Family.OTHER, Severity.ERROR, needs_run=True)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for crash in trace.of(Crash):
        if is_autograd_error(crash.message):
            phrase = crash.message.partition(": ")[2].partition(". ")[0] or crash.message
            yield Violation(crash.at, "autograd raises an error here", "", crash.causes, raises=phrase)
