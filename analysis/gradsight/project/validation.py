"""Checks parsed TOML or JSON against a typed schema, with cattrs, and says where it is wrong."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints, is_typeddict

from cattrs import (
    BaseValidationError,
    ClassValidationError,
    Converter,
    ForbiddenExtraKeysError,
    IterableValidationError,
)
from cattrs.cols import list_structure_factory

T = TypeVar("T")
Keys = tuple[str | int, ...]  # from the top of the document down to a value
Hook = Callable[[Any, Any], Any]

MISSING = object()


class Mismatch(Exception):
    """A value is not of the `expected` type."""

    def __init__(self, expected: Any, found: object, keys: Keys = ()) -> None:
        self.expected, self.found, self.keys = expected, found, keys


class UnknownKey(Exception):
    def __init__(self, keys: Keys, known: list[str]) -> None:
        self.keys, self.known = keys, known


def _exactly(value: object, kind: type[T]) -> T:
    """A hook that replaces cattrs's own, which would turn `"no"` into true and `None` into text."""
    if type(value) is not kind:
        raise Mismatch(kind, value)
    return value


def validate(data: object, schema: type[T], *, closed: bool) -> T:
    """Raises `Mismatch` for the first wrong value, and if the schema is `closed`, `UnknownKey`."""
    try:
        return _converter(closed).structure(data, schema)
    except BaseValidationError as errors:
        raise _first_mistake(errors, ()) from None


def _converter(closed: bool) -> Converter:
    converter = Converter(forbid_extra_keys=closed)
    for kind in (str, bool, int):
        converter.register_structure_hook(kind, _exactly)
    converter.register_structure_hook(float, _number)
    converter.register_structure_hook_func(_is_a(Literal), _choice)
    register = converter.register_structure_hook_factory
    register(_is_a(list), lambda hint: _only(list, list_structure_factory(hint, converter)))
    register(_is_a(dict), lambda hint: _only(dict, converter.gen_structure_mapping(hint)))
    register(is_typeddict, lambda hint: _only(dict, converter.gen_structure_typeddict(hint)))
    return converter


def _is_a(origin: object) -> Callable[[object], bool]:
    return lambda hint: get_origin(hint) is origin


def _only(container: type, hook: Hook) -> Hook:
    """Left alone, cattrs would take a string for a list of its characters."""

    def checked(value: object, hint: Any) -> Any:
        if not isinstance(value, container):
            raise Mismatch(hint, value)
        return hook(value, hint)

    return checked


def _number(value: object, hint: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise Mismatch(hint, value)
    return value


def _choice(value: object, hint: Any) -> object:
    if value not in get_args(hint):
        raise Mismatch(hint, value)
    return value


def _first_mistake(error: Exception, keys: Keys, hint: Any = None) -> Exception:
    match error:
        case ClassValidationError():
            fields, others = error.group_exceptions()
            if others:
                return _first_mistake(others[0], keys)
            inner, field = fields[0]
            return _first_mistake(inner, (*keys, field.name), field.type)
        case IterableValidationError():
            inner, item = error.group_exceptions()[0][0]
            return _first_mistake(inner, (*keys, item.index))
        case ForbiddenExtraKeysError():
            return UnknownKey((*keys, min(error.extra_fields)), list(get_type_hints(error.cl)))
        case KeyError():
            return Mismatch(hint, MISSING, keys)
        case Mismatch():
            return Mismatch(error.expected, error.found, keys)
    return error
