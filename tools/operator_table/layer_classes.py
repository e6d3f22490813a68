"""Reads each `torch.nn` layer's ancestors, signatures and, where `forward` is one call, that call."""

from __future__ import annotations

import ast
import inspect
import textwrap
from typing import Any

import torch

from gradsight.semantics.operators.binding import ANYTHING, Parameter, Signature
from tools.operator_table.signatures import python_signature

_RENAMED = {"norm": "p"}  # an attribute that holds a constructor argument of another name


def describe(layer: type[torch.nn.Module]) -> list[Any]:
    """The stored form of `table.LayerClass`."""
    forward = _without_self(layer.forward)
    return [_bases(layer), _stored(_constructor(layer)), _stored(forward), _recipe(layer)]


def _constructor(layer: type[torch.nn.Module]) -> Signature:
    if not issubclass(layer, torch.nn.RNNBase):
        return _without_self(layer.__init__)
    _mode, *passed_on = _without_self(torch.nn.RNNBase.__init__)
    if layer is torch.nn.RNN:
        passed_on.insert(3, Parameter("nonlinearity", ANYTHING, "tanh"))
    return tuple(passed_on)


def _without_self(method: Any) -> Signature:
    return python_signature(method)[1:]


def _stored(signature: Signature) -> list[Any]:
    return [list(parameter) for parameter in signature]


def _bases(layer: type) -> list[str]:
    """Each ancestor under its defining module, and under `torch.nn` if it is exported there."""
    found = []
    for ancestor in layer.__mro__[:-1]:
        if ancestor is not layer and getattr(torch.nn, ancestor.__name__, None) is ancestor:
            found.append(f"torch.nn.{ancestor.__name__}")
        found.append(f"{ancestor.__module__}.{ancestor.__name__}")
    return found


def _recipe(layer: type[torch.nn.Module]) -> list[Any] | None:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(layer.forward))).body
    *checks, last = definition.body
    if (
        not all(map(_only_checks, checks))
        or not isinstance(last, ast.Return)
        or not isinstance(last.value, ast.Call)
    ):
        return None
    made = last.value
    owner, _, short = ast.unparse(made.func).rpartition(".")
    prefix = {"F": "torch.nn.functional", "torch": "torch", "input": "torch.Tensor"}.get(owner)
    if prefix is None:
        return None
    args = ([made.func.value] if owner == "input" else []) + made.args
    keywords = [[keyword.arg, _source(keyword.value)] for keyword in made.keywords]
    return [f"{prefix}.{short}", list(map(_source, args)), keywords]


def _only_checks(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return not statement.orelse and all(isinstance(inner, ast.Raise) for inner in statement.body)
    return isinstance(statement, ast.Expr) and (
        isinstance(statement.value, ast.Constant) or "_check_" in ast.unparse(statement)
    )


def _source(node: ast.expr) -> list[Any]:
    match node:
        case ast.Name(id=name):
            return ["argument", name]
        case ast.Attribute(value=ast.Name(id="self"), attr=name):
            return ["self", _RENAMED.get(name, name)]
        case ast.Call(func=ast.Name(id="float"), args=[inner]):
            return _source(inner)
    return ["constant", ast.literal_eval(node)]
