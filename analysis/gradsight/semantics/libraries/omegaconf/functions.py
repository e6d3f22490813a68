"""The methods of a `DictConfig`, and the functions of `OmegaConf`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Final

from gradsight.domain.joins import Joiner
from gradsight.domain.values import (
    NONE,
    Const,
    Dict,
    Kind,
    List,
    Union,
    Value,
    external,
)
from gradsight.resolve.config_formats import Format, UnreadableConfig, parse_config
from gradsight.semantics.host import Arguments, Host, as_str, boolean, flag, given, invoke, unknown
from gradsight.semantics.libraries.attribute_dicts import unwrapped
from gradsight.semantics.libraries.omegaconf.interpolation import Resolver
from gradsight.semantics.libraries.omegaconf.nodes import (
    DICT_CONFIG,
    adopted,
    is_missing,
    is_node,
    merge,
    new_node,
    schema_of,
)
from gradsight.semantics.python.command_line import texts_in
from gradsight.semantics.python.dicts import assign, has_key, key_of, merge_into
from gradsight.semantics.python.files import parse_source, path_behind, read_config
from gradsight.semantics.python.mappings import as_keywords, entry, map_slot, under_keys
from gradsight.semantics.python.options import IN_CODE, config_value, make_overridable
from gradsight.semantics.python.typetests import type_name
from gradsight.semantics.registry import NotModelled, function, method, package, required
from gradsight.semantics.run_options import PROBE_ARGS
from gradsight.trace.options import Option

_API: Final = "omegaconf.OmegaConf"
_OVERRIDES: Final = ("overrides",)  # in the instance of a config that comes from the command line


@method(Dict, DICT_CONFIG, "__getitem__", "__getattr__")
def _read(cx: Host, node: Dict, arguments: Arguments) -> Value:
    return Resolver(cx).value(node, entry(cx, node, required(arguments, 0)))


@method(Dict, DICT_CONFIG, "get")
def _get(cx: Host, node: Dict, arguments: Arguments) -> Value:
    there, default = has_key(node, required(arguments, 0, "key")), arguments.get(1, "default_value") or NONE
    if there is False:
        return default
    value = _read(cx, node, Arguments([required(arguments, 0, "key")]))
    return value if there and not is_missing(value) else Joiner(cx).values(value, default)


@method(Dict, DICT_CONFIG, "pop")
def _pop(cx: Host, node: Dict, arguments: Arguments) -> Value:
    key = required(arguments, 0, "key")
    value = _get(cx, node, Arguments([key, arguments.get(1, "default") or unknown(cx, kind=Kind.PLAIN)]))
    invoke(cx, external("dict.pop"), node, key, NONE)
    return value


@method(Dict, DICT_CONFIG, "__contains__")
def _contains(cx: Host, node: Dict, arguments: Arguments) -> Value:
    key = required(arguments, 0)
    return boolean(cx, None if is_missing(node.slots.get(key_of(key))) else has_key(node, key))


@method(Dict, DICT_CONFIG, "__setitem__", "__setattr__")
def _write(cx: Host, node: Dict, arguments: Arguments) -> Value:
    assign(cx, node, required(arguments, 0), adopted(cx, required(arguments, 1), node))
    return NONE


@method(Dict, DICT_CONFIG, "__init__", "update")
def _update(cx: Host, node: Dict, arguments: Arguments) -> Value:
    entries = cx.call(external("dict"), arguments.without("flags", "parent"))
    if type(entries) is Dict:
        entries.slots = {key: map_slot(v, lambda v: adopted(cx, v, node)) for key, v in entries.slots.items()}
    merge_into(cx, node, entries)
    return NONE


@method(Dict, DICT_CONFIG, "__entries__")
def _entries(cx: Host, node: Dict, arguments: Arguments) -> Value:
    table, resolver = Dict(cx.heap.epoch), Resolver(cx)
    for key, held in node.slots.items():
        table.slots[key] = map_slot(held, lambda value: resolver.value(node, value))
    return table


method(Dict, DICT_CONFIG, "copy")(lambda cx, node, _: invoke(cx, external("copy.deepcopy"), node))


def _config(cx: Host, data: Value) -> Value:
    if type(data) is Union:
        return cx.alternatives([partial(_config, cx, option) for option in data.options])
    return new_node(cx) if given(data) is None else adopted(cx, data, None)


@function(f"{_API}.load")
def _load(cx: Host, arguments: Arguments) -> Value:
    source = required(arguments, 0, "file_")
    return _config(cx, read_config(cx, path_behind(source) or source, Format.OMEGACONF))


@function(f"{_API}.create", f"{_API}.structured", "omegaconf.ListConfig")
def _create(cx: Host, arguments: Arguments) -> Value:
    source = arguments.get(0, "obj") or NONE
    is_text = as_str(source) is not None or path_behind(source) is not None
    return _config(cx, parse_source(cx, source, Format.OMEGACONF) if is_text else source)


def override_value(cx: Host, key: str, text: str) -> Value:
    """Of `key=text` on the command line."""
    try:
        return config_value(cx, parse_config(text, Format.OMEGACONF), Option(key, PROBE_ARGS))
    except UnreadableConfig:
        return unknown(cx, f"the value that is given for `{key}` was not understood", Kind.PLAIN)


def _overrides(cx: Host, words: Sequence[str]) -> Value:
    config = new_node(cx)
    for key, _, text in (word.partition("=") for word in words):
        merge(cx, config, under_keys(cx, key.split("."), override_value(cx, key, text)))
    assert config.instance is not None
    config.instance.slots[_OVERRIDES] = True
    return config


@function(f"{_API}.from_cli", f"{_API}.from_dotlist")
def _from_words(cx: Host, arguments: Arguments) -> Value:
    """Words that are not known are those of the command line, which the run without defaults allows for."""
    words = given(next(iter(arguments.values()), None))
    texts = None if words is None else texts_in(words)
    return _overrides(
        cx, [word for word in cx.options.args if "=" in word and word[0] != "-"] if texts is None else texts
    )


def _merge_all(cx: Host, target: Dict, arguments: Arguments) -> Value:
    for source in arguments.positional:
        if type(source) is Dict and source.instance is not None and _OVERRIDES in source.instance.slots:
            make_overridable(cx, target, True, IN_CODE)
        merge(cx, target, source)
    if arguments.open:
        merge(cx, target, unknown(cx))
    return target


@function(f"{_API}.merge", f"{_API}.unsafe_merge")
def _merge(cx: Host, arguments: Arguments) -> Value:
    if any(type(source) is List for source in arguments.positional):
        raise NotModelled
    first = arguments.get(0)
    if first is not None and type(copy := adopted(cx, first, None)) is Dict:
        return _merge_all(cx, copy, arguments.after(1))
    return _merge_all(cx, new_node(cx), arguments)


method(Dict, DICT_CONFIG, "merge_with")(_merge_all)
method(Dict, DICT_CONFIG, "merge_with_cli", "merge_with_dotlist")(
    lambda cx, node, arguments: _merge_all(cx, node, Arguments([_from_words(cx, arguments)]))
)


def _as_objects(cx: Host, node: Value, plain: Value) -> Value:
    if type(node) is not Dict or type(plain) is not Dict:
        return plain
    for key, held in node.slots.items():
        plain.slots[key] = _as_objects(cx, held, plain.slots[key])
    schema = schema_of(node)
    return plain if schema is None else cx.call(schema, as_keywords(cx, plain))


@function(f"{_API}.to_container")
def _to_container(cx: Host, arguments: Arguments) -> Value:
    config = required(arguments, 0, "cfg")
    if not flag(cx, arguments, None, "resolve", False):
        return unwrapped(cx, config) if type(config) is Dict else config
    return Resolver(cx).copy(config if type(config) is Dict else new_node(cx), config, is_plain=True)


@function(f"{_API}.to_object")
def _to_object(cx: Host, arguments: Arguments) -> Value:
    config = required(arguments, 0, "cfg")
    return _as_objects(cx, config, _to_container(cx, Arguments([config], {"resolve": Const(True)})))


@function(f"{_API}.resolve")
def _resolve(cx: Host, arguments: Arguments) -> Value:
    pending, resolver = [required(arguments, 0, "cfg")], Resolver(cx)
    for node in pending:
        for key, held in list(node.slots.items()) if type(node) is Dict else ():
            if type(held) is Dict:
                pending.append(held)
            elif type(node) is Dict and (value := map_slot(held, partial(resolver.value, node))) is not held:
                cx.heap.write(node, key, value)
        cx.charge(1)
    return NONE


@function(f"{_API}.select")
def _select(cx: Host, arguments: Arguments) -> Value:
    config, key = required(arguments, 0, "cfg"), as_str(required(arguments, 1, "key"))
    found = Resolver(cx).select(config, key, from_root=False) if type(config) is Dict and key else None
    if found is not None and not is_missing(found):
        return found
    return Joiner(cx).values(arguments.keywords.get("default", NONE), unknown(cx, kind=Kind.PLAIN))


@function(f"{_API}.update")
def _update_key(cx: Host, arguments: Arguments) -> Value:
    config, key = required(arguments, 0, "cfg"), as_str(required(arguments, 1, "key"))
    if type(config) is Dict:
        is_simple = key is not None and "[" not in key and not any(map(str.isdecimal, key.split(".")))
        value = arguments.get(2, "value") or NONE
        merge(cx, config, under_keys(cx, key.split("."), value) if key and is_simple else unknown(cx))
    return NONE


@function(f"{_API}.is_dict")
def _is_dict(cx: Host, arguments: Arguments) -> Value:
    value = required(arguments, 0)
    return boolean(cx, is_node(value) if type_name(value) is not None else None)


@function(f"{_API}.is_config")
def _is_config(cx: Host, arguments: Arguments) -> Value:
    return boolean(cx, None) if type(required(arguments, 0)) is List else _is_dict(cx, arguments)


@package("omegaconf")
def _other(cx: Host, name: str, arguments: Arguments) -> Value:
    """Such as `to_yaml`, `set_struct` and `open_dict`, which change no value."""
    return unknown(cx, kind=Kind.PLAIN)
