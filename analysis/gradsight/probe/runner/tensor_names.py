"""Finds a program's tensors and names them by the way there, such as `model.blocks.0.weight`.

The names let two runs be compared. They stay the same when a list becomes a `ModuleList`.
"""

from __future__ import annotations

import collections
import itertools
import types
from collections.abc import Container, Iterable, Iterator
from typing import Any

import torch

from .placeholders import Placeholder

_MOST_ITEMS, _MOST_OBJECTS, _DEEPEST = 256, 20_000, 24
_MODULE_TABLES = ("_parameters", "_modules", "_buffers")


def _parts(value: Any, user_modules: Container[str]) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, torch.nn.Module):
        state = vars(value)
        tables = [state.get(table, {}).items() for table in _MODULE_TABLES]
        rest = [(key, item) for key, item in state.items() if key not in _MODULE_TABLES]
        return itertools.chain(*tables, [(key, item) for key, item in rest if "hook" not in key])
    if isinstance(value, dict):
        return [pair for pair in itertools.islice(value.items(), _MOST_ITEMS) if type(pair[0]) in (str, int)]
    if isinstance(value, (list, tuple, collections.deque)):
        return enumerate(itertools.islice(value, _MOST_ITEMS))
    is_plain = type(value) is types.SimpleNamespace or type(value).__module__ in user_modules
    if is_plain and not isinstance(value, torch.optim.Optimizer):
        return list(getattr(value, "__dict__", {}).items())
    return ()


def walk(roots: Iterable[tuple[str, Any]], user_modules: Container[str] = ()) -> list[tuple[str, Any]]:
    """Each tensor once, under the first name that leads through a module, or else the first."""
    found: dict[int, tuple[str, Any, bool]] = {}
    seen: dict[int, Any] = {}

    def visit(name: str, value: Any, in_module: bool, depth: int) -> None:
        value = value.tensor_ if isinstance(value, Placeholder) else value
        if isinstance(value, torch.Tensor):
            if id(value) not in found or (in_module and not found[id(value)][2]):
                found[id(value)] = (name, value, in_module)
        elif id(value) not in seen and len(seen) < _MOST_OBJECTS and depth < _DEEPEST:
            parts = _parts(value, user_modules)
            if parts:
                seen[id(value)] = value
            for key, item in parts:
                inner = name if key == "_orig_mod" else f"{name}.{key}"  # as if it were not compiled
                visit(inner, item, in_module or isinstance(value, torch.nn.Module), depth + 1)

    for name, value in roots:
        visit(name, value, False, 0)
    return [(name, tensor) for name, tensor, _ in found.values()]


def tensors_in(value: Any) -> list[Any]:
    return [tensor for _, tensor in walk([("", value)])]


def variables(frames: Iterable[types.FrameType]) -> Iterator[tuple[str, Any]]:
    """The global and local variables of the frames, which are given outermost first."""
    for frame in frames:
        for scope in (frame.f_globals, frame.f_locals):
            yield from [(name, value) for name, value in scope.items() if not name.startswith("__")]
