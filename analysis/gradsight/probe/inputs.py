"""The files that a verdict rests on, and whether they are still what its runs read."""

from __future__ import annotations

import os

from gradsight.probe.runner.protocol import SUPPLIED
from gradsight.probe.runner.reads import stamp
from gradsight.source.store import SourceStore

Inputs = frozenset[tuple[str, str]]  # paths with their stamps; one that changed between runs has several


def changed_input(inputs: Inputs, probed: SourceStore, current: SourceStore) -> str | None:
    """The path of a file that has changed, on disk or in a buffer, since the runs on `probed` read it.

    `current` must be a new store, since a store keeps the first text that it has read.
    """
    buffers = {os.path.realpath(path): path for path in (*probed.unsaved, *current.unsaved)}
    for path, then in sorted(inputs):
        if then != SUPPLIED and stamp(path) != then:
            return path
        source = path if then == SUPPLIED else buffers.get(os.path.realpath(path))
        if source and probed.digest(source) != current.digest(source):
            return path
    return None
