"""Finds the settings and the workspace root for each file."""

from __future__ import annotations

import os

from gradsight.project.config_file import CONFIG_NAMES, read_config
from gradsight.project.errors import UsageError
from gradsight.project.file_rules import expand_rules
from gradsight.project.patterns import Patterns, is_valid, users_patterns
from gradsight.project.settings import Options, Settings
from gradsight.resolve.folders import folders_upward, is_repository


def is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


class Configuration:
    """Reads each configuration file once. Every method may raise `UsageError`."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._files: dict[str, Settings | None] = {}
        self._settings: dict[str, Settings] = {}
        self._select = None if options.select is None else _rules("--select", options.select)
        self._ignore = _rules("--ignore", options.ignore)
        self._exclude = _excludes(options.exclude)
        self._given = None
        if options.config is not None:
            if not os.path.isfile(options.config):
                raise UsageError(f"--config: no such file: {options.config}")
            self._given = read_config(options.config) or Settings(config=options.config)

    def for_file(self, path: str) -> Settings:
        return self.for_folder(os.path.dirname(path))

    def for_folder(self, folder: str) -> Settings:
        if folder not in self._settings:
            configs = filter(None, map(self._config_in, folders_upward(folder)))
            self._settings[folder] = self._overridden(self._given or next(configs, Settings()), folder)
        return self._settings[folder]

    def marks_root(self, folder: str) -> bool:
        try:
            return self._config_in(folder) is not None or is_repository(folder)
        except UsageError:
            return True

    def _config_in(self, folder: str) -> Settings | None:
        if folder not in self._files:
            paths = filter(os.path.isfile, (os.path.join(folder, name) for name in CONFIG_NAMES))
            self._files[folder] = next(filter(None, map(read_config, paths)), None)
        return self._files[folder]

    def _overridden(self, settings: Settings, folder: str) -> Settings:
        options = self._options
        marked = next(filter(self.marks_root, folders_upward(folder)), None)
        root = marked or next((above for above in folders_upward(folder) if not is_package(above)), folder)
        usual_roots = (root, *filter(os.path.isdir, [os.path.join(root, "src")]))
        return settings._replace(
            root=root,
            marked_root=marked is not None,
            select=settings.select if self._select is None else self._select,
            ignore=self._ignore | (settings.ignore if self._select is None else frozenset()),
            exclude=settings.exclude + self._exclude,
            force_exclude=settings.force_exclude or options.force_exclude,
            source_roots=tuple(dict.fromkeys(settings.source_roots + usual_roots)),
            python=options.python or settings.python or options.fallback_python,
            baseline=options.baseline or settings.baseline,
        )


def _excludes(lines: tuple[str, ...]) -> tuple[Patterns, ...]:
    """The patterns of `--exclude`. A path outside the working directory gets a pattern in its own folder."""
    for line in lines:
        if not is_valid(line):
            raise UsageError(f"--exclude: `{line}` is not a valid pattern")
    outside = (os.path.abspath(line) for line in lines if os.path.isabs(line) or line.startswith(os.pardir))
    places = [Patterns(folder, (f"/{name}",)) for folder, name in map(os.path.split, outside) if name]
    lines = tuple(line if os.path.isabs(line) else line.replace(os.sep, "/") for line in lines)
    return (users_patterns(os.getcwd(), lines), *places) if lines else ()


def _rules(option: str, names: tuple[str, ...]) -> frozenset[str]:
    try:
        return expand_rules(names) if names else frozenset()
    except UsageError as error:
        raise UsageError(f"{option}: {error}") from None
