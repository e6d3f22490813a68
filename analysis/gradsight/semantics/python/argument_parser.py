"""`argparse`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Final

from gradsight.domain.values import (
    FALSE,
    NO_ITEMS,
    NONE,
    TRUE,
    Const,
    Dict,
    External,
    Instance,
    Items,
    Kind,
    Tuple,
    Value,
    external,
    options_of,
    present,
)
from gradsight.semantics.escapes import SETTINGS
from gradsight.semantics.host import (
    Arguments,
    Host,
    add_marks,
    as_int,
    as_str,
    flag,
    given,
    new_list,
    unknown,
)
from gradsight.semantics.nn.registration import INCOMPLETE
from gradsight.semantics.python.builtins import exit_program
from gradsight.semantics.python.command_line import Declaration, Given, read_words, texts_in, values_of
from gradsight.semantics.python.options import option_value
from gradsight.semantics.python.records import NAMESPACE
from gradsight.semantics.registry import NotModelled, declare_class, function, method, new_instance
from gradsight.semantics.sequences import items_of
from gradsight.trace.options import Option

PARSER: Final = declare_class("argparse.ArgumentParser")
_DECLARED: Final = ("declared",)  # a Dict of declarations, which a parser shares with its subparsers
_COMMAND: Final = ("command",)  # of a subparser: its name
_COMMAND_DEST: Final = ("command dest",)
# The default, and the value when the flag is given.
_CONSTANTS: Final[dict[str, tuple[Value, Value]]] = {
    "store_true": (FALSE, TRUE),
    "store_false": (TRUE, FALSE),
}
_SUPPRESS: Final = external("argparse.SUPPRESS")
_ANY: Final = Value()  # in place of a default that may be anything, such as the function of a subcommand


def _table(parser: Value) -> Dict:
    table = parser.slots.get(_DECLARED) if type(parser) is Instance else None
    if type(table) is not Dict:
        raise NotModelled
    return table


def declarations_of(parser: Value) -> list[Declaration]:
    """One that differs from path to path has no known default."""
    found: list[Declaration] = []
    for held in _table(parser).slots.values():
        first, *others = options_of(present(held))
        if type(first) is Declaration:
            found.append(replace(first, default=None) if others else first)
    return found


def declare(cx: Host, parser: Instance, declaration: Declaration) -> None:
    declaration = replace(declaration, command=as_str(parser.slots.get(_COMMAND)))
    cx.heap.write(_table(parser), (declaration.command, declaration.name, declaration.flags), declaration)


@method(Instance, PARSER, "__init__")
def construct_parser(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    parser.slots[_DECLARED] = Dict(cx.heap.epoch)
    _inherit(cx, parser, arguments)
    return NONE


def _inherit(cx: Host, parser: Instance, arguments: Arguments) -> None:
    for parent in map(present, items_of(cx, arguments.keywords.get("parents") or Tuple.of()).values):
        if type(parent) is Instance and _DECLARED in parent.slots and not parent.escaped:
            for declaration in declarations_of(parent):
                declare(cx, parser, declaration)


def _nargs(value: Value | None) -> int | str | None:
    if type(value) is External:
        return {"argparse.REMAINDER": "...", "argparse.OPTIONAL": "?"}.get(value.name, "*")
    return None if given(value) is None else as_str(value) or as_int(value) or "*"


def _declaration(cx: Host, arguments: Arguments) -> Declaration:
    words, settings = [as_str(value) or "" for value in arguments.positional], arguments.keywords
    flags = tuple(word for word in words if word.startswith("-"))
    label = next((word for word in flags if word.startswith("--")), words[0] if words else "")
    name = as_str(settings.get("dest")) or (label.lstrip("-").replace("-", "_") if flags else label)
    action = as_str(settings.get("action", Const("store")))
    nargs = 0 if action in (*_CONSTANTS, "store_const", "count") else _nargs(settings.get("nargs"))
    implied, constant = _CONSTANTS.get(action or "", (NONE, settings.get("const", NONE)))
    if not flags and nargs in ("*", "..."):
        implied = new_list(cx, NO_ITEMS)
    must_be_given = flag(cx, arguments, None, "required", False) is not False
    must_be_given &= given(settings.get("default")) is None  # such a default still shows a usual value
    must_be_given |= not flags and nargs not in ("?", "*", "...")
    return Declaration(
        flags,
        name,
        None if must_be_given or arguments.open else settings.get("default", implied),
        given(settings.get("type")),
        nargs,
        constant,
        texts_in(settings.get("choices")) or (),
        is_followed=action in ("store", "store_const", *_CONSTANTS),
        is_config_file=any(
            cx.truth(settings.get(key, FALSE)) for key in ("is_config_file", "is_config_file_arg")
        ),
    )


@method(Instance, PARSER, "add_argument")
def add_argument(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    declaration = _declaration(cx, arguments)
    earlier = _table(parser).slots.get((as_str(parser.slots.get(_COMMAND)), declaration.name, ("",)))
    if type(earlier) is Declaration and "default" not in arguments.keywords:  # from `set_defaults`
        declaration = replace(declaration, default=earlier.default)
    if arguments.keywords.get("action") is external("argparse.BooleanOptionalAction"):
        declaration = replace(declaration, nargs=0, constant=TRUE, is_followed=True)
        declare(cx, parser, declaration)
        negated = tuple(f"--no-{word[2:]}" for word in declaration.flags if word.startswith("--"))
        declaration = replace(declaration, flags=negated, constant=FALSE)
    if declaration.name:
        declare(cx, parser, declaration)
    return unknown(cx, kind=Kind.PLAIN)


function("argparse.FileType")(
    lambda cx, args: external("open") if args.get(0) in (None, Const("r")) else unknown(cx)
)


@method(Instance, PARSER, "set_defaults")
def _set_defaults(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    command = as_str(parser.slots.get(_COMMAND))
    for name, value in arguments.keywords.items():
        same = [each for each in declarations_of(parser) if (each.name, each.command) == (name, command)]
        for each in same or [Declaration(("",), name, None)]:
            declare(cx, parser, replace(each, default=value))
    if arguments.open:
        for each in declarations_of(parser):
            if each.name not in arguments.keywords and each.command == command:
                declare(cx, parser, replace(each, default=None))
    return NONE


method(Instance, PARSER, "add_argument_group", "add_mutually_exclusive_group")(lambda cx, parser, _: parser)
method(Instance, PARSER, "print_help", "print_usage", "register")(lambda *_: NONE)
method(Instance, PARSER, "error", "exit")(lambda cx, _, arguments: exit_program(cx, arguments))


def _child(cx: Host, parser: Instance) -> Instance:
    child = new_instance(cx, PARSER)
    child.slots[_DECLARED] = _table(parser)
    return child


@method(Instance, PARSER, "add_subparsers")
def _add_subparsers(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    commands = _child(cx, parser)
    commands.slots[_COMMAND_DEST] = arguments.keywords.get("dest", NONE)
    return commands


@method(Instance, PARSER, "add_parser")
def _add_parser(cx: Host, commands: Instance, arguments: Arguments) -> Value:
    child = _child(cx, commands)
    name = child.slots[_COMMAND] = Const(as_str(arguments.get(0, "name")) or "")
    declare(cx, child, Declaration(("",), as_str(commands.slots.get(_COMMAND_DEST)) or "", name))
    _inherit(cx, child, arguments)
    return child


def _for_command(
    declarations: list[Declaration], words: Sequence[str]
) -> tuple[list[Declaration], list[str]]:
    """Those of the subcommand that the words name. With none, only a default that all share is known."""
    commands = {each.command for each in declarations}
    command = next((word for word in words if word in commands), None)
    if command is not None:
        rest = list(words)
        rest.remove(command)
        own = [each for each in declarations if each.command == command]
        return own + [each for each in declarations if each.command is None], rest

    def is_shared(each: Declaration) -> bool:
        rivals = (other for other in declarations if other.name == each.name)
        return each.flags != ("",) and all(other.default == each.default for other in rivals)

    return [each if each.command is None or is_shared(each) else _undecided(each) for each in declarations], [
        *words
    ]


def _undecided(declaration: Declaration) -> Declaration:
    is_plain = (
        declaration.default is None or isinstance(declaration.default, Const) or declaration.flags != ("",)
    )
    return replace(declaration, default=None if is_plain else _ANY)


def read_arguments(
    cx: Host, parser: Instance, words: Value | None
) -> tuple[list[Declaration], Given, list[str]]:
    """The parser's declarations, the text that each is given, and the words that are left."""
    texts = cx.options.args if given(words) is None else texts_in(words)
    declarations = declarations_of(parser)
    if texts is None and cx.options.follows_defaults:
        declarations = [_undecided(each) for each in declarations]
    declarations, rest = _for_command(declarations, cx.options.args if texts is None else texts)
    return declarations, *read_words([each for each in declarations if each.flags != ("",)], rest)


