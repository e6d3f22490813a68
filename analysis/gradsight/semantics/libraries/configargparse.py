"""configargparse: argparse, with values from a file that the command line overrides."""

from __future__ import annotations

import re
from typing import Final

from gradsight.domain.values import NONE, Instance, Kind, Tuple, Value, external
from gradsight.resolve.config_formats import MOST_CHARACTERS, Format, UnreadableConfig, parse_config
from gradsight.semantics.host import Arguments, Host, as_str, given, unknown
from gradsight.semantics.python.argument_parser import (
    PARSER,
    add_argument,
    construct_parser,
    left_over,
    parsed,
    read_arguments,
)
from gradsight.semantics.python.command_line import Declaration, Given, texts_in
from gradsight.semantics.python.files import unreadable
from gradsight.semantics.registry import declare_class, function, method

_PARSER: Final = declare_class("configargparse.ArgumentParser", PARSER)
_LINE: Final = re.compile(r"-*([^:=;#\s]+)\s*[:=]?\s*(.*)")
_COMMENT: Final = re.compile(r"\s[;#].*")

function("configargparse.ArgParser", "configargparse.Parser")(
    lambda cx, args: cx.call(external(_PARSER), args)
)
method(Instance, _PARSER, "add", "add_arg")(add_argument)


@method(Instance, _PARSER, "__init__")
def _construct(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    parser.slots["default_config_files"] = arguments.keywords.get("default_config_files", Tuple.of())
    parser.slots["config_file_parser_class"] = arguments.keywords.get("config_file_parser_class", NONE)
    return construct_parser(cx, parser, arguments)


def _own_syntax(text: str) -> dict[str, object]:
    """Lines of `key = value`, where a key alone is true and `[a, b]` is a list."""
    if len(text) > MOST_CHARACTERS:
        raise UnreadableConfig(f"it is longer than {MOST_CHARACTERS} characters")
    entries: dict[str, object] = {}
    for line in map(str.strip, text.splitlines()):
        if not line.startswith(("[", "---")) and (found := _LINE.fullmatch(_COMMENT.sub("", line))):
            value = found[2].strip().strip("\"'") or "true"
            is_list = value.startswith("[") and value.endswith("]")
            entries[found[1]] = [item.strip(" \"'") for item in value[1:-1].split(",")] if is_list else value
    return entries


def _read(cx: Host, parser: Instance, path: str, declarations: list[Declaration]) -> Given:
    text, syntax = cx.options.files.text(path), given(parser.slots.get("config_file_parser_class"))
    if syntax is not None and syntax is not external("configargparse.YAMLConfigFileParser"):
        raise UnreadableConfig("its parser is not modelled")
    entries = _own_syntax(text) if syntax is None else parse_config(text, Format.YAML)
    texts: Given = {}
    for each in declarations if isinstance(entries, dict) else ():
        for value in (entries[key] for flag in each.flags if (key := flag.lstrip("-")) in entries):  # type: ignore[index, operator]
            if each.nargs == 0:
                texts.update({each: ""} if str(value).lower() in ("true", "yes", "on", "1") else {})
            elif value is not None:
                words = [str(item) for item in value] if isinstance(value, list) else [str(value)]
                texts[each] = words if each.nargs not in (None, "?") else "".join(words[-1:])
    return texts


@method(Instance, _PARSER, "parse_known_args")
def _parse_known_args(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    if parser.escaped:
        return Tuple.of(unknown(cx, kind=Kind.PLAIN), unknown(cx, kind=Kind.PLAIN))
    declarations, texts, left = read_arguments(cx, parser, arguments.get(0, "args"))
    files = cx.options.files
    paths = [path for path in texts_in(parser.slots.get("default_config_files")) or () if files.find(path)]
    for each in declarations:
        if each.is_config_file and isinstance(path := texts.get(each) or as_str(each.default), str):
            paths.append(path)
    from_files: Given = {}
    origins: dict[Declaration, str] = {}
    for path in paths:
        label = files.label(files.find(path) or path)
        try:
            found = _read(cx, parser, path, declarations)
        except UnreadableConfig as error:
            return Tuple.of(unreadable(cx, label, error), unknown(cx, kind=Kind.PLAIN))
        from_files |= found
        origins |= {each: label for each in found if each not in texts}
    return Tuple.of(parsed(cx, arguments, declarations, from_files | texts, origins), left_over(cx, left))


@method(Instance, _PARSER, "parse_args", "parse")
def _parse_args(cx: Host, parser: Instance, arguments: Arguments) -> Value:
    both = _parse_known_args(cx, parser, arguments)
    assert type(both) is Tuple
    return both.items.values[0]
