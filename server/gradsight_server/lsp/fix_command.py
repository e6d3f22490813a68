"""The command "Verify and fix": it runs the program before and after an edit, then applies and shows it."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from lsprotocol import types

from gradsight.results.findings import Finding, Fix
from gradsight.source.spans import Edit, Span
from gradsight.workspace.errors import EditRefused, UnreadableSource
from gradsight.workspace.files import SourceStore, Unsaved, edited_files, relocation
from gradsight.workspace.verdicts import Inputs, Verdict, changed_input
from gradsight_server.lsp.documents import Document
from gradsight_server.lsp.probes import UNTRUSTED, Probes
from gradsight_server.lsp.progress import IsCancelled, ShowStep
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.session import Session

if TYPE_CHECKING:
    from gradsight.workspace.repair import Repairer

logger = logging.getLogger(__name__)

APPLY_FIX = "gradsight.applyFix"

_APPLY_ANYWAY, _RETRY = "Apply anyway", "Retry"
_GONE = "This fix no longer applies: the code has changed."


class Offer(NamedTuple):
    """A fix, with the report that it comes from."""

    finding: Finding
    fix: Fix
    report: FileReport

    @property
    def key(self) -> str:
        """Identifies it across reports, for as long as its place and its edits stay the same."""
        named = self.finding.rule, self.finding.primary.span, self.fix
        return hashlib.sha256(ascii(named).encode()).hexdigest()[:16]

    def command(self, seen_from: Document) -> types.Command:
        title = f"Verify and fix: {self.fix.title[:1].lower()}{self.fix.title[1:]}"
        if elsewhere := _elsewhere(self.fix.edits, seen_from):
            title += f" ({'; '.join(self.report.locations.name(span, seen_from) for span in elsewhere)})"
        return types.Command(title, APPLY_FIX, arguments=[seen_from.uri, self.key])


def offers(report: FileReport) -> Iterator[Offer]:
    for finding in report.results.findings:
        yield from (Offer(finding, fix, report) for fix in finding.fixes)


def _namesakes(offer: Offer, now: FileReport) -> list[Offer]:
    """The fixes of a later report that may be this one, the nearest first."""

    def name(one: Offer) -> object:
        return one.finding.rule, one.finding.primary.span.path, one.fix.title

    def distance(other: Offer) -> tuple[int, int]:
        old, new = offer.finding.primary.span, other.finding.primary.span
        return abs(old.cell - new.cell), abs(old.line - new.line)

    return sorted((other for other in offers(now) if name(other) == name(offer)), key=distance)


def landing(edit: Edit) -> Span:
    """An edit that adds a line starts at the end of the one before."""
    below = edit.span.line + 1
    return Span(*edit.span[:2], below, 1, below, 1) if edit.text.startswith("\n") else edit.span


def _elsewhere(edits: Sequence[Edit], seen_from: Document) -> list[Span]:
    """Where the first edit lands in each other file or cell."""
    first = {edit.span[:2]: landing(edit) for edit in sorted(edits, reverse=True)}
    return sorted(span for where, span in first.items() if where != (seen_from.path, seen_from.cell))


def _is_same_code(one: dict[str, Unsaved], other: dict[str, Unsaved]) -> bool:
    return one.keys() == other.keys() and all(relocation(one[path], other[path]) for path in one)


def _without_layout_changes(then: SourceStore, now: SourceStore) -> SourceStore:
    """The files as they are now, but with their earlier text where only comments and layout have changed."""
    # Editors report changes on disk late or never, so the disk is read again.
    disk = SourceStore(now.unsaved)
    earlier = {}
    for path in {*then.unsaved, *now.unsaved}:
        try:
            if relocation(then.content(path), disk.content(path)):
                earlier[path] = then.content(path)
        except UnreadableSource:
            continue
    return disk.overlaid(earlier)


def _current_edits(offer: Offer, edits: Sequence[Edit], now: FileReport) -> Sequence[Edit] | None:
    """Edits of today's text that give the same code as `edits` gave of the offer's. `None` if none do."""
    then = offer.report
    paths = {then.file.path, *(edit.span.path for edit in edits)}
    if all(now.digest(path) == then.digest(path) for path in paths):
        return edits
    sources = then.snapshot.sources
    unchanged = _without_layout_changes(sources, now.snapshot.sources)
    if any(unchanged.digest(path) != then.digest(path) for path in paths):
        return None
    for other in _namesakes(offer, now):
        try:
            edited = edited_files(now.snapshot.sources, other.fix.edits)
            if _is_same_code(edited_files(sources, edits), edited):
                return other.fix.edits
        except (EditRefused, UnreadableSource):
            continue
    return None


class _Changed(Exception):
    """The verdict no longer holds. The text says what has changed."""


class FixCommand:
    def __init__(self, session: Session, probes: Probes) -> None:
        self._session = session
        self._probes = probes

        @session.server.command(APPLY_FIX)
        async def apply_fix(uri: str, key: str) -> None:
            found = await session.latest(uri, urgent=True)
            offer = next((one for one in offers(found[1]) if one.key == key), None) if found else None
            while found and offer:
                try:
                    return await self._fix(found[0], offer)
                except _Changed as change:
                    if not await session.ask(f"The fix was not applied: {change}.", _RETRY):
                        return
                found = await session.latest(uri, urgent=True)
                offer = next(iter(_namesakes(offer, found[1])), None) if found else None
            session.warn(_GONE)

    async def _fix(self, seen_from: Document, offer: Offer) -> None:
        session, fix = self._session, offer.fix
        inputs: Inputs = frozenset()
        if not session.trusted:
            summary, verified, edits = f"not verified: {UNTRUSTED}", False, fix.edits
        elif verdict := await self._verify(offer):
            summary, verified, edits = verdict.summary, verdict.verified, verdict.edits or fix.edits
            inputs = verdict.inputs if verified else inputs
            logger.info("%s: %s", fix.title, "; ".join([summary, *verdict.substitutions]))
        else:
            return
        if not verified and not await session.ask(f"The fix is {summary}", _APPLY_ANYWAY):
            return
        now = await session.analyses.report(offer.report.file.path, urgent=True, even_closed=True)
        current = _current_edits(offer, edits, now) if now else None
        if now is None or current is None:
            raise _Changed("the code has changed meanwhile")
        probed = offer.report.snapshot.sources
        if changed := changed_input(inputs, probed, _without_layout_changes(probed, now.snapshot.sources)):
            raise _Changed(f"{os.path.basename(changed)} has changed since the probe read it")
        if not await self._apply(fix.title, current, now):
            return
        elsewhere = _elsewhere(current, seen_from)
        if verified:
            where = "; ".join(now.locations.name(span, seen_from) for span in elsewhere)
            session.inform(f"Fixed{f' in {where}' if where else ''}, and {summary}")
        # Undo works on the editor that has the focus, so that is where the edit must be.
        if elsewhere:
            await session.reveal(now.locations.location(elsewhere[0]))

    async def _verify(self, offer: Offer) -> Verdict | None:
        finding, fix, report = offer

        def work(repairer: Repairer, show_step: ShowStep, cancelled: IsCancelled) -> Verdict:
            def check(trial: SourceStore) -> list[Finding]:
                return self._session.analyses.findings_after(report, trial, cancelled)

            located = self._session.analyses.with_programs(report, finding, cancelled)
            return repairer.verify(located, fix, report.snapshot.sources, check, show_step, cancelled)

        # Its key would change with each line that is typed above it.
        subject = finding.rule, finding.primary.span.path, finding.message, fix.title
        return await self._probes.run("Verifying the fix", subject, report, work)

    async def _apply(self, title: str, edits: Sequence[Edit], now: FileReport) -> bool:
        session, locations = self._session, now.locations
        if closed := [
            edit.span.path for edit in edits if edit.span.cell and not locations.document(edit.span)
        ]:
            session.warn(f"The fix was not applied: open {closed[0]}, which it edits, and try again.")
            return False
        return await session.apply_edit(title, locations.workspace_edit(edits, session.takes_versions))
