"""What the command-line libraries share: declared options, and their values for the words that are given."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final, NoReturn

from gradsight.domain.joins import kind_of
from gradsight.domain.values import (
    Const,
    External,
    Function,
    Items,
    Kind,
    List,
    Tuple,
    Value,
    Wrapper,
    present,
)
from gradsight.semantics.host import Host, PathEnded, as_str, invoke, new_list
from gradsight.semantics.python.options import option_value, plain_kind
from gradsight.semantics.python.paths import PATH, new_path
from gradsight.semantics.run_options import PROBE_ARGS
from gradsight.trace.options import Option

_KINDS: Final = {"int": Kind.INT, "float": Kind.FLOAT, "str": Kind.STR, "bool": Kind.BOOL}
_AFTERWARDS: Final = (PATH, "open")  # converters whose result only stands for the text

Given = dict["Declaration", "str | list[str]"]


@dataclass(frozen=True, eq=False)
class Declaration(Value):
    flags: tuple[str, ...]  # empty for a positional argument
    name: str  # of the attribute or the parameter that gets it
    default: Value | None  # None: it must be given
    converter: Value | None = None
    nargs: int | str | None = None  # as argparse spells it
    constant: Value | None = None  # what a flag without a value sets
    choices: tuple[str, ...] = ()
    is_followed: bool = True  # False where giving it does more than to store a value
    command: str | None = None  # the subcommand that it belongs to
    is_config_file: bool = False

    @property
    def label(self) -> str:
        return next((flag for flag in self.flags if flag.startswith("--")), (*self.flags, self.name)[0])

    @property
    def kind(self) -> Kind:
        if self.nargs == 0 and self.constant is not None and kind_of(self.constant) is Kind.BOOL:
            return Kind.BOOL
        if self.nargs is not None or not self.is_followed or type(self.converter) is not External:
            return Kind.PLAIN
        return _KINDS.get(self.converter.name, Kind.PLAIN)


def texts_in(values: Value | None) -> tuple[str, ...] | None:
    """Of a list or a tuple whose items are all known strings."""
    if not isinstance(values, List | Tuple) or not values.items.exact:
        return None
    texts = tuple(text for item in values.items.values if (text := as_str(present(item))) is not None)
    return texts if len(texts) == len(values.items.values) else None


class _Refused(Exception):
    pass


class _Reader(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _Refused


def read_words(declarations: Sequence[Declaration], words: Sequence[str]) -> tuple[Given, list[str]]:
    """The text that each option is given, in order, and the words that are left."""
    given: Given = {}
    left: list[str] = []

    class Record(argparse.Action):
        def __call__(self, parser: object, namespace: object, text: Any, flag: str | None = None) -> None:
            if flag is not None or text:
                given[self.const] = "" if text is self.const else text

    if words:
        reader = _Reader(add_help=False, conflict_handler="resolve")
        for index, each in enumerate(declarations):
            settings: Any = {"action": Record, "nargs": each.nargs, "const": each}
            with suppress(ValueError, TypeError):  # the program's own parser would refuse it too
                reader.add_argument(*each.flags or [f"word{index}"], **settings)
        with suppress(_Refused):
            left = reader.parse_known_args(words)[1]
    return given, left


def _converted(cx: Host, converter: Value | None, text: Value) -> Value | None:
    if converter is None or (type(converter) is External and converter.name in _AFTERWARDS):
        return text
    if type(converter) not in (Function, Wrapper) and not (
        type(converter) is External and converter.name in _KINDS
    ):
        return None
    try:
        return invoke(cx, converter, text)
    except PathEnded:
        return None


def _given_value(cx: Host, declaration: Declaration, text: str | list[str]) -> Value | None:
    if not declaration.is_followed:
        return None
    if declaration.nargs == 0 or (declaration.nargs == "?" and not text):
        return declaration.constant
    if isinstance(text, str):
        return _converted(cx, declaration.converter, Const(text))
    items = [item for word in text if (item := _converted(cx, declaration.converter, Const(word)))]
    return new_list(cx, Items.of(items)) if len(items) == len(text) else None


def _value(cx: Host, declaration: Declaration, text: str | list[str] | None, origin: str) -> Value:
    option, default = Option(declaration.label, "" if text is None else origin), declaration.default
    if text is not None:
        default = _given_value(cx, declaration, text)
    elif default is not None and as_str(default) is not None:
        default = _converted(cx, declaration.converter, default)
    if declaration.choices:
        cx.options.choices[option] = declaration.choices
    kind = declaration.kind
    if kind is Kind.PLAIN and declaration.nargs is None and declaration.converter is None:
        kind = Kind.STR if plain_kind(default) is Kind.STR else kind
    if default is not None and not isinstance(default, Const | List | Tuple) and kind_of(default) is None:
        kind = Kind.ANY if declaration.converter is None else kind  # a function, as from `set_defaults`
    value, converter = option_value(cx, option, default, kind), declaration.converter
    if type(converter) is External and converter.name in _AFTERWARDS and kind_of(value) is not None:
        return new_path(cx, value) if converter.name == PATH else invoke(cx, converter, value)
    return value


def values_of(
    cx: Host,
    declarations: Sequence[Declaration],
    given: Given,
    files: Mapping[Declaration, str] | None = None,
) -> dict[str, Value]:
    """By name. Where several options have one name, the last that is given counts, or else the first.

    `files` names the config file of each text that does not come from the command line.
    """
    chosen = {each.name: each for each in (*reversed(declarations), *given)}
    names = dict.fromkeys(each.name for each in declarations)
    return {
        name: _value(cx, chosen[name], given.get(chosen[name]), (files or {}).get(chosen[name], PROBE_ARGS))
        for name in names
    }


def parse_command_line(cx: Host, declarations: Sequence[Declaration]) -> dict[str, Value]:
    return values_of(cx, declarations, read_words(declarations, cx.options.args)[0])
