"""`open`, and the standard library's parsers. A config file is read only when a parser asks for it."""

from __future__ import annotations

import os
from typing import Final

from gradsight.domain.events import ConfigRejected
from gradsight.domain.values import NONE, Instance, Kind, Unknown, Value, Wrapper, options_of
from gradsight.resolve.config_formats import Format, InvalidConfig, UnreadableConfig, parse_config
from gradsight.semantics.host import Arguments, Host, as_str, invoke, invoke_method, is_none, unknown
from gradsight.semantics.plain_calls import report_result
from gradsight.semantics.python.mappings import map_dicts
from gradsight.semantics.python.options import config_value
from gradsight.semantics.python.paths import PATH, text_of
from gradsight.semantics.registry import function, method, required
from gradsight.semantics.run_options import Offer
from gradsight.semantics.selection import note_selector, option_behind
from gradsight.trace.options import Option

_FILE: Final = ("file",)  # in the slots of an open file, or of its text: its path


def _from_file(cx: Host, path: Value, kind: Kind) -> Unknown:
    value = unknown(cx, kind=kind)
    value.slots[_FILE] = path
    return value


def _opened(cx: Host, path: Value, mode: Value | None) -> Value:
    path, letters = text_of(path), "r" if mode is None else as_str(mode) or "+"
    if not set(letters) <= set("rbtU"):
        if name := as_str(path):
            cx.options.written.add(os.path.normpath(name))
        return unknown(cx, kind=Kind.PLAIN)

    def read(cx: Host, arguments: Arguments) -> Value:
        kind = Kind.PLAIN if "b" in letters else Kind.STR
        return unknown(cx, kind=kind) if arguments.values() else _from_file(cx, path, kind)

    stream = _from_file(cx, path, Kind.PLAIN)
    stream.slots["read"] = Wrapper(read, (), binds=False)
    return stream


@function("open", "io.open", "codecs.open", f"{PATH}.open")
def _open(cx: Host, arguments: Arguments) -> Value:
    return _opened(cx, arguments.get(0, "file") or NONE, arguments.get(1, "mode"))


method(Instance, PATH, "read_text")(lambda cx, path, _: _from_file(cx, text_of(path), Kind.STR))
method(Instance, PATH, "read_bytes")(lambda cx, path, _: _from_file(cx, text_of(path), Kind.PLAIN))


@method(Instance, PATH, "write_text", "write_bytes")
def _write(cx: Host, path: Instance, arguments: Arguments) -> Value:
    return _opened(cx, path, unknown(cx, kind=Kind.STR))


def _chosen_file(cx: Host, path: Value, syntax: Format) -> str | None:
    """Notes the other files that an option could name. If it names none, a lone candidate is taken."""
    run, option, name = cx.options, option_behind(path), as_str(path)
    note_selector(cx, path)
    if option is None:
        return name
    if name and (found := run.files.find(name)):
        others = [
            other for other in run.files.files_in(os.path.dirname(found), syntax.suffixes) if other != found
        ]
        run.offers.setdefault(option, Offer(dict.fromkeys(others), True, frozenset({run.files.label(found)})))
        return name
    if name or option.file:  # a file that is missing, or data that the config names
        return name
    candidates = run.files.candidates(syntax.suffixes)
    if len(candidates) == 1 and (run.follows_defaults or option in run.pinned):
        run.selectors.add(option)
        return candidates[0]
    run.offers.setdefault(option, Offer(dict.fromkeys(candidates), False, frozenset()))
    return None


def read_config(cx: Host, path: Value, syntax: Format) -> Value:
    """The data in the file that the program names so."""
    named = [option for option in options_of(text_of(path)) if not is_none(option)]
    name = _chosen_file(cx, text_of(named[0] if len(named) == 1 else path), syntax)
    if not name:
        return unknown(cx, "it comes from a file whose name is not known", Kind.PLAIN)
    files = cx.options.files
    label = files.label(files.find(name) or name)
    try:
        if os.path.normpath(name) in cx.options.written:
            raise UnreadableConfig("the program writes it")
        return config_value(cx, parse_config(files.text(name), syntax), Option("", label))
    except UnreadableConfig as error:
        return unreadable(cx, label, error)


def unreadable(cx: Host, label: str, error: UnreadableConfig) -> Unknown:
    if isinstance(error, InvalidConfig):
        cx.log.add(ConfigRejected(cx.now(), label, str(error)))
    return _unread_value(cx, label, error)


def _unread_value(cx: Host, label: str, error: UnreadableConfig) -> Unknown:
    return unknown(cx, f"it comes from {label}, which was not read: {error}", Kind.PLAIN)


def path_behind(source: Value) -> Value | None:
    """Of an open file, or of the text that was read from one."""
    return source.slots.get(_FILE) if type(source) is Unknown else None


def parse_source(cx: Host, source: Value, syntax: Format) -> Value:
    """Parses an open file, its text, or text that is written in the program."""
    if (path := path_behind(source)) is not None:
        return read_config(cx, path, syntax)
    if (text := as_str(source)) is None:
        return unknown(cx, kind=Kind.PLAIN)
    label = os.path.basename(cx.site.file.path)
    try:
        return config_value(cx, parse_config(text, syntax), Option("", label))
    except UnreadableConfig as error:
        return _unread_value(cx, f"text in {label}", error)


@function("json.load", "json.loads")
def _load_json(cx: Host, arguments: Arguments) -> Value:
    hook = arguments.keywords.get("object_hook") or arguments.keywords.get("object_pairs_hook")
    if arguments.open or arguments.without("object_hook", "object_pairs_hook", "strict").keywords:
        return report_result(cx, "json.load", arguments.values())
    data = parse_source(cx, required(arguments, 0), Format.JSON)
    if hook is None or is_none(hook):
        return data
    if "object_hook" in arguments.keywords:
        return map_dicts(cx, data, lambda table: invoke(cx, hook, table))
    return map_dicts(cx, data, lambda table: invoke(cx, hook, invoke_method(cx, table, "items")))


@function("tomllib.load", "tomllib.loads", "tomli.load", "tomli.loads", "toml.loads")
def _load_toml(cx: Host, arguments: Arguments) -> Value:
    return parse_source(cx, required(arguments, 0), Format.TOML)


@function("toml.load")
def _load_toml_file(cx: Host, arguments: Arguments) -> Value:
    source = required(arguments, 0, "f")
    return read_config(cx, path_behind(source) or source, Format.TOML)
