"""Results to JSON and back, with cattrs. Reading builds only the classes that the type hints name."""

from __future__ import annotations

from functools import partial
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

from cattrs.cols import is_namedtuple, namedtuple_dict_structure_factory, namedtuple_dict_unstructure_factory
from cattrs.preconf.json import make_converter

T = TypeVar("T")

_converter = make_converter(
    detailed_validation=False, unstruct_collection_overrides={frozenset: partial(sorted, key=str)}
)


def to_json(value: object) -> str:
    return _converter.dumps(value, separators=(",", ":"))


def from_json(text: str | bytes, kind: type[T]) -> T:
    """Raises `ValueError` if the text does not hold a `kind`."""
    try:
        return _converter.loads(text, kind)
    except (AttributeError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"not a stored {kind.__name__}") from error


def _is_union_of_records(hint: Any) -> bool:
    members = set(get_args(hint)) - {NoneType}
    is_union = get_origin(hint) in (Union, UnionType) and len(members) > 1
    return is_union and all(map(is_namedtuple, members))


def _tagged(value: object) -> object:
    """The members of a union may have the same fields, so the class's name is stored too."""
    return None if value is None else [type(value).__name__, _converter.unstructure(value)]


def _untagged(stored: Any, union: Any) -> Any:
    if stored is None and NoneType in get_args(union):
        return None
    name, fields = stored
    return _converter.structure(fields, {member.__name__: member for member in get_args(union)}[name])


_converter.register_unstructure_hook_factory(is_namedtuple, namedtuple_dict_unstructure_factory)
_converter.register_structure_hook_factory(is_namedtuple, namedtuple_dict_structure_factory)
_converter.register_unstructure_hook_func(_is_union_of_records, _tagged)
_converter.register_structure_hook_func(_is_union_of_records, _untagged)
