"""`check --watch`. It polls, which works on every system and on network disks."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import NoReturn

from gradsight.workspace.errors import UsageError
from gradsight.workspace.files import list_folder
from gradsight.workspace.settings import Options
from gradsight.workspace.snapshot import Analysis, Workspace
from gradsight_server.cli.terminal import emit, is_terminal, note

_POLL_SECONDS = 0.3

_Stamps = dict[str, tuple[int, int] | tuple[str, ...] | None]


def watch(paths: list[str], options: Options, check: Callable[[], Analysis]) -> NoReturn:
    """A mistake at the start ends it; a later one is reported, and it waits for the next change."""
    project = _project_state(paths, options)
    analysis = check()
    while True:
        others = _stamps(analysis.reads)
        note("Watching for changes. Ctrl-C stops.")
        while (latest := _project_state(paths, options)) == project and _stamps(others) == others:
            time.sleep(_POLL_SECONDS)
        project = latest  # from before the run, so that a save during it starts another
        if is_terminal(sys.stdout):
            emit("\x1b[2J\x1b[H")
        try:
            analysis = check()
        except UsageError as error:
            note(f"gradsight: {error}")


def _project_state(paths: list[str], options: Options) -> _Stamps | str:
    try:
        workspace = Workspace(options)
        files = workspace.discover(paths)
        settings = {workspace.settings(path) for path in files}
    except UsageError as error:
        return str(error)
    return _stamps([*files, *(path for each in settings for path in (each.config, each.baseline) if path)])


def _stamps(paths: Iterable[str]) -> _Stamps:
    stamps: _Stamps = dict.fromkeys(paths)
    for path in stamps:
        if path.endswith(os.sep):  # the analysis has listed this folder
            stamps[path] = list_folder(path)
            continue
        with contextlib.suppress(OSError):
            status = os.stat(path)
            # A folder's time changes when the report is written into it.
            stamps[path] = (0, 0) if os.path.isdir(path) else (status.st_mtime_ns, status.st_size)
    return stamps
