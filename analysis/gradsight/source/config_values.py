"""Finds where a YAML or JSON file writes the value of a key."""

from __future__ import annotations

from gradsight.source.spans import Span


def value_span(path: str, text: str, key: str) -> Span | None:
    """Of the bare scalar at a dotted key. None if it is quoted, tagged, anchored or an alias."""
    import yaml  # it is slow to import, and few fixes lie in a config

    try:
        node = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError:
        return None
    for part in key.split("."):
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        node = next((value for name, value in reversed(pairs) if name.value == part), None)
    if not isinstance(node, yaml.ScalarNode):
        return None
    start, end = node.start_mark, node.end_mark
    if text[start.index : end.index] != node.value:
        return None
    return Span(path, 0, start.line + 1, start.column + 1, end.line + 1, end.column + 1)
