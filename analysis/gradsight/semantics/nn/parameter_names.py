"""What is known of the names in a parameter group, so that a test such as `"lora" in name` can be decided."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final, NamedTuple

from gradsight.domain.tensors import Tensor
from gradsight.domain.values import Const, Instance, Kind, Tuple, Unknown, Value
from gradsight.semantics.host import Host, as_str, scalar
from gradsight.semantics.nn.registration import SCATTERED, modules
from gradsight.trace.graph import SYMBOLIC
from gradsight.trace.tri import Tri, any_of

NAME_PATTERN: Final = ("name pattern",)  # of a module that holds a group, and of a string that is such a name
# Only PEFT puts these into the names of a model of transformers.
_ADAPTER_WORDS: Final = ("lora", "modules_to_save", "prompt_encoder")


class NamePattern(NamedTuple):
    """Names of the form `prefix…infix…`."""

    infix: str = ""
    is_renamed: bool = False  # the module's own name is ours, and not the library's
    is_outside: bool = False  # the library keeps it outside the module that holds it here
    prefix: str = ""
    rest: str = ""  # all that follows the prefix, if it is known
    is_plain: bool = True  # no adapter's word stands in the parts that are left out

    def __str__(self) -> str:
        return self.prefix + (self.rest or (f"*{self.infix}*" if self.infix else "*"))

    def contains(self, text: str) -> Tri:
        if text in self.prefix or text in self.infix:
            return True
        word = next((word for word in _ADAPTER_WORDS if word in text.lower()), None)
        if word is None or not self.is_plain or word in self.prefix.lower():
            return None
        return None if word in self.infix and word in text else False

    def starts_with(self, text: str) -> Tri:
        if self.prefix.startswith(text):
            return True
        return None if text.startswith(self.prefix) and self.contains(text) is not False else False


def name_patterns(root: Instance, parameters: Iterable[Tensor]) -> dict[Value, NamePattern]:
    """For those whose names are only partly known, as `root.named_parameters()` gives them."""
    groups = [one for one in parameters if one.is_group or (one.holder and SCATTERED in one.holder.marks)]
    paths, patterns = modules(root).names if groups else {}, dict[Value, NamePattern]()
    for group in groups:
        if (holder := group.holder) is None or (path := paths.get(holder)) is None:
            continue
        whole = next((one for one in group.holders() if SYMBOLIC not in one.marks), holder)
        known: NamePattern = whole.slots.get(NAME_PATTERN) or NamePattern(is_plain=False)
        if whole is holder and known.is_renamed:
            path = "" if known.is_outside else path.rpartition(".")[0]
        is_plain = known.is_plain and not holder.escaped
        patterns[group] = known._replace(prefix=path and f"{path}.", is_plain=is_plain)
    return patterns


def name_like(cx: Host, pattern: NamePattern | None) -> Value:
    if pattern is not None and pattern.rest:
        return Const(pattern.prefix + pattern.rest)
    name = scalar(cx, Kind.STR)
    if pattern is not None:
        name.slots[NAME_PATTERN] = pattern
    return name


def pattern_of(value: Value | None) -> NamePattern | None:
    return value.slots.get(NAME_PATTERN) if type(value) is Unknown else None


def name_contains(name: Value, part: Value) -> Tri:
    pattern, text = pattern_of(name), as_str(part)
    return None if pattern is None or text is None else pattern.contains(text)


def name_starts_with(pattern: NamePattern, start: Value) -> Tri:
    if type(start) is Tuple and start.items.exact:
        return any_of(name_starts_with(pattern, one) for one in start.items.values)
    return None if (text := as_str(start)) is None else pattern.starts_with(text)
