"""Finds where the user's packages are installed, from the environment's layout. Nothing is started."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Iterator

_FOLDER_NAMES = (".venv", "venv", "env")
_SITE_LAYOUTS = (
    "lib/python3*/site-packages",
    "lib64/python3*/site-packages",
    "Lib/site-packages",
    "local/lib/python3*/dist-packages",
    "lib/python3/dist-packages",
)


def find_environment(python: str | None, near: str) -> str | None:
    """The environment's top folder.

    `python` is an interpreter, a command or an environment. Without it come the active virtual
    environment, one above `near` in its repository, the active conda environment, and gradsight's own.
    """
    if python:
        return _prefix_of(python)
    candidates = (os.environ.get("VIRTUAL_ENV"), *_nearby(near), os.environ.get("CONDA_PREFIX"), sys.prefix)
    return next((prefix for prefix in candidates if prefix and _site_folders(prefix)), None)


def package_folders(prefix: str) -> tuple[str, ...]:
    """The folders that the environment imports installed packages from, in order."""
    sites = _site_folders(prefix)
    settings = _venv_settings(prefix)
    if settings.get("include-system-site-packages", "").lower() == "true" and "home" in settings:
        sites += _site_folders(_above_scripts(settings["home"]))
    folders = (folder for site in sites for folder in (site, *_listed_in_pth_files(site)))
    return tuple(dict.fromkeys(map(os.path.realpath, folders)))


def find_command(name: str) -> str | None:
    from shutil import which  # slow to import, and most interpreters are named by their path

    return which(name)


def _prefix_of(python: str) -> str | None:
    if os.path.isdir(python):
        return os.path.abspath(python)
    executable = python if os.path.isfile(python) else find_command(python)
    if executable is None:
        return None
    # A virtual environment's interpreter is a link out of it, so the link is followed only second.
    places = (os.path.abspath(executable), os.path.realpath(executable))
    prefixes = (_above_scripts(os.path.dirname(place)) for place in places)
    return next((prefix for prefix in prefixes if _site_folders(prefix)), None)


def _above_scripts(folder: str) -> str:
    return os.path.dirname(folder) if os.path.basename(folder) in ("bin", "Scripts") else folder


def _nearby(near: str) -> Iterator[str]:
    folder = os.path.abspath(near)
    while True:
        for name in _FOLDER_NAMES:
            prefix = os.path.join(folder, name)
            if any(os.path.exists(os.path.join(prefix, mark)) for mark in ("pyvenv.cfg", "conda-meta")):
                yield prefix
        if os.path.dirname(folder) == folder or os.path.exists(os.path.join(folder, ".git")):
            return
        folder = os.path.dirname(folder)


def _site_folders(prefix: str) -> list[str]:
    patterns = (os.path.join(glob.escape(prefix), layout) for layout in _SITE_LAYOUTS)
    return [folder for pattern in patterns for folder in sorted(glob.glob(pattern), reverse=True)]


def _venv_settings(prefix: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in _lines(os.path.join(prefix, "pyvenv.cfg")))
    return {key.strip(): value.strip() for key, _, value in pairs}


def _listed_in_pth_files(site: str) -> Iterator[str]:
    """Editable installs. The lines of a `.pth` file that are code name no folder, and are never run."""
    for path in sorted(glob.glob(os.path.join(glob.escape(site), "*.pth"))):
        for line in _lines(path):
            if line.strip() and os.path.isdir(folder := os.path.join(site, line.strip())):
                yield folder


def _lines(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8", errors="replace") as stream:
            return stream.read().splitlines()
    except OSError:
        return []
