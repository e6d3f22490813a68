"""Gives a symbolic module what its installed class declares: children, methods under `no_grad`, results."""

from __future__ import annotations

from functools import partial

from gradsight.domain.tensors import Meta, Tensor
from gradsight.domain.values import TRUE, Const, Instance, Kind, Unknown, Value, Wrapper
from gradsight.resolve.installed import Installed
from gradsight.semantics.autograd.modes import with_grad
from gradsight.semantics.escapes import opaque_result
from gradsight.semantics.host import Arguments, Host, as_str
from gradsight.semantics.nn.registration import IS_MODULE
from gradsight.semantics.nn.symbolic import DECLARED, FIRST_FIELD, run_symbolic
from gradsight.semantics.plain_calls import is_used
from gradsight.semantics.registry import MODULE
from gradsight.semantics.tensors.state import GROUP


def _member(cx: Host, owner: Instance | Unknown, name: str) -> Installed | None:
    declared = as_str(owner.slots.get(DECLARED))
    return cx.installed.describe(f"{declared}().{name}") if declared else None


def declare_module(value: Value, lineage: tuple[str, ...]) -> None:
    """Notes that an unknown value is an instance of the first of these classes, if that is a module."""
    if type(value) is Unknown and value.kind is Kind.ANY and value.tensor is None and MODULE in lineage:
        value.slots[IS_MODULE] = TRUE
        if not lineage[0].startswith("torch."):
            value.slots[DECLARED] = Const(lineage[0])


def _run(cx: Host, module: Instance, method: Installed | None, arguments: Arguments) -> Value:
    run = partial(run_symbolic, cx, module, arguments)
    result = with_grad(cx, False, "no_grad", run) if method and method.is_under_no_grad else run()
    if method is not None and type(result) is Unknown and result.node is not None:
        if method.returns[:1] == ("torch.Tensor",):
            return Tensor(cx.heap.epoch, result.node, Meta(None, None, None, None))
        if method.fields:
            result.slots[FIRST_FIELD] = Const(method.fields[0])
    return result


def run_declared(cx: Host, module: Instance, arguments: Arguments) -> Value:
    """The `forward` of a symbolic module."""
    return _run(cx, module, _member(cx, module, "forward"), arguments)


def as_declared(cx: Host, owner: Instance | Unknown, name: str, attribute: Unknown) -> Value:
    """An attribute that the program reads for the first time."""
    member = _member(cx, owner, name)
    if member is None:
        return attribute
    if member.kind == "instance":
        declare_module(attribute, member.ancestors)
    if not (member.is_under_no_grad and type(owner) is Instance and GROUP in owner.slots):
        return attribute

    def call(cx: Host, arguments: Arguments) -> Value:
        if is_used(cx):  # a method whose result is dropped is called for what it changes
            return _run(cx, owner, member, arguments)
        return opaque_result(cx, f"`{name}` is not followed", [owner, *arguments.values()])

    return Wrapper(call, (owner,), binds=False)
