"""The last run of each program, which the cache keeps for the editor.

A run holds for as long as the code that ran and the files that it read stay the same. Its places follow
changes to comments and layout.
"""

from __future__ import annotations

import functools
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from gradsight.engine.runs import on_deep_stack
from gradsight.probe.runner.protocol import SUPPLIED
from gradsight.probe.runner.reads import stamp
from gradsight.resolve.cache import SHARD_BYTES, load_entry, store_entry
from gradsight.results.findings import Evidence, Finding, Fix
from gradsight.results.flow import Flow, FlowNode, NoFlow, Query
from gradsight.source.atomic import replace_file
from gradsight.source.content import Content
from gradsight.source.editing import edited_files
from gradsight.source.errors import EditRefused, UnreadableSource
from gradsight.source.excerpts import Excerpts
from gradsight.source.relocation import Relocation, relocation
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.trace import serialisation
from gradsight.trace.trace import Trace
from gradsight.workspace.flow import recorded_flow
from gradsight.workspace.run_marker import MARKER, last_script
from gradsight.workspace.run_report import RunReport
from gradsight.workspace.serialisation import from_json, to_json
from gradsight.workspace.snapshot import Workspace

_MOST_INPUTS = 256  # a program that reads more files reads a data set, whose files are not compared


class _Text(NamedTuple):
    path: str
    script: str | None
    cells: tuple[str | None, ...] = ()

    @property
    def content(self) -> Content:
        return self.cells if self.script is None else self.script


class _KeptRun(NamedTuple):
    report: RunReport
    texts: tuple[_Text, ...]  # of the code that ran
    stamps: tuple[tuple[str, str], ...]  # of the other files that it read, such as its config
    trace: str  # the checksum of its trace, which is an entry of its own


def keep(workspace: Workspace, report: RunReport, trace: Trace, inputs: Mapping[str, str]) -> None:
    """`inputs` has the stamps of the files that the run read."""
    files, folder = report.conditions.files, workspace.cache_folder(os.path.dirname(report.script))
    # The run has read the other modules from the disk, perhaps before they were saved again.
    if folder is None or any(inputs.get(path, SUPPLIED) not in (SUPPLIED, stamp(path)) for path in files):
        return
    try:
        contents = [(path, workspace.sources.content(path)) for path in files]
    except UnreadableSource:
        return
    texts = (_Text(path, one) if isinstance(one, str) else _Text(path, None, one) for path, one in contents)
    others = [
        (path, then) for path, then in inputs.items() if path not in files and then not in ("", SUPPLIED)
    ]
    packed = zlib.compress(serialisation.to_json(trace).encode(), 1)
    name = f"trace of {report.script}"
    if len(packed) < SHARD_BYTES // 2:  # a larger one would push the other entries out
        store_entry(folder, name, packed, str(zlib.crc32(packed)), any_python=True)
    kept = _KeptRun(report, tuple(texts), tuple(others[:_MOST_INPUTS]), str(zlib.crc32(packed)))
    store_entry(folder, f"run {report.script}", zlib.compress(to_json(kept).encode()), any_python=True)
    for path in files:
        store_entry(folder, f"script of {path}", os.fsencode(report.script), any_python=True)
    with suppress(OSError):
        replace_file(os.path.join(folder, MARKER), os.fsencode(report.script))


@functools.lru_cache(maxsize=4)
def _unpacked(body: bytes) -> _KeptRun:
    return from_json(zlib.decompress(body), _KeptRun)


def _relocation(kept: _KeptRun, sources: SourceStore) -> Relocation | None:
    """`None` if the run no longer holds."""
    moves = {}
    for text in kept.texts:
        try:
            move = relocation(text.content, sources.content(text.path))
        except UnreadableSource:
            return None
        if move is None:
            return None
        moves[text.path] = move
    if any(stamp(path) != then for path, then in kept.stamps):
        return None
    return lambda span: moves[span.path](span) if span.path in moves else span


