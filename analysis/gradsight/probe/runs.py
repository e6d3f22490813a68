"""A finished run of the probe: how it ended, and its trace."""

from __future__ import annotations

import os
import re
from functools import cached_property
from types import SimpleNamespace

from gradsight.probe.runner.protocol import Failure, RunResult
from gradsight.probe.training import Training, training_in
from gradsight.source.errors import UnreadableSource
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.trace.events import Backward
from gradsight.trace.serialisation import from_json
from gradsight.trace.trace import Trace


def in_cells(span: Span, sources: SourceStore) -> Span:
    """A notebook runs as one program, so the recorder counts its lines through all the cells."""
    try:
        source = sources.read(span.path)
    except UnreadableSource:
        return span
    if source.code is None:
        return span
    lines = source.runnable.split("\n")

    def offset(line: int, column: int) -> int:
        return len(lines[line - 1][: column - 1].encode())

    start, end = offset(span.line, span.column), offset(span.end_line, span.end_column)
    node = SimpleNamespace(lineno=span.line, col_offset=start, end_lineno=span.end_line, end_col_offset=end)
    return source.span(node)  # type: ignore[arg-type]


def shortened(text: str, room: int = 110) -> str:
    return text if len(text) <= room else text[: room - 1].rstrip() + "…"


def _fault_text(traceback: str) -> str:
    """The recorder's own error, with the place that a bug report needs."""
    places = re.findall(r'(\w+\.py)", line (\d+)', traceback)
    where = "".join(f", at {name}:{line}" for name, line in places[-1:])
    return f"in gradsight's recorder: {traceback.splitlines()[-1]}{where}"


class Run:
    """The fields are those of `RunResult`. `sources` are the texts that ran.

    If it had several watchpoints, `watched` is the place of the one that is asked about.
    """

    def __init__(self, result: RunResult, sources: SourceStore, watched: Span | None = None) -> None:
        self.sources, self.watched = sources, watched
        self.fault = result["fault"]
        self.ending = "crashed" if self.fault else result["ending"]
        self.detail = _fault_text(self.fault) if self.fault else result["detail"]
        self.failure = None if self.fault else result["failure"]
        self.capped, self.skips = result["capped"], result["skips"]
        self.substitutions, self.doubts = tuple(result["substitutions"]), result["doubts"]
        self.guessed, self.batch_sizes = result["guessed"], result["batch_sizes"]
        self.files, self.read, self.output = tuple(result["files"]), result["read"], result["output"]
        self._trace = "" if self.fault else result["trace"]

    @cached_property
    def trace(self) -> Trace | None:
        """None if the run was killed, or the recorder failed."""
        return from_json(self._trace, lambda span: in_cells(span, self.sources)) if self._trace else None

    @cached_property
    def training(self) -> Training:
        return training_in(self.trace) if self.trace else Training()

    @property
    def has_ended_well(self) -> bool:
        return self.ending in ("finished", "stopped")

    @property
    def framework_error(self) -> str:
        """What autograd raised in a backward that a framework's loop ran; empty if it raised nothing."""
        backwards = self.trace.of(Backward) if self.trace else ()
        is_driven = bool(backwards) and backwards[-1].at.by_framework
        has_failed = self.training.backwards > self.training.accumulations
        failure = self.failure
        return failure["message"] if failure and failure["autograd"] and is_driven and has_failed else ""

    def _place(self, path: str, line: int) -> str:
        try:
            cell, line = self.sources.read(path).cell_and_line(line)
        except UnreadableSource:
            cell = 0
        return f"{os.path.basename(path)}:{f'cell {cell}:' if cell else ''}{line}"

    def failure_text(self, failure: Failure) -> str:
        where = "".join(
            f" at {self._place(frame['path'], frame['line'])}" for frame in failure["frames"][-1:]
        )
        return (
            f"needs {failure['lack']}{where}"
            if failure["lack"]
            else f"raises {shortened(failure['message'])}{where}"
        )

    @property
    def ending_text(self) -> str:
        """Completes "the program ..." for a run that ended badly; else it is empty."""
        if self.failure:
            return self.failure_text(self.failure)
        return {
            "exited": f"calls `sys.exit({shortened(self.detail)})`",
            "timeout": "runs past the time limit",
            "memory": "runs past the memory limit",
            "crashed": f"crashes ({self.detail})",
        }.get(self.ending, "")

    @property
    def ending_lines(self) -> tuple[str, ...]:
        """The traceback in the user's files, or what the program printed before it exited."""
        if self.failure is None:
            return tuple(self.output.splitlines()[-12:]) if self.ending == "exited" else ()
        lines = []
        for path, line in ((frame["path"], frame["line"]) for frame in self.failure["frames"][-8:]):
            try:
                text = "".join(self.sources.read(path).lines[line - 1 : line]).strip()
            except UnreadableSource:
                continue
            lines.append(f"{self._place(path, line)}: {text}")
        return (*lines, self.failure["message"])
