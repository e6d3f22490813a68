"""The options that every analysing command takes."""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Iterable

from gradsight.workspace.errors import UsageError
from gradsight.workspace.files import is_diverted
from gradsight.workspace.jobs import Failure
from gradsight.workspace.settings import Options
from gradsight.workspace.snapshot import Workspace
from gradsight_server.cli.places import shown_path
from gradsight_server.cli.terminal import note


def add_common(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("settings").add_argument
    add("--select", type=_listed, action="extend", metavar="RULES", help="only these rules or families")
    add("--ignore", type=_listed, action="extend", metavar="RULES", help="not these rules or families")
    add("--exclude", type=_listed, action="extend", metavar="PATTERNS", help="skip these files and folders")
    add("--force-exclude", action="store_true", help="apply excludes to named paths too")
    add("--config", metavar="FILE", help="use this file, not the nearest configuration")
    add("--python", metavar="PATH", help="the project's interpreter or environment")
    add("--baseline", metavar="FILE", help="leave out the findings listed in this file")
    add("--no-cache", action="store_true", help="neither read nor write the cache")
    add("--cache-dir", metavar="FOLDER", help="where to keep the cache (or GRADSIGHT_CACHE_DIR)")
    add("-j", "--jobs", type=_count, metavar="N", help="how many processes (default: as many as pay off)")


def options_from(arguments: argparse.Namespace) -> Options:
    cache_folder = _absolute(arguments.cache_dir or os.environ.get("GRADSIGHT_CACHE_DIR"))
    return Options(
        named=_named(arguments),
        config=_absolute(arguments.config),
        select=None if arguments.select is None else tuple(arguments.select),
        ignore=tuple(arguments.ignore or ()),
        exclude=tuple(arguments.exclude or ()),
        force_exclude=arguments.force_exclude,
        python=_python(arguments.python),
        baseline=_absolute(arguments.baseline),
        cache=not (arguments.no_cache or (cache_folder and is_diverted(cache_folder))),
        cache_folder=cache_folder,
        jobs=arguments.jobs,
        raise_crashes=bool(os.environ.get("GRADSIGHT_RAISE")),
    )


def workspace_from(arguments: argparse.Namespace) -> Workspace:
    return Workspace(options_from(arguments))


def report_failures(failures: Iterable[Failure]) -> None:
    for failure in failures:
        path = shown_path(failure.path)
        note(f"gradsight: internal error on {path}: {failure.message} (GRADSIGHT_RAISE=1 shows where)")


def _named(arguments: argparse.Namespace) -> tuple[str, ...]:
    if "paths" not in arguments:
        return ()
    paths = filter(None, [*arguments.paths, getattr(arguments, "stdin_filename", None)])
    return tuple(map(os.path.abspath, paths)) or (os.getcwd(),)


def _listed(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError("expected at least one name")
    return names


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not `{text}`")
    return int(text)


def _absolute(path: str | None) -> str | None:
    return os.path.abspath(os.path.expanduser(path)) if path else None


def _python(name: str | None) -> str | None:
    path = _absolute(name)
    if name and path and not os.path.exists(path):
        path = _absolute(shutil.which(name))
        if path is None:
            raise UsageError(f"--python: no such interpreter or environment: {name}")
    return path