def parsed(
    cx: Host,
    arguments: Arguments,
    declarations: list[Declaration],
    texts: Given,
    files: Mapping[Declaration, str] | None = None,
) -> Instance:
    namespace = given(arguments.get(1, "namespace"))
    if type(namespace) is not Instance:
        namespace = new_instance(cx, NAMESPACE)
        add_marks(cx, namespace, SETTINGS)
    add_marks(cx, namespace, INCOMPLETE)
    declarations = [
        replace(each, default=present(namespace.slots[each.name]))
        if each.name in namespace.slots and each not in texts
        else each
        for each in declarations
        if each.name and (each.default is not _SUPPRESS or each in texts)
    ]
    for name, value in values_of(cx, declarations, texts, files).items():
        cx.heap.write(namespace, name, unknown(cx, f"it depends on `{name}`") if value is _ANY else value)
    return namespace


def left_over(cx: Host, words: list[str]) -> Value:
    return option_value(cx, Option("sys.argv"), new_list(cx, Items.of(map(Const, words))))


@method(Instance, PARSER, "parse_known_args", "parse_known_intermixed_args")
def _parse_known_args(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    if parser.escaped:
        return Tuple.of(unknown(cx, kind=Kind.PLAIN), unknown(cx, kind=Kind.PLAIN))
    declarations, texts, left = read_arguments(cx, parser, arguments.get(0, "args"))
    return Tuple.of(parsed(cx, arguments, declarations, texts), left_over(cx, left))


@method(Instance, PARSER, "parse_args", "parse_intermixed_args")
def _parse_args(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    if parser.escaped:
        return unknown(cx, kind=Kind.PLAIN)
    return parsed(cx, arguments, *read_arguments(cx, parser, arguments.get(0, "args"))[:2])
