"""Command-line options. One run follows their defaults, and another takes them as unknown."""

from __future__ import annotations

from typing import Final

from gradsight.domain.joins import kind_of
from gradsight.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Class,
    Const,
    External,
    Instance,
    Kind,
    OptionDefault,
    Tuple,
    Union,
    Value,
)
from gradsight.semantics.escapes import SETTINGS
from gradsight.semantics.host import Arguments, Host, add_marks, as_str, is_none, mark_escaped, unknown
from gradsight.semantics.nn.registration import INCOMPLETE
from gradsight.semantics.python.builtins import exit_program
from gradsight.semantics.python.records import NAMESPACE, default_of, fields_of
from gradsight.semantics.registry import NotModelled, declare_class, function, method, new_instance, required

PARSER: Final = declare_class("argparse.ArgumentParser")
_SUBCOMMAND: Final = "subcommand"
_KINDS: Final = {"int": Kind.INT, "float": Kind.FLOAT, "str": Kind.STR, "bool": Kind.BOOL}


def option_value(cx: Host, option: str, default: Value | None, kind: Kind) -> Value:
    if cx.follows_defaults and default is not None:
        cx.log.options.add(option)
        return OptionDefault(default.value, option) if isinstance(default, Const) else default
    chosen = unknown(cx, f"it depends on the option `{option}`", kind)
    return Union((NONE, chosen)) if is_none(default) else chosen


@method(Instance, PARSER, "__init__")
def _construct(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    parser.slots["options"] = new_instance(cx, NAMESPACE)
    return NONE


def _options(parser: Instance) -> Instance:
    options = parser.slots.get("options")
    if type(options) is not Instance:
        raise NotModelled
    return options


@method(Instance, PARSER, "add_argument")
def _add_argument(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    flags, settings = [as_str(value) or "" for value in arguments.positional], arguments.keywords
    option = next((flag for flag in flags if flag.startswith("--")), flags[0] if flags else "")
    name = as_str(settings.get("dest")) or option.lstrip("-").replace("-", "_")
    action, converter = settings.get("action"), settings.get("type")
    implied = {"store_true": FALSE, "store_false": TRUE}.get(as_str(action) or "")
    default: Value | None = settings.get("default", implied or NONE)
    kind = _KINDS.get(converter.name, Kind.PLAIN) if type(converter) is External else Kind.PLAIN
    if implied is not None:
        kind = Kind.BOOL
    elif "nargs" in settings or action is not None:
        kind = Kind.PLAIN
    converted = converter is not None and kind is not Kind.STR and as_str(default) is not None
    demanded = cx.truth(settings.get("required", FALSE)) is not False or not option.startswith("-")
    if converted or demanded or arguments.open or _SUBCOMMAND in parser.marks:
        default = None
    if name and not (name in _options(parser).slots and "default" not in settings):
        cx.heap.write(_options(parser), name, option_value(cx, option, default, kind))
    return unknown(cx, kind=Kind.PLAIN)


@method(Instance, PARSER, "set_defaults")
def _set_defaults(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    for name, value in arguments.keywords.items():
        default = None if _SUBCOMMAND in parser.marks else value
        kind = kind_of(value) or (Kind.PLAIN if isinstance(value, Const) else Kind.ANY)
        cx.heap.write(_options(parser), name, option_value(cx, f"--{name}", default, kind))
    if arguments.open:
        mark_escaped(cx, parser)
    return NONE


method(Instance, PARSER, "add_argument_group", "add_mutually_exclusive_group")(lambda cx, parser, _: parser)
method(Instance, PARSER, "print_help", "print_usage", "register")(lambda *_: NONE)


@method(Instance, PARSER, "add_subparsers", "add_parser")
def _subparser(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    child = new_instance(cx, PARSER, options=_options(parser))
    add_marks(cx, child, _SUBCOMMAND)
    return child


@method(Instance, PARSER, "error", "exit")
def _error(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    return exit_program(cx, arguments)


@method(Instance, PARSER, "parse_args")
def _parse_args(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    words = arguments.get(0, "args")
    if parser.escaped or (words is not None and cx.truth(words) is not False):
        return unknown(cx, kind=Kind.PLAIN)
    parsed = new_instance(cx, NAMESPACE)
    parsed.slots.update(_options(parser).slots)
    parsed.marks |= {SETTINGS, INCOMPLETE}
    return parsed


@method(Instance, PARSER, "parse_known_args")
def _parse_known_args(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    return Tuple.of(_parse_args(cx, parser, arguments), unknown(cx, kind=Kind.PLAIN))


@function("tyro.cli")
def _options_from_dataclass(cx: Host, arguments: Arguments) -> Value:
    cls = required(arguments, 0)
    if type(cls) is not Class or not cls.fields:
        raise NotModelled
    values = {}
    for name in fields_of(cls):
        default = default_of(cx, cls, name)
        values[name] = option_value(
            cx, f"--{name}", default, (kind_of(default) if default else None) or Kind.PLAIN
        )
    return cx.call(cls, Arguments((), values))
