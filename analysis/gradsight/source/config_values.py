"""Finds where a YAML, JSON or TOML file writes the value of a dotted key, such as `lora.targets.0`."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from typing import Any, Final

from gradsight.source.spans import Edit, Span

_TOML_VALUE: Final = re.compile(r"""\b(?:true|false)\b|"[^"\\\n]*"|'[^'\n]*'|\[\s*\]""")
_MOST_KEYS: Final = 20_000  # YAML's aliases can multiply them
_MOST_TOML_TRIES: Final = 64


def _span(path: str, text: str, start: int, end: int) -> Span:
    def place(offset: int) -> tuple[int, int]:
        return text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)

    return Span(path, 0, *place(start), *place(end))


def _parsed(path: str, text: str) -> Any:
    """TOML's data, or YAML's nodes; None if it is not valid. The parsers are slow to import."""
    if path.endswith(".toml"):
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            import tomli as tomllib
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            return None
    import yaml

    try:
        return yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError:
        return None


def _parts(value: Any) -> Iterator[tuple[object, Any]]:
    kind = getattr(value, "id", "")
    if kind == "mapping":
        return ((key.value, inner) for key, inner in value.value)
    if isinstance(value, dict):
        return iter(value.items())
    return enumerate(value.value if kind == "sequence" else value if isinstance(value, list) else ())


def _values(path: str, text: str) -> dict[str, Any]:
    found = [(str(key), value) for key, value in _parts(_parsed(path, text))]
    for outer, table in found:
        if len(found) < _MOST_KEYS:
            found += [(f"{outer}.{key}", value) for key, value in _parts(table)]
    return dict(found)


def keys_in(path: str, text: str) -> list[str]:
    return list(_values(path, text))


def _toml_range(path: str, text: str, key: str) -> tuple[int, int] | None:
    """tomllib keeps no positions, so each literal with this value is changed in turn, to see which it is."""
    value = _values(path, text).get(key)
    alike = (one for one in _TOML_VALUE.finditer(text) if _values(path, f"v = {one[0]}").get("v") == value)
    for _, literal in zip(range(_MOST_TOML_TRIES), alike, strict=False):
        if _values(path, f"{text[: literal.start()]}0.5{text[literal.end() :]}").get(key) == 0.5:
            return literal.span()
    return None


def _range(path: str, text: str, key: str) -> tuple[int, int] | None:
    """Of a scalar or an empty list, with any quotes. None if it is tagged, anchored, escaped or an alias."""
    if path.endswith(".toml"):
        return _toml_range(path, text, key)
    node = _values(path, text).get(key)
    if node is None:
        return None
    start, end = node.start_mark.index, node.end_mark.index
    quote = getattr(node, "style", None) or ""
    return (start, end) if text[start:end] in (f"{quote}{node.value}{quote}", "[]") and start < end else None


def value_span(path: str, text: str, key: str) -> Span | None:
    """Of a scalar without quotes, such as a flag."""
    found = _range(path, text, key)
    return _span(path, text, *found) if found and text[found[0]] not in "\"'[" else None


def replacing_word(path: str, text: str, key: str, old: str, new: str) -> Edit | None:
    """In a string, which keeps its quotes."""
    found = _range(path, text, key)
    if found is None or (written := text[found[0] : found[1]]).strip("\"'") != old:
        return None
    return Edit(_span(path, text, *found), written.replace(old, new))


def adding_item(path: str, text: str, key: str, name: str) -> Edit | None:
    """Appends a name to a list of strings, which may be empty or null."""
    listed: Any = _values(path, text).get(key)
    if hasattr(listed, "start_mark") and text.startswith(("&", "!"), listed.start_mark.index):
        return None  # other keys may share it
    count = len(list(_parts(listed)))
    if (found := _range(path, text, f"{key}.{count - 1}" if count else key)) is None:
        return None
    start, end = found
    if not count:
        is_empty = text[start:end] in ("[]", "null", "~")
        return Edit(_span(path, text, start, end), json.dumps([name])) if is_empty else None
    quote = text[start] if text[start] in "\"'" else ""
    lead = text[text.rfind("\n", 0, start) + 1 : start]
    if lead.strip() != "-":
        return Edit(_span(path, text, end, end), f", {quote}{name}{quote}")
    line_end = end + len(re.split(r"\r?\n", text[end:], maxsplit=1)[0])  # after any comment
    return Edit(_span(path, text, line_end, line_end), f"\n{lead}{quote}{name}{quote}")
