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
from collections.abc import Iterator

from gradsight.results.findings import Severity
from gradsight.rules.editing import variables
from gradsight.rules.editing.expressions import replace, wrap
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.reporting import Family, Fixes, Violation, fix, rule
from gradsight.rules.syntax import Code
from gradsight.source.spans import Span
from gradsight.trace.events import Backward, ClassDefined, FunctionApplied, NumberSaved, Store
from gradsight.trace.graph import Class
from gradsight.trace.labels import MODULE
from gradsight.trace.trace import Trace
from gradsight.trace.tri import Tri


@rule(Family.OTHER, Severity.ERROR)
def check(trace: Trace, code: Code) -> Iterator[Violation]:
    for applied in trace.of(FunctionApplied):
        name, call = applied.cls.name, code.at(applied.at.span)
        if applied.as_instance:
            yield Violation(
                applied.at,
                f"`{name}` is called as an instance",
                f"call `{name}.apply(...)`",
                raises="Legacy autograd function",
                fixes=_applying(call, applied),
            )
        elif applied.backward and applied.bypassed:
            yield Violation(
                applied.at,
                f"`{name}.forward` is called directly, so autograd never calls its `backward`",
                f"call `{name}.apply(...)`",
                [(applied.backward, "this is bypassed")],
                fixes=_applying(call, applied),
            )
        elif applied.backward and applied.returned is not None:
            yield from _faults_of_backward(trace, code, applied, applied.backward, applied.returned)
    if any(flag is not False for applied in trace.of(FunctionApplied) for flag in applied.tracked):
        for saved in trace.of(NumberSaved):
            yield Violation(
                saved.at,
                "`save_for_backward` is given a value that is no tensor",
                "keep it as an attribute of the context",
                [(saved.at.span, ""), (saved.at.frame.call or saved.at.span, "`apply` raises here")],
                raises="save_for_backward can only save variables",
            )
    for defined in trace.of(ClassDefined):
        if method := _backward_of_module(trace, code, defined.cls):
            yield Violation(
                defined.at,
                f"`{defined.cls.name}` is a module, so autograd never calls its `backward`",
                "derive it from `torch.autograd.Function`, and use `apply`",
                span=method,
            )


def _faults_of_backward(
    trace: Trace, code: Code, applied: FunctionApplied, header: Span, returned: tuple[Tri, ...]
) -> Iterator[Violation]:
    name, backward = applied.cls.name, code.definition(header)
    returns = list(backward.walk(ast.Return))
    if applied.wide_output and False in returned and _ignores_its_gradient(backward):
        yield Violation(
            applied.at,
            f"`{name}.backward` ignores the gradient that it is given, so the chain rule is broken",
            "multiply the local derivative by it",
            [(one.span, "this does not depend on it") for one in returns[:1]],
            span=header,
        )
    is_miscounted = len(returned) < applied.inputs or False in returned[applied.inputs :]
    if is_miscounted and any(flag is not False for flag in applied.tracked):
        failing = next(
            (b for b in trace.of(Backward) if any(n.label == f"{name}.apply" for n in b.reach)), None
        )
        count = f"{len(returned)} gradient{'s' * (len(returned) != 1)}"
        yield Violation(
            (failing or applied).at,
            f"`{name}.backward` returns {count} for {applied.inputs} inputs",
            "return one value for each argument of `apply`, and None for those without a gradient",
            [
                (header, "this returns the wrong number of values"),
                *((one.span, "they are returned here") for one in returns[-1:]),
                (applied.at.span, "the inputs are given here"),
            ],
            raises="returned an incorrect number of gradients" if failing else "",
            span=None if failing else header,
            fixes=_padding(returns, applied.inputs),
        )


def _ignores_its_gradient(backward: SyntaxNode) -> bool:
    """Whether it computes from its context alone. A constant result may be meant."""
    if not backward.is_a(ast.FunctionDef) or len(backward.node.args.args) != 2:
        return False
    context, gradient = (argument.arg for argument in backward.node.args.args)
    names = {use.name for use in backward.walk(ast.Name, into_functions=True)}
    is_constant = any(call.name.endswith(("_like", "zeros")) for call in backward.walk(ast.Call))
    return context in names and gradient not in names and not is_constant


def _backward_of_module(trace: Trace, code: Code, cls: Class) -> Span | None:
    """A `backward(self, grad)` on a module that has no layers, and that nothing in its file calls."""
    methods = dict(cls.methods)
    if cls.open or MODULE not in cls.ancestors or not {"forward", "backward"} <= methods.keys():
        return None
    backward = code.definition(methods["backward"])
    results = [one.part("value") for one in backward.walk(ast.Return) if one.node.value]
    if len(backward.node.args.args) != 2 or all(result.is_a(ast.Tuple) for result in results):
        return None
    has_layers = any(s.owner.cls is cls and (s.brought or s.node is None) for s in trace.of(Store))
    users = (use.parent or use for use in code.attributes(methods["backward"], "backward"))
    is_called = any(not user.is_call("backward") or user.node.args for user in users)
    return None if has_layers or is_called else methods["backward"]


def _applying(call: SyntaxNode, applied: FunctionApplied) -> Fixes:
    if not call.is_a(ast.Call):
        return
    callee = call.part("func")
    instance = variables.value_behind(callee)
    if applied.bypassed and call.receiver and call.node.args:
        operands = ", ".join(operand.text for operand in call.parts("args")[1:])
        yield fix("Call `apply`", replace(call, f"{call.receiver.text}.apply({operands})"))
    elif instance.is_a(ast.Call) and not instance.node.args and not instance.node.keywords:
        yield fix("Call `apply`", replace(callee, f"{instance.part('func').text}.apply"))


def _padding(returns: list[SyntaxNode], wanted: int) -> Fixes:
    values = [one.part("value") for one in returns if one.node.value]
    results = [value.parts("elts") if value.is_a(ast.Tuple) else [value] for value in values]
    padding = [wrap(items[-1], "", ", None" * (wanted - len(items))) for items in results if items]
    yield fix("Return `None` for the other arguments", *padding)
