"""Names that options supply: notes which options select code, and what else they could select."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Final

from gradsight.domain.points import Site
from gradsight.domain.values import (
    Class,
    Const,
    Function,
    Kind,
    OptionDefault,
    Union,
    Unknown,
    Value,
    options_of,
)
from gradsight.semantics.host import Host, Module, is_none
from gradsight.semantics.registry import MODULE
from gradsight.semantics.run_options import Offer
from gradsight.trace.options import Option

OPTION: Final = ("option",)  # in the slots of an unknown: the option whose value it is

Members = Callable[[], Mapping[str, Value]]


def derived(result: Value, operands: Iterable[Value]) -> Value:
    """Text that is computed from options rests on them, so that they are selectors if it is a name."""
    sources = [value for value in operands if type(value) is OptionDefault and type(value.value) is str]
    if not sources or not isinstance(result, Const):
        return result
    if len(sources) == 1 and result == sources[0]:
        return sources[0]
    options = dict.fromkeys(option for source in sources for option in source.options)
    return OptionDefault(result.value, tuple(options), is_verbatim=False)


def option_behind(value: Value) -> Option | None:
    """The option that has exactly this value, known or not."""
    if type(value) is Union:
        others = [option for option in value.options if not is_none(option)]
        return option_behind(others[0]) if len(others) == 1 else None
    if type(value) is OptionDefault:
        return value.options[0] if value.is_verbatim else None
    return value.slots.get(OPTION) if type(value) is Unknown else None


def note_selector(cx: Host, name: Value, selected: Value | None = None) -> None:
    if type(name) is OptionDefault:
        cx.options.selectors.update(name.options)
        if selected is not None and is_code(selected):
            cx.options.code_selectors.update(name.options)
            for option in cx.options.choices.keys() & name.options:
                cx.options.offers.setdefault(option, Offer(dict.fromkeys(cx.options.choices[option]), True))


def is_code(value: Value) -> bool:
    """Whether it is a class, a function or a module of the workspace."""
    if isinstance(value, Function | Class):
        return value.site is not None and not value.site.file.is_installed
    return type(value) is Module and not value.found.is_installed


def _is_model_class(value: Value) -> bool:
    return type(value) is Class and value.site is not None and MODULE in value.ancestors


def _are_alike(chosen: Value, other: Value) -> bool:
    """A module also offers helpers and base classes, which cannot take the place of the chosen one."""
    if type(chosen) is Class and type(other) is Class:
        return chosen.ancestors == other.ancestors
    if type(chosen) is Function and type(other) is Function:
        return [a.arg for a in chosen.node.args.args] == [a.arg for a in other.node.args.args]
    return type(chosen) is type(other)


def _offer(
    cx: Host, option: Option, members: Mapping[str, Value], has_default: bool, lookup: Site | None = None
) -> None:
    allowed = cx.options.choices.get(option, members)
    values = {name: value for name, value in members.items() if name in allowed and is_code(value)}
    if values:
        cx.options.offers.setdefault(option, Offer(values, has_default, lookup=lookup))


def note_lookup(cx: Host, name: Value, found: Value, members: Members, is_registry: bool) -> None:
    """`name` has selected `found` from a registry or a module."""
    if type(name) is not OptionDefault:
        return
    option = option_behind(name)
    if option is not None and option not in cx.options.offers and is_code(found):
        alike = {
            key: value
            for key, value in members().items()
            if _are_alike(found, value) or (is_registry and type(value) is not type(found))
        }
        _offer(cx, option, alike, has_default=True)
    note_selector(cx, name, found)


def name_to_try(cx: Host, name: Value, members: Members, is_registry: bool) -> Value:
    """An unknown name has each value in a run of its own. In the other runs it stays as it is."""
    texts = (Kind.STR, Kind.PLAIN, Kind.ANY)
    if not any(type(option) is Unknown and option.kind in texts for option in options_of(name)):
        return name
    option = option_behind(name)
    takes_any_code = option is not None and (is_registry or option in cx.options.choices)
    lookup = cx.site if option is None and not is_registry else None
    if option is None:  # it comes from the environment, say, so the lookup itself stands for an option
        option = Option(cx.site.text, os.path.basename(cx.site.file.path))
    if option in cx.options.assigned:
        return Const(cx.options.assigned[option])
    if option not in cx.options.offers:
        offered = {key: value for key, value in members().items() if takes_any_code or _is_model_class(value)}
        _offer(cx, option, offered, has_default=False, lookup=lookup)
    return name
