"""The commands that run the user's program: verifying a fix, and observing a line."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from lsprotocol import types

from gradsight.results.findings import Finding, Fix
from gradsight.source.spans import Edit, Span
from gradsight.workspace.files import SourceStore, Unsaved
from gradsight.workspace.settings import ProbeOptions
from gradsight.workspace.verdicts import Inputs, Verdict, changed_input
from gradsight_server.lsp.markup import notice
from gradsight_server.lsp.progress import IsCancelled, ShowStep, with_progress
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.session import Session

if TYPE_CHECKING:
    from gradsight.workspace.repair import Repairer

logger = logging.getLogger(__name__)

T = TypeVar("T")

APPLY_FIX = "gradsight.applyFix"
PROBE_LINE = "gradsight.probeLine"

_UNTRUSTED = "the probe is off in Restricted Mode, because it runs the workspace's code"

_APPLY_ANYWAY = "Apply anyway"
_RUN_ONCE, _RUN_ALWAYS = "Run this once", "Run, and don't ask until restart"
_WARNING = types.MessageType.Warning


def fix_key(finding: Finding, fix: Fix) -> str:
    """Identifies a fix across reports, for as long as its place and its edits stay the same."""
    return hashlib.sha256(ascii((finding.rule, finding.primary.span, fix)).encode()).hexdigest()[:16]


def probe_options(report: FileReport) -> ProbeOptions:
    options = report.results.settings.probe
    return options if report.preferences.allow_gpu else options._replace(device="cpu")


def _changed_input(inputs: Inputs, probed: FileReport, now: FileReport) -> str | None:
    # Editors report changes on disk late or never, so the disk is read again.
    return changed_input(inputs, probed.snapshot.sources, SourceStore(now.snapshot.sources.unsaved))


class ProbeCommands:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._turn = asyncio.Lock()
        self._warm: tuple[object, Repairer] | None = None
        self._allow_unguarded = False  # set only by the dialog: a workspace can bring settings of its own
        self._observed_in: dict[str, Unsaved] = {}
        self._observed: dict[Span, str] = {}

    def close(self) -> None:
        warm, self._warm = self._warm, None
        if warm:
            warm[1].close()

    def observed(self, span: Span, report: FileReport) -> str | None:
        """What the probe saw at this place, for as long as no text has changed."""
        if span in self._observed and self._observed_in == report.snapshot.sources.unsaved:
            return self._observed[span]
        return None

    async def apply_fix(self, uri: str, key: str) -> None:
        async with self._turn:
            report = await self._report(uri)
            offers = [
                (finding, fix)
                for finding in (report.results.findings if report else ())
                for fix in finding.fixes
            ]
            offer = next((offer for offer in offers if fix_key(*offer) == key), None)
            if report is None or offer is None:
                self._session.show_message("This fix no longer applies: the code has changed.", _WARNING)
                return
            finding, fix = offer
            inputs: Inputs = frozenset()
            if not self._session.trusted:
                summary, verified, edits = f"not verified: {_UNTRUSTED}", False, fix.edits
            elif verdict := await self._verify(finding, fix, report):
                summary, verified, edits = verdict.summary, verdict.verified, verdict.edits or fix.edits
                inputs = verdict.inputs if verified else inputs
                logger.info("%s: %s", fix.title, "; ".join([summary, *verdict.substitutions]))
            else:
                return
        if not verified and not await self._ask(f"The fix is {summary}", _APPLY_ANYWAY):
            return
        if await self._apply(fix.title, edits, report, inputs) and verified:
            self._session.show_message(f"Fixed, and {summary}")

    async def probe_line(self, uri: str, line: int) -> None:
        if not self._session.trusted:
            self._session.show_message(f"Nothing was run: {_UNTRUSTED}.", _WARNING)
            return
        async with self._turn:
            report, document = await self._report(uri), self._session.documents.get(uri)
            if report is None or document is None:
                return
            sources = report.snapshot.sources
            observation = await self._probe(
                report,
                f"Probing line {line + 1}",
                lambda repairer, show_step, cancelled: repairer.observe(
                    document.path, sources, line + 1, document.cell, show_step, cancelled
                ),
            )
        if observation is None:
            return
        logger.info("%s", "; ".join([observation.summary, *observation.substitutions]))
        self._observed_in = dict(sources.unsaved)
        self._observed = {value.span: value.describe() for value in observation.values}
        values = "; ".join(f"`{value.text}`: {value.describe()}" for value in observation.values)
        if values:
            self._session.show_message(f"{values} ({observation.summary})")
        else:
            self._session.show_message(f"No values for line {line + 1}: {observation.summary}", _WARNING)

    async def _report(self, uri: str) -> FileReport | None:
        document = self._session.documents.get(uri)
        return await self._session.analyses.report(document.path, urgent=True) if document else None

    async def _verify(self, finding: Finding, fix: Fix, report: FileReport) -> Verdict | None:
        def work(repairer: Repairer, show_step: ShowStep, cancelled: IsCancelled) -> Verdict:
            def check(trial: SourceStore) -> list[Finding]:
                return self._session.analyses.findings_after(report, trial, cancelled)

            return repairer.verify(finding, fix, report.snapshot.sources, check, show_step, cancelled)

        return await self._probe(report, "Verifying the fix", work)

    async def _probe(
        self, report: FileReport, title: str, work: Callable[[Repairer, ShowStep, IsCancelled], T]
    ) -> T | None:
        """Gives `None` if the user cancels, or declines a run without a guard."""
        from gradsight.workspace.repair import Unguarded  # slow to import, and no hover needs it

        async def run(allow_unguarded: bool) -> T | None:
            return await with_progress(
                self._session,
                title,
                lambda show_step, cancelled: work(
                    self._repairer(report, allow_unguarded), show_step, cancelled
                ),
            )

        try:
            return await run(self._allow_unguarded)
        except Unguarded as risk:
            answer = await self._ask(f"Nothing was run: {risk}. Run it anyway?", _RUN_ONCE, _RUN_ALWAYS)
        self._allow_unguarded = answer == _RUN_ALWAYS
        return await run(True) if answer else None

    def _repairer(self, report: FileReport, allow_unguarded: bool) -> Repairer:
        from gradsight.workspace.repair import Repairer  # slow to import, and no hover needs it

        settings, options = report.results.settings, probe_options(report)
        wanted = settings.python, options, settings.source_roots
        if self._warm is None or self._warm[0] != wanted:
            self.close()
            self._warm = wanted, Repairer(*wanted)
        options = options._replace(allow_unguarded=allow_unguarded)
        return self._warm[1].with_options(options, settings.source_roots)

    async def _ask(self, message: str, *choices: str) -> str | None:
        question = types.ShowMessageRequestParams(
            _WARNING, notice(message), [types.MessageActionItem(choice) for choice in choices]
        )
        answer = await self._session.server.window_show_message_request_async(question)
        return answer.title if answer and answer.title in choices else None

    async def _apply(self, title: str, edits: Sequence[Edit], report: FileReport, inputs: Inputs) -> bool:
        """Applies the edits, unless a file has changed since the fix was made or verified."""
        session = self._session
        now = await session.analyses.report(report.file.path, urgent=True)
        paths = {report.file.path, *(edit.span.path for edit in edits)}
        if now is None or any(now.digest(path) != report.digest(path) for path in paths):
            session.show_message("The fix was not applied: the code has changed meanwhile.", _WARNING)
            return False
        if changed := _changed_input(inputs, report, now):
            name = os.path.basename(changed)
            session.show_message(
                f"The fix was not applied: {name} has changed since the probe read it.", _WARNING
            )
            return False
        if closed := [
            edit.span.path for edit in edits if edit.span.cell and not now.locations.document(edit.span)
        ]:
            session.show_message(
                f"The fix was not applied: open {closed[0]}, which it edits, and try again.", _WARNING
            )
            return False
        edit = now.locations.workspace_edit(
            edits, bool(session.capability("workspace.workspace_edit.document_changes"))
        )
        result = await session.server.workspace_apply_edit_async(types.ApplyWorkspaceEditParams(edit, title))
        if not result.applied:
            session.show_message(
                f"The editor did not apply the fix: {result.failure_reason or 'it gave no reason'}.", _WARNING
            )
        return result.applied


def register(session: Session, probe: ProbeCommands) -> None:
    @session.server.command(APPLY_FIX)
    async def apply_fix(uri: str, key: str) -> None:
        await probe.apply_fix(uri, key)

    @session.server.command(PROBE_LINE)
    async def probe_line(uri: str, line: int) -> None:
        await probe.probe_line(uri, line)
