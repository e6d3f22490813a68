"""Gives a finding its witness and its candidate fixes."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from itertools import chain
from pkgutil import iter_modules

from gradsight.results.findings import Finding, Fix
from gradsight.results.witness import NoError, Witness
from gradsight.rules import fixes
from gradsight.rules.catalogue import all_rules
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.fixes.clues import Clues, Proposer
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
    witness, candidates = proposer(Clues(finding, place, related))
    return _with_candidates(finding, witness, chain(violation.fixes if violation else (), candidates))


def _with_candidates(finding: Finding, witness: Witness | None, candidates: Iterable[Fix | None]) -> Finding:
    distinct: dict[tuple[Edit, ...], Fix] = {}
    for candidate in filter(None, candidates):
        distinct.setdefault(candidate.edits, candidate)
        if len(distinct) == _MOST_FIXES:
            break
    found = [fix._replace(needs_intent=True) if finding.doubt else fix for fix in distinct.values()]
    return finding._replace(witness=witness, fixes=tuple(found))


def _spots(spans: Iterable[Span], sources: SourceStore) -> tuple[SyntaxNode, ...]:
    return tuple(filter(None, (_spot(span, sources) for span in spans)))


def _spot(span: Span, sources: SourceStore) -> SyntaxNode | None:
    try:
        return SyntaxNode.at(sources.read(span.path), span)
    except UnreadableSource:
        return None
