"""Edits that change a flag where it is set: in the call, or in the config file that it comes from."""

from __future__ import annotations

import ast
from pathlib import Path

from gradsight.rules.editing.expressions import Edits, replace, set_keyword
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.variables import value_behind
from gradsight.rules.syntax import Code
from gradsight.source.config_values import value_span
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


def _in_file(trace: Trace, code: Code, option: Option | None, flag: bool) -> Edits:
    if option is None:
        return None
    for folder in Path(trace.path).parents:
        path = str(folder / option.file)
        if (text := code.config_text(path)) is not None:
            span = value_span(path, text, option.name)
            return [Edit(span, str(flag).lower())] if span else None
    return None


def unpacked_option(trace: Trace, call: SyntaxNode, keyword: str) -> Option | None:
    """The configured value that `f(**cfg.part)` or `instantiate(cfg.part)` passes as this keyword."""
    tables = [one.part("value") for one in call.parts("keywords") if one.node.arg is None]
    tables += call.parts("args")[:1] if call.is_call("instantiate") else []
    options = (_option(trace, [*_keys(value_behind(table)), keyword]) for table in tables)
    return None if call.keyword(keyword) else next(filter(None, options), None)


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
