"""The command "Probe this line", and the values that it saw."""

from __future__ import annotations

import logging

from gradsight.source.spans import Span
from gradsight.workspace.files import Unsaved
from gradsight_server.lsp.probes import UNTRUSTED, Probes
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.session import Session

logger = logging.getLogger(__name__)

PROBE_LINE = "gradsight.probeLine"


class LineCommand:
    def __init__(self, session: Session, probes: Probes) -> None:
        self._session = session
        self._probes = probes
        self._probed_in: dict[str, Unsaved] = {}
        self._values: dict[Span, str] = {}

        @session.server.command(PROBE_LINE)
        async def probe_line(uri: str, line: int) -> None:
            await self._probe(uri, line + 1)

    def value_at(self, span: Span, report: FileReport) -> str | None:
        """What the probe saw at this place, for as long as no text has changed."""
        if span in self._values and self._probed_in == report.snapshot.sources.unsaved:
            return self._values[span]
        return None

    async def _probe(self, uri: str, line: int) -> None:
        session = self._session
        if not session.trusted:
            session.warn(f"Nothing was run: {UNTRUSTED}.")
            return
        found = await session.latest(uri, urgent=True)
        if found is None:
            return
        document, report = found
        sources = report.snapshot.sources
        observation = await self._probes.run(
            f"Probing line {line}",
            uri,
            report,
            lambda repairer, show_step, cancelled: repairer.observe(
                document.path, sources, line, document.cell, show_step, cancelled
            ),
        )
        if observation is None:
            return
        logger.info("%s", "; ".join([observation.summary, *observation.substitutions]))
        self._probed_in = dict(sources.unsaved)
        self._values = {value.span: value.describe() for value in observation.values}
        values = "; ".join(f"`{value.text}`: {value.describe()}" for value in observation.values)
        if values:
            session.inform(f"{values} ({observation.summary})")
        else:
            session.warn(f"No values for line {line}: {observation.summary}")
