"""`gradsight/status`: what a document would be probed with, read from the environment without starting it."""

from __future__ import annotations

import asyncio
import os
from typing import Any

from gradsight.workspace.environment import find_environment, torch_version
from gradsight_server.lsp.probes import probe_options
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.session import Session

STATUS = "gradsight/status"


def register(session: Session) -> None:
    @session.server.feature(STATUS)
    async def status(params: Any) -> dict[str, str | None] | None:
        document = session.documents.get(params.textDocument.uri)
        report = await session.analyses.report(document.path, urgent=False) if document else None
        return await asyncio.to_thread(_describe, report) if report else None


def _describe(report: FileReport) -> dict[str, str | None]:
    python = report.results.settings.python
    environment = find_environment(python, os.path.dirname(report.file.path))
    missing = "no interpreter is there" if python and not os.path.exists(python) and not environment else None
    device = probe_options(report).device
    return {
        "python": python or environment,
        "torch": torch_version(environment) if environment else None,
        "device": "a GPU if there is one" if device == "auto" else device,
        "problem": report.results.problem or missing,
    }
