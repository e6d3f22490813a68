"""What is shown among the code: inlay hints, and a lens on each `backward()`."""

from __future__ import annotations

from collections.abc import Iterator

from lsprotocol import types

from gradsight.results.explanations import BackwardReach, TensorFacts
from gradsight_server.lsp.documents import Document
from gradsight_server.lsp.hover_markdown import kind
from gradsight_server.lsp.markup import counted, listed, notice
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.session import Session

SHOW_REACH = "gradsight.showReach"
SHOW_FLOW = "gradsight.showFlow"  # a command of the VS Code extension

_WIDTH_IN_A_LENS = 50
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
        return list(_lenses(*found, session.has_flow_panel)) if found else []

    @session.server.command(SHOW_REACH)
    def show_reach(message: str) -> None:
        session.inform(message)


def _hints(document: Document, report: FileReport) -> Iterator[types.InlayHint]:
    wanted = report.preferences.inlay_hints
    if wanted == "off":
        return
    for row in report.results.explanations:
        facts = row.facts
        if row.is_target and row.span.cell == document.cell and isinstance(facts, TensorFacts):
            label = facts.change.value if facts.change else kind(facts) if wanted == "all" else ""
            if label:
                yield types.InlayHint(
                    report.locations.range(row.span).end,
                    label,
                    tooltip=facts.why[0].message if facts.why else None,
                    padding_left=True,
                )


def _lenses(document: Document, report: FileReport, has_flow_panel: bool) -> Iterator[types.CodeLens]:
    if not report.preferences.code_lens:
        return
    for reach in report.results.backwards:
        if reach.span.cell != document.cell:
            continue
        place = report.locations.range(reach.span)
        if reach.reached or reach.missed:
            yield types.CodeLens(place, types.Command(_title(reach), SHOW_REACH, arguments=[_details(reach)]))
        if has_flow_panel:
            target = {"uri": document.uri, "position": place.start}
            yield types.CodeLens(place, types.Command("Show Gradient Flow", SHOW_FLOW, arguments=[target]))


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
