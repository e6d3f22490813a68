"""Gives a finding its witness and its candidate fixes."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from pkgutil import iter_modules

from gradsight.results.findings import Finding, Fix
from gradsight.results.witness import NoError, Witness
from gradsight.rules import fixes
from gradsight.rules.catalogue import all_rules
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.fixes.clues import Clues, CutSpot, Proposer
from gradsight.rules.reporting import Violation
from gradsight.rules.syntax import Code
from gradsight.source.errors import UnreadableSource
from gradsight.source.spans import Edit, Span
from gradsight.source.store import SourceStore

_MOST_FIXES = 5

_MODULES = [import_module(f"{fixes.__name__}.{found.name}") for found in iter_modules(fixes.__path__)]
PROPOSERS: dict[str, Proposer] = {
    rule: proposer
    for rule in all_rules()
    for module in _MODULES
    if (proposer := getattr(module, rule.replace("-", "_"), None))
}


def propose(finding: Finding, violation: Violation | None, sources: SourceStore) -> Finding:
    if violation is not None and finding.rule not in PROPOSERS:
        no_error = NoError(Code(sources).at(finding.primary.span).span) if violation.raises else None
        return _with_candidates(finding, violation.witness or no_error, violation.fixes)
    place = _spot(finding.primary.span, sources)
    if place is None:
        return finding
    proposer = PROPOSERS[finding.rule]
    related = _spots((label.span for label in finding.related), sources)
    suspects, meant = (_cuts(finding, is_meant, sources) for is_meant in (False, True))
    return _with_candidates(finding, *proposer(Clues(finding, place, related, suspects, meant)))


def _with_candidates(finding: Finding, witness: Witness | None, candidates: Iterable[Fix | None]) -> Finding:
    distinct: dict[tuple[Edit, ...], Fix] = {}
    for candidate in filter(None, candidates):
        distinct.setdefault(candidate.edits, candidate)
        if len(distinct) == _MOST_FIXES:
            break
    found = [fix._replace(needs_intent=True) if finding.doubt else fix for fix in distinct.values()]
    return finding._replace(witness=witness, fixes=tuple(found), cuts=())


def _cuts(finding: Finding, is_meant: bool, sources: SourceStore) -> tuple[CutSpot, ...]:
    return tuple(
        CutSpot(spot, _spots(cut.calls, sources), cut.switch and _spot(cut.switch, sources))
        for cut in finding.cuts
        if cut.is_meant is is_meant and (spot := _spot(cut.span, sources))
    )


def _spots(spans: Iterable[Span], sources: SourceStore) -> tuple[SyntaxNode, ...]:
    return tuple(filter(None, (_spot(span, sources) for span in spans)))


def _spot(span: Span, sources: SourceStore) -> SyntaxNode | None:
    try:
        return SyntaxNode.at(sources.read(span.path), span)
    except UnreadableSource:
        return None
