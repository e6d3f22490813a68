"""A loop freezes or unfreezes parameters by name, and its test tells none of them from the others.

The names are those of the attributes. A wrapper such as `DataParallel` puts `module.` before them, and a
submodule's own `named_parameters()` leaves its name out.

## Wrong

```python
import torch
from torch import nn

model = nn.ModuleDict({"encoder": nn.Linear(4, 4), "head": nn.Linear(4, 1)})
for name, parameter in model.named_parameters():
    if name.startswith("backbone"):
        parameter.requires_grad = False
assert not model.encoder.weight.requires_grad
```

## Right

```python
import torch
from torch import nn

model = nn.ModuleDict({"encoder": nn.Linear(4, 4), "head": nn.Linear(4, 1)})
for name, parameter in model.named_parameters():
    if name.startswith("encoder"):
        parameter.requires_grad = False
assert not model.encoder.weight.requires_grad
```

## Limits

Reported only where all the names are known, the test depends on nothing but the name and the patterns, and it
has the same outcome for every model that it is run on.
"""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.cuts import untracked_losses
from gradsight.rules.editing import variables
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.evidence import by_span
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.trace.events import FlagWrite, NamesListed
from gradsight.trace.trace import Trace


@rule(Family.MODES, Severity.WARNING)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    if trace.partial or untracked_losses(trace):  # `everything-frozen` tells that nothing is left to train
        return
    for listings in by_span(trace.of(NamesListed)):
        first, loop = listings[0], code.at(listings[0].at.span).statement
        tests = _name_tests(loop)
        if tests and all(_treats_all_alike(trace, code, listing, loop) for listing in listings):
            stems = dict.fromkeys(f"`{name.partition('.')[0]}`" for name in first.names)
            yield Violation(
                first.at,
                "this test has the same outcome for every parameter, so it picks out none",
                f"the names here begin with {textwrap.shorten(', '.join(stems), 100, placeholder=' …')}",
                [(tests[0].span, ""), (first.at.span, f"this gives names such as `{first.names[-1]}`")],
                span=tests[0].span,
                claims_absence=True,
            )


def _name_tests(loop: SyntaxNode) -> list[SyntaxNode]:
    """What decides a flag in `for name, parameter in ...`; empty unless each is a test of the name."""
    targets = loop.part("target").parts("elts") if loop.is_a(ast.For) else []
    if len(targets) != 2 or not loop.part("iter").is_call("named_parameters"):
        return []
    values = [
        a for call in loop.calls("requires_grad_") for a in (*call.parts("args"), *call.parts("keywords"))
    ]
    values += [
        v for one in loop.walk(ast.Assign) for t, v in variables.bindings(one) if t.name == "requires_grad"
    ]
    exits = list(loop.walk((ast.Continue, ast.Break)))
    branches = [one for start in (*values, *exits) for one in start.outwards() if one.is_a(ast.If)]
    tests = [branch.part("test") for branch in dict.fromkeys(branches) if loop.contains(branch)]
    tests += [value for value in values if not value.is_a(ast.Constant)]
    return tests if values and all(_compares_name(test, targets[0]) for test in tests) else []


def _compares_name(test: SyntaxNode, name: SyntaxNode) -> bool:
    """Whether it matches the name against at least one pattern, and depends on nothing else."""
    if test.is_a(ast.BoolOp):
        return all(_compares_name(part, name) for part in test.parts("values"))
    if test.is_a(ast.UnaryOp):
        return _compares_name(test.part("operand"), name)
    if test.is_call("any", "all") and (
        loops := [g for a in test.parts("args") for g in a.parts("generators")]
    ):
        patterns = variables.value_behind(loops[0].part("iter"))
        return bool(patterns.parts("elts")) and _compares_name(test.parts("args")[0].part("elt"), name)
    if test.is_call("startswith", "endswith") and test.receiver:
        return test.receiver.same_as(name)
    if test.is_a(ast.Compare):
        left, right = test.part("left"), variables.value_behind(test.parts("comparators")[0])
        is_literal = right.is_a(ast.Constant) or bool(right.parts("elts"))
        return test.parts("comparators")[0].same_as(name) or (left.same_as(name) and is_literal)
    return False


def _treats_all_alike(trace: Trace, code: Code, listing: NamesListed, loop: SyntaxNode) -> bool:
    """Whether the loop sets no flag at all, or certainly the same one on every parameter."""
    writes = [
        write
        for write in trace.of(FlagWrite)
        if write.at.frame is listing.at.frame and loop.contains(code.at(write.at.span))
    ]
    is_certain = all(write.at.condition is listing.at.condition for write in writes)
    values, tensors = {write.value for write in writes}, {write.tensor for write in writes}
    is_uniform = is_certain and values in ({True}, {False}) and len(tensors) == len(listing.names)
    return len(listing.names) > 1 and (not writes or is_uniform)
