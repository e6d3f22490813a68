"""The options that a fact may rest on: those of the command line, and the values in config files."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

_MOST_NAMED = 6


class Option(NamedTuple):
    name: str  # `--arch`, or a key: `model.name`
    file: str = ""  # where its value is written, as messages show it; empty for a command-line default

    def __str__(self) -> str:
        return f"`{self.name}` in {self.file}" if self.file else f"`{self.name}`"


def _listed(options: list[Option]) -> str:
    return ", ".join(map(str, options[:_MOST_NAMED])) + (", …" if len(options) > _MOST_NAMED else "")


def option_assumptions(options: Collection[Option]) -> tuple[str, ...]:
    """What to tell the user about a fact that rests on these options."""
    flags = sorted(option for option in options if not option.file)
    keys = sorted(option for option in options if option.file)
    if not options:
        return ("the options have their defaults",)
    lines = [f"the command-line options have their defaults ({_listed(flags)})"] if flags else []
    if keys:
        lines.append(f"the configured values are not overridden ({_listed(keys)})")
    return tuple(lines)
