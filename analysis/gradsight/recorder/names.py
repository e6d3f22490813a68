"""Names the modules and leaves that no module has registered, by the way there from a variable.

The names stay the same when a list becomes a `ModuleList`, so two versions of a program can be compared.
"""

from __future__ import annotations

import collections
import itertools
import types
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Callable

import torch

from gradsight.recorder.call_stack import variables_of
from gradsight.recorder.records import amend
from gradsight.recorder.tensors import is_plain
from gradsight.trace.graph import Object, Tensor

if TYPE_CHECKING:
    from gradsight.recorder.session import Recorder

MODULE_TABLES = ("_parameters", "_modules", "_buffers")
_MOST_ITEMS, _MOST_OBJECTS, _DEEPEST, _MOST_SEARCHES = 256, 20_000, 24, 48

Variables = Iterable[tuple[str, Any]]


def parts_of(
    value: Any, is_opened: Callable[[type], object] = lambda cls: False
) -> Iterable[tuple[Any, Any]]:
    """What a module or a container holds, or an object whose class `is_opened`."""
    kind = type(value)  # `isinstance` would run the program's own `__class__`
    if issubclass(kind, torch.nn.Module):
        state = vars(value)
        rest = [(key, item) for key, item in state.items() if key not in MODULE_TABLES and "hook" not in key]
        return [*(pair for table in MODULE_TABLES for pair in state.get(table, {}).items()), *rest]
    if issubclass(kind, dict):
        return [
            pair for pair in itertools.islice(dict.items(value), _MOST_ITEMS) if type(pair[0]) in (str, int)
        ]
    if issubclass(kind, tuple) or kind in (list, collections.deque):
        return list(enumerate(itertools.islice(value, _MOST_ITEMS)))
    if kind is types.SimpleNamespace or (
        not issubclass(kind, (type, torch.optim.Optimizer)) and is_opened(kind)
    ):
        return list(getattr(value, "__dict__", {}).items())
    return ()


def uncompiled(value: Any) -> Any:
    """The module inside the wrapper that `torch.compile` gives, which has no part in names."""
    is_wrapper = type(value).__name__ == "OptimizedModule" and issubclass(type(value), torch.nn.Module)
    return vars(value).get("_modules", {}).get("_orig_mod", value) if is_wrapper else value


def _full_name(module: Object) -> str:
    parts = [module]
    while (holder := parts[-1].holder) is not None and holder not in parts:
        parts.append(holder)
    return ".".join(part.name or part.cls.name for part in reversed(parts))


class Names:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._objects = recorder, recorder.objects
        self._searches = 0
        self._settled: set[Object | Tensor] = set()  # named by a path through a module
        self._seen: set[int] = set()
        self._open: list[Object] = []
        self.more_variables: Callable[[], Variables] = tuple

    def search(self, frames: Iterable[types.FrameType] | None = None) -> None:
        """From the user's frames, outermost first; by default those that are running."""
        self._searches += 1
        if frames is None:
            if self._searches > _MOST_SEARCHES:
                return
            frames = [frame for frame, _ in reversed(self._recorder.stack.user_frames())]
        scopes = [*map(variables_of, frames), *{id(f.f_globals): f.f_globals for f in frames}.values()]
        pairs = [*self.more_variables(), *(pair for scope in scopes for pair in list(scope.items()))]
        # A variable that holds the thing itself gives the best name, and `self` the worst.
        direct = (torch.Tensor, torch.nn.Module, torch.optim.Optimizer)
        for name, value in sorted(
            pairs, key=lambda pair: (pair[0] == "self", not issubclass(type(pair[1]), direct))
        ):
            if not name.startswith("_"):
                self._visit("" if name == "self" else name, value, 0)
        self._seen.clear()

    def _name(self, record: Object | Tensor, path: str) -> None:
        if record.holder is not None or record in self._settled or record in self._open or not path:
            return
        if self._open:
            self._settled.add(record)
        if self._open or not record.name:
            amend(record, name=path)

    def _visit(self, path: str, value: Any, depth: int) -> None:
        value = uncompiled(value)
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            if is_plain(value) and value.requires_grad and value.is_leaf:
                self._name(self._recorder.graph.of(value).record, path)
                if self._recorder.compares:
                    self._recorder.gradients.follow(value)
            return
        record = self._objects.records.get(value)
        if record is not None:
            self._name(record, path)
        if id(value) in self._seen or len(self._seen) > _MOST_OBJECTS or depth > _DEEPEST:
            return
        parts = parts_of(value, self._objects.path_of)
        if parts:
            self._seen.add(id(value))
        modules = [record] if record is not None and issubclass(kind, torch.nn.Module) else []
        path = _full_name(modules[0]) if modules else path
        self._open += modules
        for key, item in parts:
            self._visit(f"{path}.{key}" if path else str(key), item, depth + 1)
        del self._open[len(self._open) - len(modules) :]
