"""The value of an option. One run follows the defaults, and another takes the options as unknown."""

from __future__ import annotations

from typing import Final

from gradsight.domain.joins import kind_of
from gradsight.domain.values import (
    NONE,
    Const,
    Dict,
    Items,
    Kind,
    List,
    OptionDefault,
    Slice,
    Tuple,
    Union,
    Value,
    present,
)
from gradsight.semantics.host import Arguments, Host, as_int, is_none, new_list, unknown
from gradsight.semantics.python.folding import from_python
from gradsight.semantics.python.paths import is_path, new_path, text_of
from gradsight.semantics.registry import function, required
from gradsight.semantics.run_options import PROBE_ARGS
from gradsight.semantics.selection import OPTION
from gradsight.trace.options import Option

_ARGV: Final = Option("sys.argv")
IN_CODE: Final = Option("", "the config")  # the root of a config whose defaults are written in Python


def plain_kind(value: Value | None) -> Kind:
    kind = kind_of(value) if value is not None else None
    return kind if kind is not None and kind is not Kind.ANY else Kind.PLAIN


def as_default(option: Option, default: Value) -> Value:
    if not isinstance(default, Const):
        return default
    earlier = default.options if type(default) is OptionDefault else ()
    return OptionDefault(default.value, tuple(dict.fromkeys((option, *earlier))))


def option_value(cx: Host, option: Option, default: Value | None, kind: Kind | None = None) -> Value:
    """With no default, the option must be given, and is unknown in every run."""
    if default is not None and is_path(default):
        return new_path(cx, option_value(cx, option, text_of(default), Kind.STR))
    run = cx.options
    if option in run.assigned:
        return OptionDefault(run.assigned[option], (option,))
    if default is not None and (run.follows_defaults or option in run.pinned):
        cx.log.options.add(option)
        if type(default) is List and default.items.exact:
            return new_list(cx, Items.of(as_default(option, item) for item in default.items.values))
        return as_default(option, default)
    chosen = unknown(cx, f"it depends on the option {option}", kind or plain_kind(default))
    chosen.slots[OPTION] = option
    return Union((NONE, chosen)) if is_none(default) else chosen


def _inner(option: Option, key: object) -> Option:
    return option._replace(name=f"{option.name}.{key}" if option.name else str(key))


def config_value(cx: Host, data: object, option: Option) -> Value:
    """Parsed data, in which each scalar is an option. Keys and the lengths of lists are fixed."""
    cx.log.config_files.add(option.file)
    if isinstance(data, dict):
        cx.charge(1 + len(data) // 16)
        table = Dict(cx.heap.epoch)
        for key, inner in data.items():
            if type(key) is str and key.startswith("_") and key.endswith("_") and type(inner) in (str, bool):
                table.slots[key] = as_default(_inner(option, key), Const(inner))  # `_target_` is structure
            elif key is None or isinstance(key, str | int | float):
                table.slots[key] = config_value(cx, inner, _inner(option, key))
        return table
    if isinstance(data, list | tuple):
        cx.charge(1 + len(data) // 16)
        items = Items.of(config_value(cx, inner, _inner(option, index)) for index, inner in enumerate(data))
        return Tuple(items) if isinstance(data, tuple) else new_list(cx, items)
    if type(data) is str and ("${" in data or data == "???"):
        return from_python(cx, data) or unknown(cx, kind=Kind.STR)  # OmegaConf gives these their meaning
    return option_value(cx, option, from_python(cx, data))


def make_overridable(cx: Host, table: Dict, keeps_defaults: bool, path: Option) -> None:
    """The command line, or a file that is not known, may change any constant in the config."""
    for key, held in list(table.slots.items()):
        value, option = present(held), _inner(path, key)
        if type(value) is Dict and len(option.name) < 200:  # a dict may hold itself
            cx.charge(1)
            make_overridable(cx, value, keeps_defaults, option)
        elif type(value) in (Const, List, Tuple) or (type(value) is OptionDefault and not keeps_defaults):
            default = value if keeps_defaults else None
            cx.heap.write(table, key, option_value(cx, option, default, plain_kind(value)))


@function("sys.argv.__len__")
def _argument_count(cx: Host, arguments: Arguments) -> Value:
    return option_value(cx, _ARGV, Const(1 + len(cx.options.args)))


@function("sys.argv.__getitem__")
def _argument(cx: Host, arguments: Arguments) -> Value:
    index, words = required(arguments, 0), (cx.options.files.entry, *cx.options.args)
    if type(index) is Slice:
        return option_value(cx, _ARGV, cx.subscript(new_list(cx, Items.of(map(Const, words))), index))
    if (position := as_int(index)) is None or position < 1:
        return unknown(cx, kind=Kind.STR)
    if position < len(words):
        return option_value(cx, Option(f"sys.argv[{position}]", PROBE_ARGS), Const(words[position]))
    return option_value(cx, Option(f"sys.argv[{position}]"), None, Kind.STR)
