"""`hydra.utils.instantiate`, and the functions that look up a class by its dotted path."""

from __future__ import annotations

from functools import partial
from typing import Final

from gradsight.domain.values import Dict, List, Union, Unknown, Value, external, present
from gradsight.semantics.escapes import opaque_result
from gradsight.semantics.host import Arguments, Host, as_str, is_none
from gradsight.semantics.libraries.omegaconf.interpolation import Resolver
from gradsight.semantics.libraries.omegaconf.nodes import (
    adopted,
    is_missing,
    is_node,
    merge,
    new_node,
    parent_of,
)
from gradsight.semantics.python.mappings import as_keywords, map_list, map_slot
from gradsight.semantics.python.records import is_dataclass
from gradsight.semantics.python.reflection import locate
from gradsight.semantics.registry import function, required
from gradsight.semantics.sequences import items_of

_TARGET: Final = "_target_"
_DEEPEST: Final = 32


def _setting(cx: Host, node: Dict, key: str, inherited: bool) -> bool:
    value = node.slots.pop(key, None)
    return inherited if value is None or (truth := cx.truth(present(value))) is None else truth


def _built(cx: Host, value: Value, converts: bool, depth: int, positional: Arguments | None = None) -> Value:
    if type(value) is List and depth < _DEEPEST:
        return map_list(cx, value, lambda item: _built(cx, item, converts, depth + 1))
    if type(value) is not Dict or depth >= _DEEPEST:
        return value
    cx.charge(1)
    node = Dict(cx.heap.epoch)
    node.slots.update(value.slots)
    is_recursive, is_partial = _setting(cx, node, "_recursive_", True), _setting(cx, node, "_partial_", False)
    if "_convert_" in node.slots:
        converts = as_str(node.slots.pop("_convert_")) != "none"
    target = node.slots.pop(_TARGET, None)
    callee = target and present(target)
    if callee is not None and (as_str(callee) is not None or type(callee) in (Union, Unknown)):
        callee = locate(cx, callee)
    for key, held in list(node.slots.items()):
        if is_partial and is_missing(held):
            del node.slots[key]
        elif is_recursive or callee is None:
            node.slots[key] = map_slot(held, lambda inner: _built(cx, inner, converts, depth + 1))
        elif converts and type(held) is Dict:
            node.slots[key] = Resolver(cx).copy(held, held, is_plain=True)
    if callee is None:
        node.instance = None if converts else new_node(cx).instance
        return node
    listed = node.slots.pop("_args_", None)
    arguments = as_keywords(cx, node)
    if positional is not None and (positional.positional or positional.more_positional):
        arguments.positional, arguments.more_positional = positional.positional, positional.more_positional
    elif listed is not None:
        items = items_of(cx, present(listed))
        arguments.positional, arguments.more_positional = (
            (list(items.values), None) if items.exact else ([], items)
        )
    arguments.more_keywords |= positional is not None and positional.more_keywords
    if is_partial:
        return cx.call(
            external("functools.partial"), arguments.with_positional([callee, *arguments.positional])
        )
    return cx.call(callee, arguments)


def _instantiate(cx: Host, config: Value, arguments: Arguments) -> Value:
    if type(config) is Union:
        return cx.alternatives([partial(_instantiate, cx, option, arguments) for option in config.options])
    if is_none(config):
        return config
    if type(config) not in (Dict, List) and not is_dataclass(config):
        reason = config.reason if type(config) is Unknown else ""
        return opaque_result(cx, reason or "it is built from a config that is not known", arguments.values())
    node = config if is_node(config) else adopted(cx, config, None)
    if type(node) is not Dict:
        return _built(cx, node, False, 0)
    # The keywords are merged first, since a relative interpolation may refer to one.
    node = adopted(cx, node, parent_of(node))
    assert type(node) is Dict
    for key, value in arguments.keywords.items():
        if type(old := node.slots.get(key)) is Dict and type(value) is Dict:
            merge(cx, old, value)
        else:
            node.slots[key] = value
    return _built(cx, Resolver(cx).copy(node, node, is_plain=False), False, 0, arguments)


@function("hydra.utils.instantiate", "hydra.utils.call")
def _call(cx: Host, arguments: Arguments) -> Value:
    return _instantiate(cx, required(arguments, 0, "config"), arguments.after(1).without("config"))


@function(*(f"hydra.utils.get_{name}" for name in ("class", "method", "object", "static_method")))
def _locate(cx: Host, arguments: Arguments) -> Value:
    return locate(cx, required(arguments, 0, "path"))
