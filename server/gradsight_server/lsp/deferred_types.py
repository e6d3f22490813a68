"""Imports lsprotocol so that each of its classes is built when it is first used.

attrs compiles methods for all 554 of them, which would be a third of the server's start. Few are needed.
"""

from __future__ import annotations

import sys
from typing import Any, get_type_hints

import attrs

_define = attrs.define


class _Unbuilt:
    """Stands for a member that attrs will add. Looking it up builds the class."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, cls: type) -> Any:
        _build(cls)
        return getattr(cls if instance is None else instance, self._name)


def _defer(cls: type) -> type:
    # An instance needs the first, and whatever inspects the class needs the second.
    for name in ("__init__", "__attrs_attrs__"):
        setattr(cls, name, _Unbuilt(name))
    return cls


def _build(cls: type) -> None:
    cls.__annotations__ = get_type_hints(cls, vars(sys.modules[cls.__module__]), {}, include_extras=True)
    _define(cls, slots=False, init=True, repr=False)  # with slots it would make a new class


def import_lsprotocol() -> None:
    """Call it before pygls is imported, and use the classes on one thread only."""
    if "lsprotocol.types" in sys.modules:
        return
    attrs.define = _defer  # type: ignore[assignment]
    try:
        import lsprotocol.types  # noqa: F401
    finally:
        attrs.define = _define
    from lsprotocol import _hooks

    _hooks._resolved_forward_references = True  # `_build` does it, where lsprotocol would build every class
