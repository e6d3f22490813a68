"""The trace's records for the program's modules and optimizers, their classes and their names."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from typing import Any

import torch

from gradsight.recorder.call_stack import USER, CallStack, variables_of
from gradsight.recorder.records import WeakTable, amend
from gradsight.recorder.tensors import Graph
from gradsight.trace.graph import Class, Method, Object
from gradsight.trace.points import ProgramPoint

_MOST_ITEMS = 64  # of a container, in the search for names


def _qualified(cls: type) -> str:
    """By the name under which torch exports it, as the interpreter has it."""
    for package in ("torch.nn", "torch.optim", "torch.autograd", "torch.nn.parallel"):
        if vars(sys.modules[package]).get(cls.__name__) is cls:
            return f"{package}.{cls.__name__}"
    return f"{cls.__module__}.{cls.__name__}"


class Objects:
    def __init__(self, stack: CallStack, graph: Graph) -> None:
        self._stack, self._graph = stack, graph
        self._classes: dict[type, Class] = {}
        self.records: WeakTable[Object] = WeakTable()

    def path_of(self, cls: type) -> str | None:
        """The file that defines the class, if that is the user's."""
        functions = (getattr(member, "__func__", member) for member in vars(cls).values())
        paths = [
            function.__code__.co_filename for function in functions if type(function) is type(_qualified)
        ]
        paths.append(getattr(sys.modules.get(cls.__module__), "__file__", ""))
        return next((p for p in paths if p and self._stack.owner_of_file(p, cls.__module__) is USER), None)

    def class_of(self, cls: type) -> Class:
        if cls not in self._classes:
            own = [base for base in cls.__mro__ if base.__module__ != "builtins" and self.path_of(base)]
            path = self.path_of(cls)
            file = self._stack.file(path or "")
            node = file.class_named(cls.__qualname__)
            functions = [part for part in node.body if isinstance(part, ast.FunctionDef)] if node else []
            self._classes[cls] = Class(
                cls.__name__,
                node and file.header(node),
                frozenset(_qualified(base) for base in cls.__mro__[:-1] if base not in own),
                False,
                tuple(Method(function.name, file.header(function)) for function in functions),
                frozenset(name for base in own for name in vars(base)),
            )
        return self._classes[cls]

    def of(self, value: Any, at: ProgramPoint | None = None) -> Object:
        record = self.records.get(value)
        if record is None:
            cls = self.class_of(type(value))
            record = Object(cls, at or self._stack.now(), None, None, False, False, frozenset())
            self.records.put(value, record)
        return record

    def mark(self, value: Any, mark: str) -> None:
        record = self.of(value)
        if mark not in record.marks:
            amend(record, marks=record.marks | {mark})

    def name_by_variables(self) -> None:
        """Gives outermost modules, optimizers and lone tensors the name of a variable that holds them."""
        named: set[int] = set()
        for name, value in self._variables():
            record: Any = self.records.get(value)
            if isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf:
                record = self._graph.of(value).record
            if record is not None and record.holder is None and id(record) not in named:
                named.add(id(record))
                amend(record, name=record.name or name)

    def _variables(self) -> Iterator[tuple[str, Any]]:
        """Those of the user's running functions and their modules, then what they hold."""
        frames = [frame for frame, _ in reversed(self._stack.user_frames())]
        scopes = [*map(variables_of, frames), *{id(f.f_globals): f.f_globals for f in frames}.values()]
        pairs = [pair for scope in scopes for pair in list(scope.items()) if not pair[0].startswith("_")]
        yield from (pair for pair in pairs if pair[0] != "self")
        for name, value in pairs:
            if type(value) in (list, tuple, dict) and len(value) <= _MOST_ITEMS:
                items = value.items() if type(value) is dict else enumerate(value)
                yield from ((f"{name}.{key}", item) for key, item in items if type(key) in (str, int))
            elif not isinstance(value, (type, torch.nn.Module)) and self.path_of(type(value)):
                yield from list(getattr(value, "__dict__", {}).items())
