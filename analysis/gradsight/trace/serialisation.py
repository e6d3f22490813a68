"""A trace to JSON and back. Records with identity go in a table, since they are shared and form cycles."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from enum import Enum
from types import MappingProxyType
from typing import Any

from gradsight.source.spans import Span
from gradsight.trace import events, gradients, graph, measurements, observations, options, points
from gradsight.trace.trace import Trace

_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for module in (events, gradients, graph, measurements, observations, options, points)
    for kind in (Span, Trace, *vars(module).values())
    if isinstance(kind, type) and kind.__module__.startswith("gradsight.")
}


def to_json(trace: Trace) -> str:
    records: list[Any] = [trace]
    numbers = {id(trace): 0}

    def plain(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            if id(value) not in numbers:
                numbers[id(value)] = len(records)
                records.append(value)
            return {"record": numbers[id(value)]}
        if isinstance(value, Enum):
            return {type(value).__name__: [value.value]}
        if isinstance(value, Mapping):
            return {"mapping": [plain(item) for item in value.items()]}
        if isinstance(value, (tuple, frozenset)):
            return {type(value).__name__: [plain(item) for item in value]}
        return value

    def row(record: Any) -> list[Any]:
        names = (field.name for field in dataclasses.fields(record))
        return [type(record).__name__, {name: plain(getattr(record, name)) for name in names}]

    rows = [row(record) for record in records]  # the table grows while it is written
    return json.dumps(rows, separators=(",", ":"))


def from_json(text: str, relocate: Callable[[Span], Span] = lambda span: span) -> Trace:
    """Builds only the classes of a trace. `relocate` is applied to each span."""
    span_of = functools.cache(lambda *fields: relocate(Span(*fields)))
    rows = json.loads(text)
    records = [object.__new__(_CLASSES[name]) for name, _ in rows]

    def built(plain: Any) -> Any:
        if not isinstance(plain, dict):
            return plain
        ((tag, content),) = plain.items()
        if tag == "record":
            return records[content]
        if tag == "Span":
            return span_of(*content)
        items = [built(item) for item in content]
        if tag == "mapping":
            return MappingProxyType(dict(items))
        return (
            tuple(items)
            if tag == "tuple"
            else frozenset(items)
            if tag == "frozenset"
            else _CLASSES[tag](*items)
        )

    for record, (_, fields) in zip(records, rows):
        vars(record).update({key: built(value) for key, value in fields.items()})
    trace: Trace = records[0]
    return trace
