"""A custom backward is written in a way that autograd rejects or ignores.

The `backward` of a `torch.autograd.Function` must return one value for each argument of `apply`. It must also
use the gradient that it is given, and `save_for_backward` takes only tensors. A Function is used through
`apply`, not as an instance or by calling `forward`. On an `nn.Module`, a method named `backward` is never
called by autograd.

## Wrong

```python
import torch


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        return x * factor

    @staticmethod
    def backward(ctx, grad):
        return grad


Scale.apply(torch.ones(2, requires_grad=True), 3).sum().backward()
```

## Right

```python
import torch


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        return x * factor

    @staticmethod
    def backward(ctx, grad):
        return grad, None


Scale.apply(torch.ones(2, requires_grad=True), 3).sum().backward()
```

## Limits

The values of the gradients are not checked; use `torch.autograd.gradcheck` for that.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.reporting import Family, Violation, rule
from gradsight.rules.syntax import Code
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, ClassDefined, FunctionApplied, NumberSaved
from gradsight.trace.graph import Class, Method
from gradsight.trace.trace import Trace


def _ignored_backward(code: Code, cls: Class) -> Method | None:
    """A `backward(self, grad)` on a module that has no layers, and that nothing in its file calls."""
    methods = {method.name.rpartition(".")[2]: method for method in cls.methods}
    backward = methods.get("backward")
    if (
        backward is None
        or "forward" not in methods
        or cls.open
        or "torch.nn.Module" not in cls.ancestors
        or not cls.span
    ):
        return None
    definition = code.definition(backward.span).node
    body = list(ast.walk(definition))
    returns = any(
        isinstance(node, ast.Return) and node.value is not None and not isinstance(node.value, ast.Tuple)
        for node in body
    )
    lines = code.file(cls.span).lines
    builds = any(
        re.search(r"nn\.[A-Z]", line)
        for line in lines[cls.span.line : code.definition(cls.span).node.end_lineno]
    )
    called = any(re.search(r"\.backward\(\s*[^)\s=]+\s*[,)]|\.backward\b(?!\()", line) for line in lines)
    return backward if len(definition.args.args) == 2 and returns and not builds and not called else None


def _returns(code: Code, definition: Span) -> list[Span]:
    return [one.span for one in code.definition(definition).walk(ast.Return)]


def _ignores_upstream(code: Code, backward: Span) -> bool:
    node = code.definition(backward).node
    if not isinstance(node, ast.FunctionDef) or len(node.args.args) != 2:
        return False
    names = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
    reads_saved = any(name.id == node.args.args[0].arg for name in names)
    is_constant = any(
        call.name.endswith(("_like", "zeros")) for call in code.definition(backward).walk(ast.Call)
    )
    return reads_saved and not is_constant and all(name.id != node.args.args[1].arg for name in names)


def _silent_mistakes(code: Code, applied: FunctionApplied) -> Iterator[Violation]:
    name, backward = applied.cls.name, applied.backward
    if backward is not None and applied.bypassed:
        yield Violation(
            applied.at,
            f"`{name}.forward` is called directly, so autograd never calls its `backward`",
            f"call `{name}.apply(...)`",
            [(backward, "this is bypassed")],
            variant="direct",
        )
    elif backward is not None and applied.wide_output and False in (applied.returned or ()):
        if _ignores_upstream(code, backward):
            yield Violation(
                applied.at,
                f"`{name}.backward` ignores the gradient that it is given, so the chain rule is broken",
                "multiply the local derivative by it",
                [(site, "this does not depend on it") for site in _returns(code, backward)[:1]],
                variant="upstream",
                span=backward,
            )


@rule(Family.OTHER, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for applied in trace.of(FunctionApplied):
        name, returned = applied.cls.name, applied.returned
        yield from _silent_mistakes(code, applied)
        if applied.as_instance:
            message = f"`{name}` is called as an instance"
            yield Violation(
                applied.at,
                message,
                f"call `{name}.apply(...)`",
                raises="Legacy autograd function",
                variant="instance",
            )
        elif (
            returned is not None
            and applied.backward is not None
            and any(flag is not False for flag in applied.tracked)
        ):
            if len(returned) < applied.inputs or False in returned[applied.inputs :]:
                failing = next(
                    (b for b in trace.of(Backward) if any(n.label == f"{name}.apply" for n in b.reach)), None
                )
                yield Violation(
                    (failing or applied).at,
                    f"`{name}.backward` returns {len(returned)} gradient{'s' * (len(returned) != 1)} for "
                    f"{applied.inputs} inputs",
                    "return one value for each argument of `apply`, and None for those without a gradient",
                    [
                        (applied.backward, "this returns the wrong number of values"),
                        *((site, "they are returned here") for site in _returns(code, applied.backward)[-1:]),
                        (applied.at.span, "the inputs are given here"),
                    ],
                    raises="returned an incorrect number of gradients" if failing else "",
                    variant="count",
                    span=None if failing else applied.backward,
                )
    if any(flag is not False for applied in trace.of(FunctionApplied) for flag in applied.tracked):
        for saved in trace.of(NumberSaved):
            yield Violation(
                saved.at,
                "`save_for_backward` is given a value that is no tensor",
                "keep it as an attribute of the context",
                [
                    (saved.at.span, ""),
                    *((call, "`apply` raises here") for call in [saved.at.frame.call] if call),
                ],
                raises="save_for_backward can only save variables",
                variant="number",
            )
    for defined in trace.of(ClassDefined):
        if (method := _ignored_backward(code, defined.cls)) is not None:
            yield Violation(
                defined.at,
                f"`{defined.cls.name}` is a module, so autograd never calls its `backward`",
                "derive it from `torch.autograd.Function`, and use `apply`",
                span=method.span,
                variant="module",
            )
