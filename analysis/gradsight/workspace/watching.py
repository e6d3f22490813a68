"""Records a block of the user's own process, and judges it. It needs torch in this interpreter."""

from __future__ import annotations

import gc
import os
import sys
import traceback
from collections.abc import Mapping
from types import FrameType
from typing import NamedTuple

import torch

from gradsight.project.settings import Options
from gradsight.recorder.ranks import Ranks
from gradsight.recorder.session import Recorder
from gradsight.results.findings import Evidence, Finding
from gradsight.results.runs import Conditions, ParameterRow, ParameterState
from gradsight.source.excerpts import Excerpts
from gradsight.source.spans import Span
from gradsight.source.store import SourceStore
from gradsight.workspace.runs import RunReport, report_on
from gradsight.workspace.serialisation import from_json, to_json
from gradsight.workspace.snapshot import Workspace


class Outcome(NamedTuple):
    report: RunReport | None
    excerpts: Excerpts
    reason: str = ""  # why there is no report


class _RankReport(NamedTuple):
    findings: tuple[Finding, ...]
    parameters: tuple[ParameterRow, ...]


class Watching:
    """`frame` is the user's, which starts the watch. No method raises."""

    def __init__(self, frame: FrameType, steps: int | None) -> None:
        self._ranks = Ranks(f"{frame.f_code.co_filename}:{frame.f_lineno}")
        self._recorder = recorder = Recorder(frame.f_code.co_filename, self._ranks.join)
        recorder.most_steps = steps
        self._start = recorder.stack.own(frame)
        self._is_nested = Recorder.is_running()
        if not self._is_nested:
            recorder.start(adopts=True)
            recorder.interceptor.safely(self._ranks.join)

    def finish(self, error: BaseException | None) -> Outcome:
        if self._is_nested:
            return Outcome(None, Excerpts(SourceStore()), "gradsight was recording already")
        # The analysis raises both, as it expects a process of its own.
        limit, threshold = sys.getrecursionlimit(), gc.get_threshold()
        try:
            return self._judged(error)
        except Exception as fault:
            summary = traceback.format_exception_only(fault)[-1].strip()
            return Outcome(None, Excerpts(SourceStore()), f"internal error: {summary}")
        finally:
            self._ranks.exchange(b"", waits=False)
            sys.setrecursionlimit(limit)
            gc.set_threshold(*threshold)

    def _judged(self, error: BaseException | None) -> Outcome:
        recorder = self._recorder
        trace = recorder.finish(None if recorder.is_capped else error)
        texts = recorder.stack.texts
        sources = SourceStore({path: text for path, text in texts.items() if not os.path.isfile(path)})
        if recorder.fault:
            return Outcome(None, Excerpts(sources), f"internal error: {recorder.fault.splitlines()[-1]}")
        where = f"torch {'.'.join(torch.__version__.split('.')[:2])}"
        report = report_on(
            Workspace(Options(), sources), trace, Conditions(where, tuple(texts)), is_part=True
        )
        if report.analysis.failures:
            return Outcome(None, Excerpts(sources), f"internal error: {report.analysis.failures[0].message}")
        if report.is_partial and not report.has_shown_a_fault:
            return Outcome(None, Excerpts(sources), "the block raised before its second step")
        own = _RankReport(
            tuple(_without(found, self._start) for found in report.analysis.findings),
            tuple(row._replace(span=None) if row.span == self._start else row for row in report.parameters),
        )
        others = self._ranks.exchange(to_json(own).encode(), waits=error is None)
        heard = {rank: from_json(text, _RankReport) for rank, text in others.items() if text}
        findings, parameters = _merged({self._ranks.rank: own, **heard})
        where = f"{len(heard) + 1} of {self._ranks.size} ranks, {where}" if self._ranks.size > 1 else where
        report = report._replace(
            conditions=report.conditions._replace(description=where),
            analysis=report.analysis._replace(findings=findings),
            parameters=parameters,
            unseen=(
                *report.unseen,
                *(f"rank {rank}, which gave no report" for rank in others.keys() - heard),
            ),
        )
        return Outcome(report, Excerpts(sources))


def _without(finding: Finding, start: Span) -> Finding:
    """What is older than the watch counts as made where that starts, which is no place to point to."""
    related = tuple(label for label in finding.related if label.span != start)
    return finding._replace(related=related, evidence=Evidence.OBSERVED, fixes=())


def _merged(reports: Mapping[int, _RankReport]) -> _RankReport:
    """Ranks average or shard their gradients, so what trains on one of them trains, and NaN spreads."""
    shown: dict[tuple[Span, str], dict[int, Finding]] = {}
    rows: dict[str, list[ParameterRow]] = {}
    for rank, report in sorted(reports.items()):
        for finding in report.findings:
            shown.setdefault((finding.primary.span, finding.rule), {})[rank] = finding
        for row in report.parameters:
            rows.setdefault(row.name, []).append(row)
    if len(reports) == 1:
        return report

    def noted(by_rank: dict[int, Finding]) -> Finding:
        finding = next(iter(by_rank.values()))
        note = f"seen only on rank {', '.join(map(str, by_rank))}"
        return finding if len(by_rank) == len(reports) else finding._replace(notes=(*finding.notes, note))

    def order(row: ParameterRow) -> tuple[bool, bool]:
        return row.state is not ParameterState.NOT_FINITE, row.state is not ParameterState.TRAINS

    findings = tuple(noted(shown[key]) for key in sorted(shown))
    return _RankReport(findings, tuple(min(alike, key=order) for alike in rows.values()))
