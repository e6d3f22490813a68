"""Joins what the last run saw with what the source shows. A known fact stands, as it holds for every run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gradsight.results.coverage import is_step_hint
from gradsight.results.explanations import BackwardReach, Explanation, TensorFacts
from gradsight.results.findings import Evidence, Finding
from gradsight.workspace.rules import UNUSED_SUPPRESSION


def joined_findings(
    inferred: Sequence[Finding], observed: Iterable[Finding], has_trained: bool
) -> list[Finding]:
    """Once a run has taken steps, the hints that ask for one go."""
    found = [finding for finding in inferred if not (has_trained and is_step_hint(finding))]
    # A comment that silences nothing in the source may be there for the run.
    found = [finding for finding in found if finding.rule != UNUSED_SUPPRESSION.name]
    for seen in observed:
        twin = next((one for one in found if one.evidence is Evidence.INFERRED and _is_same(one, seen)), None)
        if twin is not None:
            found.remove(twin)
            if twin.rule == seen.rule:
                seen = seen._replace(fixes=twin.fixes or seen.fixes, evidence=Evidence.BOTH)
        found.append(seen)
    return sorted(found, key=lambda finding: (finding.primary.span, finding.rule))


def _is_same(inferred: Finding, seen: Finding) -> bool:
    if inferred.rule == seen.rule and inferred.primary.span == seen.primary.span:
        return True
    return seen.evidence is Evidence.BOTH and inferred.root is not None and inferred.root == seen.root


def _is_unknown(row: Explanation) -> bool:
    facts = row.facts
    return isinstance(facts, TensorFacts) and (
        None in (facts.requires_grad, facts.is_leaf) or any(facts.assumes)
    )


def unknown_filled(inferred: Sequence[Explanation], observed: Iterable[Explanation]) -> list[Explanation]:
    """The observed rows for the places of which inference knows too little."""
    known = {(row.span, row.is_target) for row in inferred if not _is_unknown(row)}
    return [row for row in observed if (row.span, row.is_target) not in known]


def undecided_filled(
    inferred: Sequence[BackwardReach], observed: Iterable[BackwardReach]
) -> list[BackwardReach]:
    """The observed rows for the calls whose reach inference does not know in full."""
    known = {
        row.span for row in inferred if row.complete and not row.undecided and (row.reached or row.missed)
    }
    return [row for row in observed if row.span not in known]
