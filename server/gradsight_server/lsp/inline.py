"""What is shown among the code: inlay hints, and lenses on `backward()` and on steps not followed."""

from __future__ import annotations

from collections.abc import Iterator
from textwrap import shorten

from lsprotocol import types

from gradsight.results.coverage import is_step_hint
from gradsight.results.explanations import BackwardReach, Explanation, TensorFacts
from gradsight.results.findings import Finding
from gradsight.source.spans import Span
from gradsight_server.lsp.documents import Document
from gradsight_server.lsp.hover_markdown import kind
from gradsight_server.lsp.markup import counted, listed, notice
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.run_command import RUN
from gradsight_server.lsp.session import Session

SHOW_MESSAGE = "gradsight.showReach"
# Commands of the VS Code extension.
SHOW_FLOW = "gradsight.showFlow"
RUN_AND_CHECK = "gradsight.runAndCheck"

_WIDTH_IN_A_LENS = 50
_WIDTH_OF_A_REASON = 80
_WIDTH_IN_A_MESSAGE = 300


def register(session: Session) -> None:
    @session.server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
    async def inlay_hints(params: types.InlayHintParams) -> list[types.InlayHint]:
        found = await session.analysed(params.text_document.uri, urgent=False)
        start, end = params.range.start, params.range.end
        return [hint for hint in _hints(*found) if start <= hint.position <= end] if found else []

    @session.server.feature(types.TEXT_DOCUMENT_CODE_LENS)
    async def code_lenses(params: types.CodeLensParams) -> list[types.CodeLens]:
        found = await session.analysed(params.text_document.uri, urgent=False)
        return list(_lenses(*found, session)) if found else []

    @session.server.command(SHOW_MESSAGE)
    def show_message(message: str) -> None:
        session.inform(message)


def _label(row: Explanation, facts: TensorFacts, report: FileReport) -> str:
    run, shows_all = report.results.run, report.preferences.inlay_hints == "all"
    label = facts.change.value if facts.change else kind(facts) if shows_all else ""
    if run is None:
        return label
    norm, is_observed = run.gradient_norms.get(row.span), (row.span, True) in run.explained
    if is_observed and (label or norm is not None):
        label = f"observed {label or kind(facts)}"
    return label if norm is None else f"{label}, |grad| {norm:.2g}".removeprefix(", ")


def _hints(document: Document, report: FileReport) -> Iterator[types.InlayHint]:
    if report.preferences.inlay_hints == "off":
        return
    for row in report.results.explanations:
        facts = row.facts
        if row.is_target and row.span.cell == document.cell and isinstance(facts, TensorFacts):
            if label := _label(row, facts, report):
                yield types.InlayHint(
                    report.locations.range(row.span).end,
                    label,
                    tooltip=facts.why[0].message if facts.why else None,
                    padding_left=True,
                )


def _lost_steps(document: Document, report: FileReport) -> Iterator[tuple[Finding, Span]]:
    """Each hint on a training step, at the step or at the call that leads to it."""
    for hint in filter(is_step_hint, report.results.findings):
        places = hint.primary.span, *hint.calls
        if span := next((one for one in places if one[:2] == (document.path, document.cell)), None):
            yield hint, span


def _why_lost(hint: Finding, shown_at: Span, document: Document, report: FileReport) -> types.Command:
    why = hint.related[0] if hint.related else hint.primary
    where = "" if why.span[:3] == shown_at[:3] else f" ({report.locations.name(why.span, document)})"
    reason = shorten(why.message.replace("`", ""), _WIDTH_OF_A_REASON, placeholder="…")
    details = f"{hint.message.capitalize()}: {why.message}{where}."
    return types.Command(notice(f"not followed: {reason}{where}"), SHOW_MESSAGE, arguments=[details])


def _lenses(document: Document, report: FileReport, session: Session) -> Iterator[types.CodeLens]:
    if not report.preferences.code_lens:
        return
    run, to_run = report.results.run, RUN_AND_CHECK if session.has_flow_panel else RUN
    rows: dict[Span, list[types.Command]] = {}
    for reach in report.results.backwards:
        if reach.span.cell == document.cell:
            commands = rows[reach.span] = []
            if reach.reached or reach.missed:
                title = _title(reach) + " · observed" * bool(run and reach.span in run.backwards)
                commands.append(types.Command(title, SHOW_MESSAGE, arguments=[_details(reach)]))
            if session.has_flow_panel:
                target = {"uri": document.uri, "position": report.locations.range(reach.span).start}
                commands.append(types.Command("Show Gradient Flow", SHOW_FLOW, arguments=[target]))
    offer = [types.Command("Run and Check", to_run, arguments=[document.uri])] * session.trusted
    lost = {span: _why_lost(hint, span, document, report) for hint, span in _lost_steps(document, report)}
    # Where all is followed, the offer is only for an editor that can ask what to run.
    for commands in rows.values() if session.has_flow_panel and not lost else ():
        commands += offer
    for span, why in lost.items():
        rows[span] = [*offer, why, *rows.get(span, ())]
    for span, commands in rows.items():
        yield from (types.CodeLens(report.locations.range(span), command) for command in commands)


def _title(reach: BackwardReach) -> str:
    total = len(reach.reached) + len(reach.missed) + len(reach.undecided)
    noun = "parameter" if reach.complete else "known parameter"
    title = f"reaches {'at least ' if reach.undecided else ''}{len(reach.reached)} of {counted(total, noun)}"
    if reach.missed:
        title += f" · misses {listed([parameter.name for parameter in reach.missed], _WIDTH_IN_A_LENS)}"
    return notice(title)


def _details(reach: BackwardReach) -> str:
    groups = (("Missed", reach.missed), ("Undecided", reach.undecided), ("Reached", reach.reached))
    return " ".join(
        f"{heading}: {listed([parameter.name for parameter in parameters], _WIDTH_IN_A_MESSAGE)}."
        for heading, parameters in groups
        if parameters
    )
