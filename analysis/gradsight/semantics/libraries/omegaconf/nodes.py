"""A `DictConfig` is a `Dict` that knows its parent, and a `ListConfig` is a plain list.

An interpolation is stored as an unknown that holds its text, so code that meets it unresolved claims nothing.
"""

from __future__ import annotations

from typing import Final

from gradsight.domain.values import (
    REST,
    Class,
    Const,
    Dict,
    Instance,
    Kind,
    List,
    PossiblyUnbound,
    Tuple,
    Union,
    Unknown,
    Value,
    external,
    options_of,
    present,
)
from gradsight.resolve.hydra_defaults import MISSING
from gradsight.semantics.escapes import SETTINGS
from gradsight.semantics.host import Host, add_marks, as_str, new_list, unknown
from gradsight.semantics.python.dicts import NOT_A_DICT, merge_into
from gradsight.semantics.python.mappings import ATTRIBUTE_DICT, DICT, is_mapping, map_slot, new_mapping
from gradsight.semantics.python.options import IN_CODE, make_overridable
from gradsight.semantics.python.records import default_of, fields_of, is_dataclass
from gradsight.semantics.registry import declare_class

DICT_CONFIG: Final = declare_class("omegaconf.DictConfig", NOT_A_DICT, ATTRIBUTE_DICT, DICT)
INTERPOLATION: Final = ("interpolation",)  # in the slots of an unknown: its text
_IS_MISSING: Final = ("missing",)  # in the slots of an unknown
_PARENT: Final = ("parent",)
_SCHEMA: Final = ("schema",)  # the dataclass of a structured config
_DEEPEST: Final = 32


def is_node(value: Value | None) -> bool:
    return is_mapping(value, DICT_CONFIG)


def new_node(cx: Host, parent: Dict | None = None) -> Dict:
    node = new_mapping(cx, DICT_CONFIG)
    assert node.instance is not None
    add_marks(cx, node.instance, SETTINGS)
    if parent is not None:
        node.instance.slots[_PARENT] = parent
    return node


def parent_of(node: Dict) -> Dict | None:
    return node.instance.slots.get(_PARENT) if node.instance else None


def schema_of(node: Dict) -> Value | None:
    return node.instance.slots.get(_SCHEMA) if node.instance else None


def missing(cx: Host) -> Unknown:
    value = unknown(cx, "the config leaves it to the command line", Kind.PLAIN)
    value.slots[_IS_MISSING] = True
    return value


def is_missing(value: Value | None) -> bool:
    return type(value) is Unknown and _IS_MISSING in value.slots


def _from_dataclass(cx: Host, record: Class | Instance, parent: Dict | None, depth: int) -> Dict:
    node, cls = new_node(cx, parent), record if isinstance(record, Class) else record.cls
    assert node.instance is not None
    node.instance.slots[_SCHEMA] = cls
    for name in fields_of(cls):
        value = default_of(cx, cls, name) if record is cls else cx.load(record, name)
        node.slots[name] = missing(cx) if value is None else adopted(cx, value, node, depth + 1)
    return node


def adopted(cx: Host, value: Value, parent: Dict | None, depth: int = 0) -> Value:
    """A copy of the value, as a config stores it below that parent."""
    if (text := as_str(value)) is not None and "${" in text:
        pending = unknown(cx, f"the interpolation `{text}` is not resolved", Kind.PLAIN)
        pending.slots[INTERPOLATION] = text
        return pending
    if text == MISSING or value is external("omegaconf.MISSING"):
        return missing(cx)
    if type(value) not in (Dict, List, Tuple) and not is_dataclass(value):
        return value
    if depth > _DEEPEST:
        return unknown(cx, "it is nested too deeply to follow")
    cx.charge(1)
    if isinstance(value, List | Tuple):
        values = (map_slot(item, lambda v: adopted(cx, v, parent, depth + 1)) for item in value.items.values)
        return new_list(cx, value.items._replace(values=tuple(values)))
    if isinstance(value, Class | Instance):
        return _from_dataclass(cx, value, parent, depth)
    assert type(value) is Dict
    node = new_node(cx, parent)
    if node.instance is not None and (schema := schema_of(value)) is not None:
        node.instance.slots[_SCHEMA] = schema
    for key, held in value.slots.items():
        node.slots[key] = map_slot(held, lambda inner: adopted(cx, inner, node, depth + 1))
    return node


def merge(cx: Host, target: Dict, source: Value, depth: int = 0) -> None:
    """Dicts are merged key by key. Any other value replaces the old one, unless it is missing."""
    if type(source) is Union:
        cx.alternatives([lambda o=o: merge(cx, target, o, depth) or target for o in options_of(source)])  # type: ignore[func-returns-value]
        return
    if is_dataclass(source):
        source = adopted(cx, source, None)
    if type(source) is not Dict or depth > _DEEPEST:
        make_overridable(cx, target, False, IN_CODE)
        reason = source.reason if type(source) is Unknown else ""
        cx.heap.write(
            target, REST, unknown(cx, reason or "it comes from a config that is not known", Kind.PLAIN)
        )
        return
    cx.charge(1)
    flat = Dict(cx.heap.epoch)
    for key, held in source.slots.items():
        old, new = target.slots.get(key), present(held)
        may_be_dict = type(new) is Dict or is_dataclass(new)
        if type(old) is Dict and key is not REST and may_be_dict and type(held) is not PossiblyUnbound:
            merge(cx, old, new, depth + 1)
        elif old is None or not (is_missing(new) or new == Const(MISSING)):
            flat.slots[key] = map_slot(held, lambda inner: adopted(cx, inner, target))
    merge_into(cx, target, flat)
