"""Copies arguments that are plain data, and describes them in words that mean the same in every run."""

from __future__ import annotations

from gradsight.domain.values import (
    TRUTH,
    Const,
    External,
    Items,
    Kind,
    List,
    OptionDefault,
    Tuple,
    Union,
    Unknown,
    Value,
)


class NotPlain(Exception):
    pass


class PlainArguments:
    """A copy holds nothing that its description leaves out."""

    def __init__(self) -> None:
        self.copies: dict[Value, Value] = {}  # of those that have an identity
        self.description: list[object] = []

    def copy(self, value: Value) -> Value:
        """Raises `NotPlain`."""
        if isinstance(value, Const):
            options = (value.options, value.is_verbatim) if type(value) is OptionDefault else ()
            self.description.append((value.value, *options))
            return value
        if type(value) is External:
            self.description.append(value.name)
            return value
        if value in self.copies:
            self.description.append(list(self.copies).index(value))
        else:
            self.copies[value] = self._new(value)
        return self.copies[value]

    def _new(self, value: Value) -> Value:
        if type(value) is Unknown and value.kind not in (Kind.ANY, Kind.BATCH) and value.node is None:
            copy, truth = Unknown(0, value.kind, value.reason), value.slots.get(TRUTH)
            copy.least, copy.from_caller = value.least, value.from_caller
            copy.slots.update({} if truth is None else {TRUTH: truth})
            self.description.append([value.kind.name, value.reason, value.least, value.from_caller, truth])
            return copy
        if type(value) is Union:
            self.description.append(["either", len(value.options)])
            return Union(tuple(map(self.copy, value.options)))
        if (type(value) is List or (type(value) is Tuple and not value.fields)) and value.items.exact:
            self.description.append([getattr(value, "kind", "tuple"), len(value.items.values)])
            items = Items.of(map(self.copy, value.items.values))
            return List(0, items, 0, value.kind) if type(value) is List else Tuple(items)
        raise NotPlain
