"""Calls a definition that nothing in its file calls, with synthesized arguments."""

from __future__ import annotations

import ast
import inspect
import textwrap
import types
from typing import Any

import torch
from torch import nn

from .stand_ins import StandIns
from .watchpoints import tensors_in

_STEPS = 3
_SIMPLE = {"float": 0.1, "bool": True}


def drive(module: types.ModuleType, definition: str, world: StandIns) -> None:
    """`definition` is a function, a class or `Class.method`. What it returns is trained on, if it can be."""
    name, _, method = definition.partition(".")
    target = getattr(module, name)
    owner = None
    if isinstance(target, type) and issubclass(target, torch.autograd.Function):
        _drive_function(target, world)
        return
    if isinstance(target, type):
        start = inspect.getattr_static(target, "__init__")
        owner = world.made[name] = target(**_arguments(start, world, constructing=True))
        if method in ("", "__init__", "forward"):
            if not isinstance(owner, nn.Module) or type(owner).forward is nn.Module.forward:
                return
            method = "forward"
        target = getattr(owner, method)
    if not callable(target):
        return  # a property has run already
    parameters = list(owner.parameters()) if isinstance(owner, nn.Module) else []
    optimizer = torch.optim.SGD(parameters, lr=0.01) if parameters and method == "forward" else None
    for _ in range(_STEPS):
        arguments = _arguments(target, world, constructing=False)
        result = owner(*arguments.values()) if optimizer and callable(owner) else target(**arguments)
        if inspect.isgenerator(result):
            result = next(result, None)
        if optimizer:
            optimizer.zero_grad()
            _train_on(result)
            optimizer.step()
        elif not _runs_backward(target):
            _train_on(result)
        else:
            return  # it is a training loop or a step; a second call would meet new stand-ins


def _drive_function(function: Any, world: StandIns) -> None:
    count = len(inspect.signature(function.forward).parameters) - 1
    world.made["input"] = torch.rand(world.count, world.count, requires_grad=True)
    _train_on(function.apply(world.made["input"], *[torch.tensor(0.5)] * (count - 1)))


def _train_on(result: Any) -> None:
    tracked = [] if isinstance(result, nn.Module) else [t for t in tensors_in(result) if t.grad_fn]
    if tracked:
        sum(((tensor.float() - 0.5) ** 2).mean() for tensor in tracked).backward()  # type: ignore[union-attr]


def _tree(function: Any) -> ast.AST:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError):
        return ast.Pass()


def _runs_backward(function: Any) -> bool:
    return any(getattr(node, "attr", "") in ("backward", "step") for node in ast.walk(_tree(function)))


def _arguments(function: Any, world: StandIns, constructing: bool) -> dict[str, Any]:
    """Values for the required parameters: sizes for a constructor's plain ones, else placeholders."""
    objects = set()
    for node in ast.walk(_tree(function)):
        for field in ("value", "func", "iter"):
            part = getattr(node, field, None)
            if isinstance(part, ast.Name) and not isinstance(node, (ast.Assign, ast.keyword)):
                objects.add(part.id)
    arguments: dict[str, Any] = {}
    for parameter in list(inspect.signature(function).parameters.values())[constructing:]:
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is not parameter.empty or variadic:
            continue
        annotation = getattr(parameter.annotation, "__name__", parameter.annotation)
        plain = constructing and parameter.annotation is parameter.empty and parameter.name not in objects
        if annotation == "int" or (plain and not _is_only_stored(function, parameter.name)):
            arguments[parameter.name] = world.count
        else:
            arguments[parameter.name] = _SIMPLE.get(annotation) or world.placeholder(
                parameter.name, given=True
            )
    return arguments


def _is_only_stored(function: Any, name: str) -> bool:
    nodes = list(ast.walk(_tree(function)))
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
    values = [node.value for node in nodes if isinstance(node, ast.Assign)]
    stored = [part for value in values for part in getattr(value, "elts", [value])]
    return all(use in stored for use in uses)
