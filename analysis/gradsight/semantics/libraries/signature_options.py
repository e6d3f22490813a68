"""Libraries that make options of a dataclass's fields or a function's parameters.

They are tyro, fire and transformers' `HfArgumentParser`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Final

from gradsight.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Class,
    Dict,
    Function,
    Instance,
    Kind,
    List,
    Tuple,
    Value,
    Wrapper,
    present,
)
from gradsight.resolve.config_formats import Format, UnreadableConfig, parse_config
from gradsight.semantics.host import Arguments, Host, as_str, flag, given, unknown
from gradsight.semantics.python.argument_parser import left_over
from gradsight.semantics.python.command_line import Declaration, parse_command_line, texts_in
from gradsight.semantics.python.files import read_config
from gradsight.semantics.python.folding import from_python
from gradsight.semantics.python.mappings import as_keywords
from gradsight.semantics.python.records import default_of, fields_of, is_dataclass
from gradsight.semantics.registry import NotModelled, declare_class, function, method, required

_HF_PARSER: Final = declare_class("transformers.HfArgumentParser")
_DEEPEST: Final = 8


def _literal(cx: Host, arguments: Arguments) -> Value:
    """A word of the command line as the number, the truth value or the text that it looks like."""
    text = as_str(arguments.get(0)) or ""
    try:
        value = None if text == "None" else parse_config(text, Format.OMEGACONF)
    except UnreadableConfig:
        value = text
    return from_python(cx, value) or unknown(cx, kind=Kind.PLAIN)


def _declarations(name: str, default: Value | None) -> list[Declaration]:
    spellings = dict.fromkeys((name, name.replace("_", "-")))
    converter = None if as_str(default) is not None else Wrapper(_literal, ())
    nargs = "?" if default in (TRUE, FALSE) else "*" if isinstance(default, List | Tuple) else None
    declaration = Declaration(tuple(f"--{word}" for word in spellings), name, default, converter, nargs, TRUE)
    if nargs != "?":
        return [declaration]
    parts = [word.rpartition(".") for word in spellings]
    negated = tuple(
        f"--{above}{dot}no{joint}{last}" for above, dot, last in parts for joint in ("-", "_", "")
    )
    return [declaration, replace(declaration, flags=negated, nargs=0, constant=FALSE)]


def _from_options(cx: Host, target: Value, defaults: dict[str, Value | None], prefix: str = "") -> Value:
    """Calls it with an option for each parameter. A dataclass among them gives options of its own."""
    nested = {
        name: value for name, value in defaults.items() if type(value) is Instance and is_dataclass(value)
    }
    flat = [
        each
        for name in defaults
        if name not in nested
        for each in _declarations(prefix + name, defaults[name])
    ]
    values = {name.removeprefix(prefix): value for name, value in parse_command_line(cx, flat).items()}
    for name, record in nested.items():
        if prefix.count(".") < _DEEPEST:
            fields: dict[str, Value | None] = {
                field: cx.load(record, field) for field in fields_of(record.cls)
            }
            values[name] = _from_options(cx, record.cls, fields, f"{prefix}{name}.")
    return cx.call(target, Arguments((), values))


def _defaults(cx: Host, target: Value) -> dict[str, Value | None]:
    if type(target) is Function:
        parameters = (*target.node.args.args, *target.node.args.kwonlyargs)
        return {each.arg: target.defaults.get(each.arg) for each in parameters}
    if type(target) is Class and fields_of(target):
        return {name: default_of(cx, target, name) for name in fields_of(target)}
    raise NotModelled


@function("tyro.cli", "fire.Fire")
def _cli(cx: Host, arguments: Arguments) -> Value:
    target, start = required(arguments, 0), given(arguments.keywords.get("default"))
    defaults = _defaults(cx, target)
    return _from_options(cx, target, {name: cx.load(start, name) for name in defaults} if start else defaults)


@method(Instance, _HF_PARSER, "__init__")
def _construct(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    types = required(arguments, 0, "dataclass_types")
    parser.slots["dataclass_types"] = types if isinstance(types, List | Tuple) else Tuple.of(types)
    return NONE


def _types(parser: Instance) -> list[Value]:
    return [present(each) for each in parser.slots["dataclass_types"].items.values]


def _library_record(cx: Host, cls: Value, arguments: Arguments) -> Value:
    """Such as `TrainingArguments`, whose fields are not known here."""
    arguments.more_keywords = True
    return cx.call(cls, arguments)


@method(Instance, _HF_PARSER, "parse_args_into_dataclasses")
def _parse_args(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    words = given(arguments.get(0, "args"))
    if words is not None and texts_in(words) != cx.options.args:  # as `[]` is, in a notebook
        raise NotModelled
    records = [
        _from_options(cx, cls, _defaults(cx, cls))
        if type(cls) is Class and fields_of(cls)
        else _library_record(cx, cls, Arguments())
        for cls in _types(parser)
    ]
    remaining = [left_over(cx, [])] if flag(cx, arguments, 1, "return_remaining_strings", False) else []
    return Tuple.of(*records, *remaining)


def _from_table(cx: Host, parser: Instance, table: Value) -> Value:
    records = []
    for cls in _types(parser):
        arguments = as_keywords(cx, table) if type(table) is Dict else Arguments()
        arguments.more_keywords |= type(table) is not Dict
        if type(cls) is Class and fields_of(cls):
            arguments.keywords = {
                name: value for name, value in arguments.keywords.items() if name in fields_of(cls)
            }
            records.append(cx.call(cls, arguments))
        else:
            records.append(_library_record(cx, cls, Arguments()))
    return Tuple.of(*records)


method(Instance, _HF_PARSER, "parse_dict")(
    lambda cx, parser, args: _from_table(cx, parser, required(args, 0, "args"))
)
method(Instance, _HF_PARSER, "parse_json_file")(
    lambda cx, parser, args: _from_table(
        cx, parser, read_config(cx, required(args, 0, "json_file"), Format.JSON)
    )
)
method(Instance, _HF_PARSER, "parse_yaml_file")(
    lambda cx, parser, args: _from_table(
        cx, parser, read_config(cx, required(args, 0, "yaml_file"), Format.YAML)
    )
)
