"""Converts between JSON and lsprotocol's classes as pygls does, but compiles less code to do it."""

from __future__ import annotations

from functools import cache
from typing import Any

import attrs
from cattrs import Converter
from lsprotocol import types
from pygls.protocol import default_converter

_ALWAYS_SENT = object()


class _Capabilities:
    """Reads the client's JSON in place. An editor declares a hundred classes' worth, and few are read."""

    def __init__(self, declared: dict[str, Any]) -> None:
        self._declared = declared

    def __getattr__(self, name: str) -> Any:
        value = self._declared.get(_json_name(name))
        return _Capabilities(value) if isinstance(value, dict) else value


def create_converter() -> Converter:
    converter: Converter = default_converter()  # type: ignore[no-untyped-call]
    converter.detailed_validation = False
    converter.register_unstructure_hook_func(attrs.has, _members)
    converter.register_structure_hook(types.ClientCapabilities, lambda data, _: _Capabilities({**data}))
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
        unsaid = _ALWAYS_SENT if types.is_special_property(kind, field.name) else field.default
        layout.append((_json_name(field.name), field.name, unsaid))
    return layout


def _json_name(name: str) -> str:
    first, *others = name.removesuffix("_").split("_")
    return first + "".join(map(str.title, others))
