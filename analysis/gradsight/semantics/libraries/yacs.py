"""yacs. Its defaults are written in Python, and a file or the command line overrides them."""

from __future__ import annotations

import ast
from typing import Final

from gradsight.domain.values import (
    NONE,
    Const,
    Dict,
    Kind,
    List,
    OptionDefault,
    Tuple,
    Unknown,
    Value,
    external,
)
from gradsight.resolve.config_formats import Format
from gradsight.semantics.escapes import SETTINGS
from gradsight.semantics.host import Arguments, Host, add_marks, as_str, invoke
from gradsight.semantics.libraries.attribute_dicts import converted_entries, merge_deeply, wrapped
from gradsight.semantics.python.dicts import merge_into
from gradsight.semantics.python.files import parse_source, read_config
from gradsight.semantics.python.folding import from_python
from gradsight.semantics.python.mappings import ATTRIBUTE_DICT, DICT, map_dicts, map_slot, under_keys
from gradsight.semantics.python.options import IN_CODE, as_default, make_overridable, option_value
from gradsight.semantics.registry import declare_class, function, method, required
from gradsight.semantics.run_options import PROBE_ARGS
from gradsight.semantics.selection import OPTION
from gradsight.trace.options import Option

_NODE: Final = declare_class("yacs.config.CfgNode", ATTRIBUTE_DICT, DICT)


def _decoded(cx: Host, text: str) -> Value:
    """yacs reads each string as a Python literal, if it is one."""
    try:
        return from_python(cx, ast.literal_eval(text)) or Const(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return Const(text)


def _from_file(cx: Host, data: Value) -> Value:
    def decoded(value: Value) -> Value:
        if type(value) is Unknown and value.kind is Kind.STR:  # it may be a number or a tuple
            return option_value(cx, value.slots[OPTION], None, Kind.PLAIN) if OPTION in value.slots else value
        if type(value) is not OptionDefault or (text := as_str(value)) is None:
            return value
        return as_default(value.options[0], _decoded(cx, text))

    def convert(table: Dict) -> Value:
        table.slots.update({key: map_slot(held, decoded) for key, held in table.slots.items()})
        return table

    return wrapped(cx, map_dicts(cx, data, convert), _NODE)


@method(Dict, _NODE, "__init__")
def _initialise(cx: Host, node: Dict, arguments: Arguments) -> Value:
    if node.instance is not None:
        add_marks(cx, node.instance, SETTINGS)
    merge_into(cx, node, converted_entries(cx, Arguments([arguments.get(0, "init_dict") or NONE]), _NODE))
    return NONE


@method(Dict, _NODE, "merge_from_other_cfg")
def _merge(cx: Host, node: Dict, arguments: Arguments) -> Value:
    other = required(arguments, 0, "cfg_other")
    make_overridable(cx, node, type(other) is Dict, IN_CODE)
    if type(other) is Dict:
        merge_deeply(cx, node, other)
    return NONE


@method(Dict, _NODE, "merge_from_file")
def _merge_from_file(cx: Host, node: Dict, arguments: Arguments) -> Value:
    data = read_config(cx, required(arguments, 0, "cfg_filename"), Format.YAML)
    return _merge(cx, node, Arguments([_from_file(cx, data)]))


@method(Dict, _NODE, "merge_from_list")
def _merge_from_list(cx: Host, node: Dict, arguments: Arguments) -> Value:
    """Words that are not known are those of the command line, which the run without defaults allows for."""
    make_overridable(cx, node, True, IN_CODE)
    words = required(arguments, 0, "cfg_list")
    items = words.items.values if isinstance(words, List | Tuple) and words.items.exact else ()
    for key, value in zip(map(as_str, items[::2]), items[1::2], strict=False):
        if key is not None:
            text = as_str(value)
            nested = value if text is None else option_value(cx, Option(key, PROBE_ARGS), _decoded(cx, text))
            merge_deeply(cx, node, under_keys(cx, key.split("."), nested))
    return NONE


@function(f"{_NODE}.load_cfg", "yacs.config.load_cfg")
def _load(cx: Host, arguments: Arguments) -> Value:
    return _from_file(cx, parse_source(cx, required(arguments, 0), Format.YAML))


method(Dict, _NODE, "clone")(lambda cx, node, _: invoke(cx, external("copy.deepcopy"), node))
method(Dict, _NODE, "freeze", "defrost", "set_new_allowed")(lambda *_: NONE)
