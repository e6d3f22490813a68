"""Code actions. Listing them runs nothing: a fix is a command, and the probe starts when it is chosen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from lsprotocol import types

from gradsight.results.explanations import TensorFacts
from gradsight.results.findings import Finding, Label
from gradsight.workspace.rules import suppression_edit
from gradsight_server.lsp import requests
from gradsight_server.lsp.diagnostics import diagnostic, shown_findings
from gradsight_server.lsp.documents import Document
from gradsight_server.lsp.fix_command import Offer
from gradsight_server.lsp.line_command import PROBE_LINE
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.session import Session

APPLY_EDIT = "gradsight.applyEdit"

_QUICK_FIX = types.CodeActionKind.QuickFix


def register(session: Session) -> None:
    @session.server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([_QUICK_FIX]))
    async def code_actions(params: types.CodeActionParams) -> list[types.Command | types.CodeAction]:
        if params.context.only and _QUICK_FIX not in params.context.only:
            return []
        asked_by_user = params.context.trigger_kind != types.CodeActionTriggerKind.Automatic
        found = await session.analysed(params.text_document.uri, urgent=asked_by_user)
        if found is None:
            return []
        document, report = found
        first, last = params.range.start.line + 1, params.range.end.line + 1
        shown = [
            (finding, place)
            for finding, place in shown_findings(document, report)
            if place.span.line <= last and first <= place.span.end_line
        ]
        findings = await _vetted(session, report, [finding for finding, _ in shown])
        if findings is None:
            return []
        actions = [
            action
            for finding, (_, place) in zip(findings, shown, strict=True)
            for action in _for_finding(finding, place, document, report, session.takes_versions)
        ]
        # Offered unasked, it would put a light bulb on every line that assigns a tensor.
        if (asked_by_user or actions) and _assigns_tensor(document, report, first):
            command = types.Command("Probe this line", PROBE_LINE, arguments=[document.uri, first - 1])
            actions.append(types.CodeAction("Probe this line for real values", _QUICK_FIX, command=command))
        if session.capability("text_document.code_action.code_action_literal_support"):
            return [*actions]
        return [
            action.command or types.Command(action.title, APPLY_EDIT, arguments=[action.title, action.edit])
            for action in actions
        ]

    @session.server.command(APPLY_EDIT)
    async def apply_edit(title: str, edit: types.WorkspaceEdit) -> None:
        await session.apply_edit(title, edit)


async def _vetted(session: Session, report: FileReport, findings: list[Finding]) -> Sequence[Finding] | None:
    """Each fix costs an analysis, so only those under the cursor are vetted. None if the text changes."""
    if not any(finding.fixes for finding in findings):
        return findings
    return await session.analyses.follow_up(report, partial(requests.vetted, findings))


def _for_finding(
    finding: Finding, place: Label, document: Document, report: FileReport, versioned: bool
) -> Iterator[types.CodeAction]:
    about = [diagnostic(finding, place, document, report)]
    for index, fix in enumerate(finding.fixes):
        command = Offer(finding, fix, report).command(document)
        is_preferred = index == 0 and not fix.needs_intent
        yield types.CodeAction(command.title, _QUICK_FIX, about, is_preferred, command=command)
    # A comment silences a finding at its place or its cause, but not at a line that only leads there.
    if place in (finding.primary, *finding.related):
        if edit := suppression_edit(finding.rule, place.span, document.text.lines):
            ignore = report.locations.workspace_edit([edit], versioned)
            yield types.CodeAction(f"Ignore {finding.rule} here", _QUICK_FIX, about, edit=ignore)


def _assigns_tensor(document: Document, report: FileReport, line: int) -> bool:
    return any(
        row.is_target
        and (row.span.cell, row.span.line) == (document.cell, line)
        and isinstance(row.facts, TensorFacts)
        for row in report.results.explanations
    )
