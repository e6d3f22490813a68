"""Edits that change a value where it is set: in the call, or in the config file that it comes from."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import NamedTuple

from gradsight.rules.editing.expressions import Edits, replace, set_keyword, wrap
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.variables import value_behind
from gradsight.rules.syntax import Code
from gradsight.source.config_values import adding_item, keys_in, replacing_word, value_span
from gradsight.source.content import CONFIG_SUFFIXES
from gradsight.source.spans import Edit
from gradsight.trace.options import Option
from gradsight.trace.trace import Trace


def _keys(value: SyntaxNode) -> list[str]:
    """`["lora", "rank"]` for `cfg.lora.rank`, `cfg["lora"]["rank"]` and `cfg.lora.get("rank")`."""
    match value.node:
        case ast.Attribute(attr=key) | ast.Subscript(slice=ast.Constant(value=str(key))):
            return [*_keys(value.part("value")), key]
        case ast.Call(func=ast.Attribute(attr="get"), args=[ast.Constant(value=str(key)), *_]):
            return [*_keys(value.part("func").part("value")), key]
    return []


def _option(trace: Trace, keys: list[str]) -> Option | None:
    """The one configured value that decided something and whose name ends with the most of these keys."""
    for start in range(len(keys)):
        ending = "." + ".".join(keys[start:])
        found = [one for one in trace.options_tested if one.file and f".{one.name}".endswith(ending)]
        if found:
            return found[0] if len(found) == 1 else None
    return None


class _Setting(NamedTuple):
    path: str
    text: str  # of the whole file
    key: str


def _config(trace: Trace, code: Code, label: str) -> tuple[str, str] | None:
    """The path and the text of the file that an option names."""
    paths = (str(folder / label) for folder in Path(trace.path).parents if label.endswith(CONFIG_SUFFIXES))
    return next(((path, text) for path in paths if (text := code.config_text(path)) is not None), None)


def _setting(trace: Trace, code: Code, keys: list[str]) -> _Setting | None:
    """The one value in the program's config files whose name ends with the most of these keys."""
    configs = filter(None, (_config(trace, code, label) for label in trace.config_files if keys))
    settings = [_Setting(*config, key) for config in configs for key in keys_in(*config)]
    for start in range(len(keys)):
        ending = "." + ".".join(keys[start:])
        if found := [one for one in settings if f".{one.key}".endswith(ending)]:
            return found[0] if len(found) == 1 else None
    return None


def _in_file(trace: Trace, code: Code, option: Option | None, flag: bool) -> Edits:
    config = option and _config(trace, code, option.file)
    span = value_span(*config, option.name) if option and config else None
    return [Edit(span, str(flag).lower())] if span else None


def _unpacked_keys(call: SyntaxNode, keyword: str) -> list[list[str]]:
    """Where `f(**cfg.part)` or `instantiate(cfg.part)` may take this keyword from."""
    tables = [one.part("value") for one in call.parts("keywords") if one.node.arg is None]
    tables += call.parts("args")[:1] if call.is_call("instantiate") else []
    return [] if call.keyword(keyword) else [[*_keys(value_behind(table)), keyword] for table in tables]


def unpacked_option(trace: Trace, call: SyntaxNode, keyword: str) -> Option | None:
    return next(filter(None, (_option(trace, keys) for keys in _unpacked_keys(call, keyword))), None)


def change_word(trace: Trace, code: Code, value: SyntaxNode, old: str, new: str) -> Edits:
    """Of a string that comes from a config."""
    setting = _setting(trace, code, _keys(value) or _keys(value_behind(value)))
    return [edit] if setting and (edit := replacing_word(*setting, old, new)) else None


def add_name(trace: Trace, code: Code, call: SyntaxNode, keyword: str, name: str) -> Edits:
    """To the list that the call is given as this keyword, in the code or in a config."""
    given = call.keyword(keyword)
    value = given and value_behind(given.part("value"))
    if value and value.is_a(ast.List) and value.node.elts:
        return wrap(value.parts("elts")[-1], "", f', "{name}"')
    for keys in (
        [_keys(given.part("value")) or _keys(value)] if given and value else _unpacked_keys(call, keyword)
    ):
        if setting := _setting(trace, code, keys):
            return [edit] if (edit := adding_item(*setting, name)) else None
    is_empty = value is None or value.is_constant(None) or value.is_a(ast.List)
    return set_keyword(call, keyword, f'["{name}"]') if is_empty else None


def set_value(trace: Trace, code: Code, value: SyntaxNode, flag: bool) -> Edits:
    """A value that comes from a config is changed there, so that the config goes on telling the truth."""
    keys = _keys(value) or _keys(value_behind(value))
    return _in_file(trace, code, _option(trace, keys), flag) or replace(value, str(flag))


def set_flag(trace: Trace, code: Code, call: SyntaxNode, keyword: str, flag: bool) -> Edits:
    if given := call.keyword(keyword):
        return set_value(trace, code, given.part("value"), flag)
    if option := unpacked_option(trace, call, keyword):
        return _in_file(trace, code, option, flag)
    return set_keyword(call, keyword, str(flag))
