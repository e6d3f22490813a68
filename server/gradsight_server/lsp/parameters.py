"""`gradsight/parameters`: the programs that run a file, and their parameters, for the VS Code view."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Iterator
from typing import Any

from gradsight.results.runs import ParameterRow, ParameterState, Program
from gradsight_server.lsp.documents import Document
from gradsight_server.lsp.fix_command import Offer, landing, offers
from gradsight_server.lsp.markup import counted
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.session import Session

PARAMETERS = "gradsight/parameters"
Json = dict[str, Any]

_HARMLESS = (ParameterState.TRAINS, ParameterState.UNKNOWN)


def register(session: Session) -> None:
    @session.server.feature(PARAMETERS)
    async def parameters(params: Any) -> Json | None:
        found = await session.latest(params.textDocument.uri, urgent=False)
        return _overview(*found) if found else None


def _overview(document: Document, report: FileReport) -> Json:
    run, programs = report.results.run, report.results.programs
    rows: tuple[ParameterRow, ...] = ()
    source = ""
    if run and run.parameters:
        rows, source = run.parameters, f"Observed in {counted(run.steps, 'step')} of {run.name}."
    elif program := next((one for one in programs if one.parameters), None):
        rows, source = program.parameters, f"Inferred from {os.path.basename(program.path)}."
    fixes = list(offers(report))
    return {
        "programs": [_program(program, report) for program in programs],
        "source": source,
        "parameters": [_parameter(row, list(_fixes_of(row, fixes)), document, report) for row in rows],
    }


def _program(program: Program, report: FileReport) -> Json:
    settings = report.results.settings
    is_configured = settings.probe.script in (None, program.path)
    return {
        "name": os.path.relpath(program.path, settings.root),
        "path": program.path,
        "args": shlex.join(settings.probe.args) if is_configured else "",
    }


def _fixes_of(row: ParameterRow, fixes: list[Offer]) -> Iterator[Offer]:
    """Those of the findings that point at the parameter, or at what keeps it from training."""
    for offer in () if row.state in _HARMLESS else fixes:
        labels = offer.finding.primary, *offer.finding.related
        if any(span and label.span.covers(span) for label in labels for span in (row.span, row.created)):
            yield offer


def _parameter(row: ParameterRow, fixes: list[Offer], document: Document, report: FileReport) -> Json:
    def fix(offer: Offer) -> Json:
        command = offer.command(document)
        place = report.locations.place(landing(min(offer.fix.edits)), document)
        return {
            "title": command.title,
            "command": command.command,
            "arguments": command.arguments,
            "place": place,
        }

    return {
        "name": row.name,
        "state": row.state.value,
        "reason": row.reason,
        "place": report.locations.place(row.span or row.created, document),
        "elements": row.size or None,
        # JSON has no NaN, and the state tells of one.
        "gradientNorm": row.gradient_norm if math.isfinite(row.gradient_norm or 0) else None,
        "fixes": [*map(fix, fixes)],
    }
