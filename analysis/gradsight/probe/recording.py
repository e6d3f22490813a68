"""Runs a program under the recorder, and brings its trace back."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace

from gradsight.probe.evidence import ending_text
from gradsight.probe.runner.failures import CUDA
from gradsight.probe.runner.protocol import RecordingOptions, RunResult
from gradsight.probe.setups import Session, Setup, Subject
from gradsight.results.findings import Entry
from gradsight.results.runs import Conditions
from gradsight.source.errors import UnreadableSource
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.trace.serialisation import from_json
from gradsight.trace.trace import Trace


@dataclass(frozen=True, slots=True)
class Recording:
    trace: Trace | None  # None if the run was killed
    conditions: Conditions
    fault: str  # the traceback of an error in the recorder
    inputs: Mapping[str, str]  # the stamps of the files that it read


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


def _details(result: RunResult, sources: SourceStore) -> tuple[str, ...]:
    failure, recorded = result["failure"], result["recorded"]
    if failure is None:
        return (
            tuple(recorded["output"].splitlines()[-12:]) if recorded and result["ending"] == "exited" else ()
        )
    lines = []
    for frame in failure["frames"][-8:]:
        try:
            source = sources.read(frame["path"])
        except UnreadableSource:
            continue
        cell, line = source.cell_and_line(frame["line"])
        text = "".join(source.lines[frame["line"] - 1 : frame["line"]]).strip()
        lines.append(f"{os.path.basename(frame['path'])}:{f'cell {cell}:' if cell else ''}{line}: {text}")
    return (*lines, failure["message"])


def record(session: Session, script: str, options: RecordingOptions, sources: SourceStore) -> Recording:
    """With a module to run, `script` only names the trace."""
    subject, entry = Subject(sources, []), Entry(script)
    setup = Setup(entry, session.first_device(subject, entry, False), recording=options)
    result = session.run(setup, subject)
    if setup.device == "cpu" and result["failure"] and result["failure"]["lack"] == CUDA:
        setup = replace(setup, device=session.cuda())
        result = session.run(setup, subject)
    recorded = result["recorded"]
    conditions = Conditions(
        session.describe(setup).rpartition(",")[0],
        tuple(recorded["files"]) if recorded else (),
        result["capped"],
        ending_text(result, sources),
        _details(result, sources),
        tuple(result["substitutions"]),
    )
    trace = from_json(recorded["trace"], lambda span: in_cells(span, sources)) if recorded else None
    return Recording(trace, conditions, recorded["fault"] if recorded else "", result["read"])
