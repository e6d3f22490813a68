"""The trace's records for the program's modules and optimizers, and for their classes."""

from __future__ import annotations

import ast
import sys
from typing import Any

from gradsight.recorder.call_stack import USER, CallStack
from gradsight.recorder.records import WeakTable, amend
from gradsight.trace.graph import Class, Method, Object
from gradsight.trace.points import ProgramPoint


def qualified_name(cls: type) -> str:
    """By the name under which torch exports it, as the interpreter has it."""
    for package in ("torch.nn", "torch.optim", "torch.autograd", "torch.nn.parallel"):
        if vars(sys.modules[package]).get(cls.__name__) is cls:
            return f"{package}.{cls.__name__}"
    return f"{cls.__module__}.{cls.__name__}"


class Objects:
    def __init__(self, stack: CallStack) -> None:
        self._stack = stack
        self._paths: dict[type, str | None] = {}
        self._classes: dict[type, Class] = {}
        self.records: WeakTable[Object] = WeakTable()

    def path_of(self, cls: type) -> str | None:
        """The file that defines the class, if that is the user's."""
        if cls not in self._paths:
            self._paths[cls] = self._find_path(cls)
        return self._paths[cls]

    def _find_path(self, cls: type) -> str | None:
        functions = (getattr(member, "__func__", member) for member in vars(cls).values())
        paths = [
            function.__code__.co_filename for function in functions if type(function) is type(qualified_name)
        ]
        paths.append(getattr(sys.modules.get(str(cls.__module__)), "__file__", ""))
        return next(
            (p for p in paths if p and self._stack.owner_of_file(p, str(cls.__module__)) is USER), None
        )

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
                frozenset(qualified_name(base) for base in cls.__mro__[:-1] if base not in own),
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
