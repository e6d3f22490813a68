"""What one run takes the program's options to be, and what it learns about them.

A selector is an option that is used as a name: of a class, a module or a config file.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from gradsight.domain.points import Site
from gradsight.domain.values import Value
from gradsight.resolve.config_files import ConfigFiles
from gradsight.trace.options import Option

PROBE_ARGS: Final = "`[probe] args`"  # in place of a file, for an option that is given there


class Offer(NamedTuple):
    """The values that a selector could have."""

    values: Mapping[str, Value | None]  # each with the class, function or module that it selects
    has_default: bool
    files: frozenset[str] | None = None  # of a selector of config files: those that it selects now
    lookup: Site | None = None  # in a module, if only that stands for the selector


@dataclass(slots=True)
class RunOptions:
    files: ConfigFiles
    args: tuple[str, ...]  # the command line, whose values stand in for the defaults
    follows_defaults: bool
    pinned: frozenset[Option] = frozenset()  # they keep their defaults while the others are unknown
    assigned: Mapping[Option, str] = field(default_factory=dict)  # in place of a default
    # What the run finds out:
    choices: dict[Option, tuple[str, ...]] = field(default_factory=dict)  # as a parser declares them
    selectors: set[Option] = field(default_factory=set)  # those whose default was used as a name
    code_selectors: set[Option] = field(default_factory=set)  # those that name code of the workspace
    offers: dict[Option, Offer] = field(default_factory=dict)
    called: set[Site | None] = field(default_factory=set)  # the sources of the unknown values that it called
    written: set[str] = field(default_factory=set)  # the files that the program has opened for writing
