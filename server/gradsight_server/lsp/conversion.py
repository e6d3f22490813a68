"""Converts between JSON and lsprotocol's classes as pygls does, but compiles less code to do it."""

from __future__ import annotations

from functools import cache
from typing import Any

import attrs
from cattrs import Converter
from lsprotocol import types
from pygls.protocol import default_converter

_ALWAYS_SENT = object()


def create_converter() -> Converter:
    converter: Converter = default_converter()  # type: ignore[no-untyped-call]
    converter.detailed_validation = False
    converter.register_unstructure_hook_func(attrs.has, _members)
    return converter


def _members(message: Any) -> dict[str, Any]:
    """One level only: pygls's JSON encoder comes back for each object inside."""
    kind: type = type(message)
    values = ((key, getattr(message, name), unsaid) for key, name, unsaid in _layout(kind))
    return {key: value for key, value, unsaid in values if value != unsaid}


@cache
def _layout(kind: Any) -> list[tuple[str, str, object]]:
    """Each field's name in JSON, its name here, and the value that goes without saying."""
    layout = []
    for field in attrs.fields(kind):
        first, *others = field.name.removesuffix("_").split("_")
        unsaid = _ALWAYS_SENT if types.is_special_property(kind, field.name) else field.default
        layout.append((first + "".join(map(str.title, others)), field.name, unsaid))
    return layout