def _current(workspace: Workspace, path: str) -> tuple[str, _KeptRun, Relocation] | None:
    """With its cache folder. The file's own run comes first, then that of the last program that ran it."""
    folder = workspace.cache_folder(os.path.dirname(path))
    last = last_script(folder, path)
    if folder is None or last is None:
        return None
    for script in dict.fromkeys((path, last)):
        if (body := load_entry(folder, f"run {script}", any_python=True)) is not None:
            kept = _unpacked(body)
            if path in kept.report.conditions.files and (move := _relocation(kept, workspace.sources)):
                return folder, kept, move
    return None


def _moved(value: Any, move: Relocation) -> Any:
    """Plain data, with each span in it moved."""
    if isinstance(value, Span):
        return move(value)
    if not isinstance(value, tuple):
        return value
    items = [_moved(item, move) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else tuple(items)


def _replaced(fix: Fix, excerpts: Excerpts) -> list[str | None]:
    """The lines whose ends the edits replace, which is where a comment can be."""
    spans = [edit.span for edit in fix.edits]
    return [excerpts.line(span._replace(line=n)) for span in spans for n in range(span.line, span.end_line)]


def _still_fits(old: Fix, new: Fix, then: SourceStore, now: SourceStore) -> bool:
    """Whether the moved edits give the same code, and overwrite no comment that is new."""
    try:
        before, after = edited_files(then, old.edits), edited_files(now, new.edits)
    except (EditRefused, UnreadableSource):
        return False
    is_same_text = _replaced(old, Excerpts(then)) == _replaced(new, Excerpts(now))
    return is_same_text and all(relocation(before[path], after[path]) for path in before)


def last_run(workspace: Workspace, path: str) -> RunReport | None:
    """Of the script, or of the last program that ran the file. Of its findings, those that it showed."""
    found = _current(workspace, os.path.abspath(path))
    if found is None:
        return None
    _, kept, move = found
    then, now = SourceStore({text.path: text.content for text in kept.texts}), workspace.sources
    has_moved = any(text.content != now.content(text.path) for text in kept.texts)
    report: RunReport = _moved(kept.report, move) if has_moved else kept.report
    findings: list[Finding] = []
    for old, new in zip(kept.report.analysis.findings, report.analysis.findings, strict=True):
        if new.evidence is not Evidence.INFERRED:
            pairs = zip(old.fixes, new.fixes, strict=True)
            fixes = (fix for was, fix in pairs if not has_moved or _still_fits(was, fix, then, now))
            findings.append(new._replace(fixes=tuple(fixes)))
    # A comment or a setting may have silenced one since.
    selected = workspace.selected(findings, report.analysis.files).findings
    reads = frozenset((*report.conditions.files, *dict(kept.stamps)))
    return report._replace(analysis=report.analysis._replace(findings=selected, reads=reads))


def observed_flow(workspace: Workspace, query: Query, run: RunReport) -> Flow | None:
    """The flow in `run`, which is the last of the query's file; `None` if that has none."""
    found = _current(workspace, query.path)
    if found is None:
        return None
    folder, kept, move = found
    packed = load_entry(folder, f"trace of {kept.report.script}", kept.trace, any_python=True)
    if packed is None:
        return None
    trace = serialisation.from_json(zlib.decompress(packed).decode(), move)
    try:
        flow = on_deep_stack(lambda: recorded_flow(query, trace, workspace.sources, run.analysis.findings))
    except NoFlow:
        return None
    by_span, by_name = dict(run.gradient_norms), {row.name: row.gradient_norm for row in run.parameters}

    def measured(node: FlowNode) -> FlowNode:
        norm = (
            by_name.get(node.parameter) if node.parameter else by_span.get(node.span) if node.span else None
        )
        return node if norm is None else replace(node, detail=f"{node.detail}, |grad| {norm:.2g}")

    return replace(flow, nodes=tuple(map(measured, flow.nodes)))
