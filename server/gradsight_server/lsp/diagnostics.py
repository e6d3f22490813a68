"""Findings as diagnostics, pushed to the client or pulled by it."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from typing import Any

from lsprotocol import types

from gradsight.results.findings import Evidence, Finding, Label, Severity
from gradsight.workspace.rules import rule_page
from gradsight_server.lsp.documents import Document
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.session import Session

SOURCE = "gradsight"
DID_ANALYSE = "gradsight/didAnalyse"
PULL_OPTIONS = types.DiagnosticOptions(True, workspace_diagnostics=False, identifier=SOURCE)

_SEVERITIES = {
    Severity.ERROR: types.DiagnosticSeverity.Error,
    Severity.WARNING: types.DiagnosticSeverity.Warning,
    Severity.HINT: types.DiagnosticSeverity.Hint,
}


def _calls(finding: Finding) -> list[Label]:
    """The lines that lead to the finding, if it does not name them otherwise."""
    named = {label.span[:3] for label in (finding.primary, *finding.related)}
    return [Label(span, "reached from here") for span in finding.calls if span[:3] not in named]


def shown_findings(document: Document, report: FileReport) -> Iterator[tuple[Finding, Label]]:
    """The findings to show in the document. One in a closed file is shown at its cause or its call."""
    for finding in report.results.findings:
        place = finding.primary
        if report.locations.document(place.span) is None:
            others = (*finding.related, *_calls(finding))
            place = next((label for label in others if label.span.path == document.path), place)
        if (place.span.path, place.span.cell) == (document.path, document.cell):
            yield finding, place


def diagnostic(finding: Finding, place: Label, document: Document, report: FileReport) -> types.Diagnostic:
    locations = report.locations
    calls = [label for label in _calls(finding) if label != place]
    headline, related = finding.message, (*finding.related, *calls)
    if place is not finding.primary:
        headline += f" ({locations.name(finding.primary.span, document)})"
        here = Label(finding.primary.span, finding.primary.message or "it shows here")
        related = (here, *(other for other in related if other is not place))
    callers = (span for span in finding.calls if span.path != document.path and finding.phrase)
    reached = ", ".join(locations.name(span, document) for span in callers)
    details = [
        place.message,
        reached and f"reached from {reached}",
        *finding.notes,
        finding.help and f"help: {finding.help}",
    ]
    page = rule_page(finding.rule)
    return types.Diagnostic(
        range=locations.range(place.span),
        message="\n".join([headline, *filter(None, details)]),
        severity=_SEVERITIES[finding.severity],
        code=finding.rule,
        code_description=types.CodeDescription(page) if page else None,
        source=SOURCE if finding.evidence is Evidence.INFERRED else f"{SOURCE}, observed",
        related_information=[
            types.DiagnosticRelatedInformation(locations.location(label.span), label.message)
            for label in related
        ],
    )


def diagnostics(document: Document, report: FileReport) -> list[types.Diagnostic]:
    found = [diagnostic(*shown, document, report) for shown in shown_findings(document, report)]
    if report.results.problem and document.cell == min(report.file.documents):
        first_line = types.Range(
            types.Position(0, 0), document.text.position(1, len(document.text.lines[0]) + 1)
        )
        found.append(
            types.Diagnostic(
                first_line, report.results.problem, types.DiagnosticSeverity.Information, source=SOURCE
            )
        )
    return found


class Publisher:
    """After each change, brings every open document up to date."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._published: dict[str, tuple[int, list[types.Diagnostic]]] = {}
        self._round: asyncio.Future[Any] | None = None

    @property
    def client_pulls(self) -> bool:
        """Without refresh, a pulling client would miss what an edit does to other files."""
        can = self._session.capability
        return bool(can("text_document.diagnostic") and can("workspace.diagnostics.refresh_support"))

    def changed(self, path: str | None = None, *, debounce: bool = False, cancel: bool = True) -> None:
        self._session.analyses.invalidate(debounce=debounce, cancel=cancel)
        self.stop()
        for uri in self._published.keys() - {document.uri for document in self._session.documents}:
            del self._published[uri]
            self._session.server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        self._round = self._session.in_background(self._refresh(path))

    def stop(self) -> None:
        if self._round:
            self._round.cancel()

    async def pull(self, params: types.DocumentDiagnosticParams) -> types.RelatedFullDocumentDiagnosticReport:
        asked = self._session.documents.get(params.text_document.uri)
        found = None
        if asked and not asked.cell:
            report = await self._session.analyses.report(asked.path, urgent=False, even_early=True)
            found = diagnostics(report.file.documents[0], report) if report else None
        return types.RelatedFullDocumentDiagnosticReport(found or [])

    async def _refresh(self, first: str | None) -> None:
        session = self._session
        if first is not None:
            await session.analyses.start_early(first)
        await session.analyses.settled()
        for path in sorted(session.documents.files(), key=lambda path: path != first):
            if first_report := await session.analyses.report(path, urgent=False, even_early=True):
                self._push_file(first_report)
            report = await session.analyses.report(path, urgent=False)
            if report and report is not first_report:
                self._push_file(report)
        for wanted, ask in (
            (self.client_pulls, session.server.workspace_diagnostic_refresh),
            (
                session.capability("workspace.inlay_hint.refresh_support"),
                session.server.workspace_inlay_hint_refresh,
            ),
            (
                session.capability("workspace.code_lens.refresh_support"),
                session.server.workspace_code_lens_refresh,
            ),
        ):
            if wanted:
                ask(None)
        if session.has_flow_panel:
            session.server.protocol.notify(DID_ANALYSE, {})

    def _push_file(self, report: FileReport) -> None:
        for document in report.file.documents.values():
            # Clients pull only for the cells in view, so those of a notebook are always pushed.
            if document.cell or not self.client_pulls:
                self._push(document, diagnostics(document, report))

    def _push(self, document: Document, found: list[types.Diagnostic]) -> None:
        if self._published.get(document.uri) != (document.version, found):
            self._published[document.uri] = document.version, found
            params = types.PublishDiagnosticsParams(document.uri, found, document.version)
            self._session.server.text_document_publish_diagnostics(params)
