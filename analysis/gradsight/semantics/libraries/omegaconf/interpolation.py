"""Resolves `${a.b}` when a value is read. A resolver such as `${oc.env:HOME}` gives an unknown."""

from __future__ import annotations

import re
from typing import Final

from gradsight.domain.values import Const, Dict, Kind, List, Unknown, Value, present
from gradsight.semantics.host import Host, scalar, unknown
from gradsight.semantics.libraries.omegaconf.nodes import INTERPOLATION, new_node, parent_of
from gradsight.semantics.python.folding import LONGEST_TEXT
from gradsight.semantics.python.mappings import map_list, map_slot
from gradsight.semantics.selection import derived

_INNERMOST: Final = re.compile(r"\$\{([^${}]*)\}")
_KEY: Final = re.compile(r"[^.\[\]]+")
_MOST_STEPS: Final = 5000  # interpolations may be cyclic, or double a value at each level
_DEEPEST: Final = 40


class Resolver:
    """Serves one read."""

    def __init__(self, cx: Host) -> None:
        self.cx = cx
        self._steps = 0

    def _gives_up(self, depth: int) -> bool:
        self._steps += 1
        self.cx.charge(self._steps % 8 == 0)
        return self._steps > _MOST_STEPS or depth > _DEEPEST

    def value(self, node: Dict, held: Value, depth: int = 0) -> Value:
        """What reading a value of this node gives."""
        if type(held) is not List and not (type(held) is Unknown and INTERPOLATION in held.slots):
            return held
        if self._gives_up(depth):
            return unknown(self.cx, "its interpolations are cyclic, or too many", Kind.PLAIN)
        if isinstance(held, List):
            return map_list(self.cx, held, lambda item: self.value(node, item, depth + 1))
        return self._expanded(node, held.slots[INTERPOLATION], depth + 1) or held

    def _expanded(self, node: Dict, text: str, depth: int) -> Value | None:
        parts: list[Value] = []
        while (found := _INNERMOST.search(text)) is not None:
            if "\\" in text or len(text) > LONGEST_TEXT or self._gives_up(depth):
                return None
            value = self.select(node, found[1].strip(), depth)
            if found[0] == text or value is None:
                return value and derived(value, parts) if parts else value
            if not isinstance(value, Const):
                return scalar(self.cx, Kind.STR) if not text.startswith("${") else None
            parts.append(value)
            text = f"{text[: found.start()]}{value.value}{text[found.end() :]}"
        return None if "${" in text else derived(Const(text), parts)

    def select(self, node: Dict, path: str, depth: int = 0, from_root: bool = True) -> Value | None:
        """None if the key is not known to be there. Each leading dot goes one level up from the key."""
        if ":" in path:
            return None
        levels = len(path) - len(path.lstrip("."))
        while (parent := parent_of(node)) is not None and (
            levels > 1 or (from_root and not path.startswith("."))
        ):
            node, levels = parent, levels - 1
        value: Value | None = node
        for key in _KEY.findall(path):
            if type(value) is Dict:
                node, value = value, value.slots.get(key)
            elif type(value) is List and key.isdecimal() and int(key) < value.items.fixed:
                value = value.items.values[int(key)]
            else:
                return None
            value = value and self.value(node, present(value), depth + 1)
        return value

    def copy(self, node: Dict, held: Value, is_plain: bool, depth: int = 0) -> Value:
        """With every interpolation below it resolved."""
        value = self.value(node, held, depth)
        if type(value) is not Dict and type(value) is not List:
            return value
        if self._gives_up(depth):
            return unknown(self.cx, "its interpolations are cyclic, or too many", Kind.PLAIN)
        if isinstance(value, List):
            return map_list(self.cx, value, lambda item: self.copy(node, item, is_plain, depth + 1))
        twin = Dict(self.cx.heap.epoch) if is_plain else new_node(self.cx)
        for key, inner in value.slots.items():
            twin.slots[key] = map_slot(inner, lambda part: self.copy(value, part, is_plain, depth + 1))
        return twin
