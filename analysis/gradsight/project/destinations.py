"""Keeps a checkout's links and settings from sending gradsight's writes to other files of the user's."""

from __future__ import annotations

import os

from gradsight.project.errors import UsageError
from gradsight.resolve.folders import is_repository, repository_of


def is_diverted(path: str) -> bool:
    """Whether a path that is written as inside the working checkout leads out of it through a link."""
    top = _checkout_of(os.getcwd())
    if not is_repository(top) and _lies_in(os.path.expanduser("~"), top):
        return False  # a home folder's links are the user's own
    return _lies_in(path, top) and not _lies_in(os.path.realpath(path), top)


def refuse_diverted(path: str, what: str) -> None:
    if is_diverted(path):
        real = os.path.realpath(path)
        raise UsageError(f"{what}: a link leads out of the project, to {real}; name that path to write there")


def refuse_outside(baseline: str, config: str) -> None:
    real = os.path.realpath(baseline)
    if not _lies_in(real, os.path.realpath(_checkout_of(os.path.dirname(config)))):
        raise UsageError(
            f"{config}: `baseline` lies outside the project; to write it, pass --baseline {real}"
        )


def _checkout_of(folder: str) -> str:
    return repository_of(folder) or folder


def _lies_in(path: str, top: str) -> bool:
    """git's own folder is no part of the project: its files can name programs to run."""
    prefix, path = os.path.join(top, ""), os.path.join(path, "")
    return path.startswith(prefix) and ".git" not in path[len(prefix) :].lower().split(os.sep)
