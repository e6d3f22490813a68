"""Expands Hydra's defaults lists: which configs are merged, in which order and under which key."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, NamedTuple

from gradsight.resolve.config_formats import InvalidConfig, UnreadableConfig

MISSING: Final = "???"
_SELF: Final = "_self_"
_GLOBAL: Final = "_global_"
_HEADER: Final = re.compile(r"\s*#\s*@package\s+(\S+)")  # only before any other comment
_INTERPOLATION: Final = re.compile(r"\$\{([^${}]*)\}")
_MOST_CONFIGS: Final = 200  # which also ends a list that includes itself


class Source(NamedTuple):
    """A config file, or a node of the `ConfigStore`."""

    content: Any
    defaults: Sequence[object] = ()
    package: str | None = None  # its `# @package` header


class Part(NamedTuple):
    package: tuple[str, ...]
    content: Any  # None where the user must choose a group's option and has not


class _Default(NamedTuple):
    """An entry of a defaults list: `group@package: option`, or a path, whose folder is then the group."""

    group: str
    option: object  # a name, a list of names or None
    package: str | None
    keywords: Sequence[str] = ()  # `optional` and `override`
    is_path: bool = False


def package_header(text: str) -> str | None:
    found = _HEADER.match(text)
    return found[1] if found else None


def _parsed(entry: object) -> _Default:
    if isinstance(entry, str):
        path, at, package = entry.partition("@")
        group, slash, name = path.rpartition("/")
        return _Default(group or slash, name, package if at else None, is_path=True)
    if isinstance(entry, dict) and entry and isinstance(key := next(iter(entry)), str) and key.strip():
        *keywords, target = key.split()
        group, at, package = target.partition("@")
        return _Default(group, entry[key], package if at else None, keywords)
    raise InvalidConfig("its defaults list is not valid")


def _joined(separator: str, *parts: str) -> str:
    return separator.join(filter(None, parts))


def _group_path(default: _Default, folder: str) -> str:
    return default.group[1:] if default.group.startswith("/") else _joined("/", folder, default.group)


def _package(default: _Default, parent: str, header: str | None = None) -> str:
    package = default.package
    if package is None and header is not None and header != "_group_":
        package = f"{_GLOBAL}.{header}"  # a header is absolute
    if package is None:
        package = default.group.lstrip("/").replace("/", ".")
    return _joined(".", parent, package).rpartition(_GLOBAL)[2].removeprefix(".")


def _key(default: _Default, folder: str, parent: str) -> str:
    """What an override calls this entry."""
    group, package = _group_path(default, folder), _package(default, parent)
    return group if package == group.replace("/", ".") else f"{group}@{package or _GLOBAL}"


class Composer:
    """`choose` gets a group's key, its folder, the option that the lists name and whether it is optional."""

    def __init__(
        self,
        load: Callable[[str], Source | None],
        choose: Callable[[str, str, object, bool], object],
        overrides: Mapping[str, object],
    ) -> None:
        self._load, self._choose = load, choose
        self._overrides = dict(overrides)
        self._chosen: dict[str, object] = {}
        self._count = 0

    def parts(self, name: str | None, appended: Sequence[object] = ()) -> list[Part]:
        """Later parts are merged over earlier ones."""
        source = self._load(name) if name else Source({})
        if source is None:
            raise UnreadableConfig("it was not found")
        default = _parsed(name or "")
        return self._expand(source, default.group, _package(default, "", source.package), appended)

    def _expand(
        self, source: Source, folder: str, package: str, appended: Sequence[object] = ()
    ) -> list[Part]:
        self._count += 1
        if self._count > _MOST_CONFIGS:
            raise UnreadableConfig(f"its defaults lists name more than {_MOST_CONFIGS} configs")
        own = () if _SELF in source.defaults else (_SELF,)
        defaults = [_parsed(entry) for entry in (*source.defaults, *own, *appended)]
        for default in defaults:
            if "override" in default.keywords:
                self._overrides.setdefault(_key(default, folder, package), default.option)
        defaults = [default for default in defaults if "override" not in default.keywords]
        # Backwards, so that a later config can override a group of an earlier one; interpolations wait.
        order = sorted(range(len(defaults)), key=lambda i: ("${" in str(defaults[i].option), -i))
        expanded = {
            index: [Part(tuple(filter(None, package.split("."))), source.content)]
            if defaults[index].option == _SELF
            else self._entry(defaults[index], folder, package)
            for index in order
        }
        return [part for index in sorted(expanded) for part in expanded[index]]

    def _entry(self, default: _Default, folder: str, parent: str) -> list[Part]:
        group, option = _group_path(default, folder), default.option
        if group.partition("/")[0] == "hydra":
            return []  # Hydra's own settings, which the program does not get
        if not default.is_path:
            key = _key(default, folder, parent)
            option = self._overrides.get(key, option)
            if isinstance(option, str):
                option = _INTERPOLATION.sub(lambda found: str(self._chosen.get(found[1], found[0])), option)
            option = self._chosen[key] = self._choose(key, group, option, "optional" in default.keywords)
        if option == MISSING:
            return [Part(tuple(filter(None, _package(default, parent).split("."))), None)]
        parts: list[Part] = []
        for name in reversed(option if isinstance(option, list) else [] if option is None else [option]):
            path = _joined("/", group, str(name))
            if (source := self._load(path)) is not None:
                parts[:0] = self._expand(source, group, _package(default, parent, source.package))
            elif "optional" not in default.keywords:
                raise UnreadableConfig(f"its default `{path}` was not found")
        return parts
