"""Fixes a set of files: one finding at a time, each on the text that the earlier fixes have left."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from gradsight.probe.verdict import Status, Verdict
from gradsight.results.findings import Finding, Fix, Severity
from gradsight.source.editing import edited_files
from gradsight.source.excerpts import Excerpts
from gradsight.source.store import SourceStore
from gradsight.workspace.repair import Repairer, Verdicts
from gradsight.workspace.snapshot import Workspace


@dataclass(frozen=True, slots=True)
class Attempt:
    """What became of one finding."""

    finding: Finding
    before: SourceStore  # the text that the finding and the edits refer to
    tried: tuple[tuple[Fix, Verdict], ...] = ()
    applied: Verdict | None = None  # of one of the tried fixes
    after: SourceStore | None = None  # with that fix


class Choice(NamedTuple):
    """A fix that the user may take, with what the probe saw it do."""

    fix: Fix
    verdict: Verdict
    after: SourceStore


Chooser = Callable[[Attempt, Sequence[Choice]], Choice | None]


class Fixer:
    """Writes nothing: `sources` holds the fixed text. `choose` settles what is the user's choice."""

    def __init__(
        self,
        workspace: Workspace,
        named: Sequence[str],
        repairer_for: Callable[[str], Repairer],
        allow_unverified: bool,
        choose: Chooser | None = None,
    ) -> None:
        self._workspace, self._named = workspace, frozenset(named)
        self._repairer_for, self._allow_unverified = repairer_for, allow_unverified
        self._choose = choose
        self._declined: set[tuple[str, ...]] = set()
        self.sources = workspace.sources

    def owner(self, finding: Finding) -> str | None:
        """The named file under which the finding is handled."""
        paths = (label.span.path for label in (finding.primary, *finding.related))
        return next((path for path in paths if path in self._named), None)

    def _findings(self, paths: Sequence[str], sources: SourceStore) -> list[Finding]:
        found = self._workspace.over(sources).analyse(paths).findings
        return [finding for finding in found if finding.severity is not Severity.HINT]

    def fix(self, path: str, progress: Callable[[str], None]) -> Iterator[Attempt]:
        """Yields each fix as it is applied, then each finding that remains.

        Every applied fix lowers the number of findings, so this ends.
        """
        failed: set[tuple[str, str]] = set()
        while True:
            own = [found for found in self._findings([path], self.sources) if self.owner(found) == path]
            # One fix may clear the way for another, so earlier failures get a new try, but last.
            own.sort(key=lambda finding: (finding.rule, finding.message) in failed)
            attempts = []
            for finding in own:
                attempts.append(self._attempt(finding, path, progress))
                if attempts[-1].applied:
                    break
                failed.add((finding.rule, finding.message))
            done = next((attempt for attempt in attempts if attempt.applied), None)
            if done is None and self._allow_unverified:
                done = next(filter(None, map(self._unverified, attempts)), None)
            if done is None:
                done = next(filter(None, (self._ask(attempt, path, progress) for attempt in attempts)), None)
            if done is None or done.applied is None:
                yield from sorted(attempts, key=lambda attempt: attempt.finding.primary.span)
                return
            self.sources = self._edited(done.applied)
            yield replace(done, after=self.sources)

    def _edited(self, verdict: Verdict) -> SourceStore:
        return self.sources.overlaid(edited_files(self.sources, verdict.edits))

    def _verify(
        self, finding: Finding, fixes: list[Fix], path: str, progress: Callable[[str], None]
    ) -> Verdicts:
        touched = sorted({path, *(edit.span.path for fix in fixes for edit in fix.edits)})
        check = partial(self._findings, touched)
        return self._repairer_for(path).verify_all(finding, fixes, self.sources, check, progress)

    def _ask(self, attempt: Attempt, path: str, progress: Callable[[str], None]) -> Attempt | None:
        """Offers each fix that is not rejected, and asks about a finding only once."""
        finding, span = attempt.finding, attempt.finding.primary.span
        key = finding.rule, finding.message, span.path, Excerpts(self.sources).code(span)
        if self._choose is None or key in self._declined:
            return None
        verdicts = dict(attempt.tried)
        if untried := [fix for fix in finding.fixes if fix not in verdicts]:
            verdicts.update(
                zip(untried, self._verify(finding, untried, path, progress).verdicts, strict=True)
            )
        tried = tuple((fix, verdicts[fix]) for fix in finding.fixes)
        choices = [
            Choice(*pair, self._edited(pair[1])) for pair in tried if pair[1].status is not Status.REJECTED
        ]
        attempt = replace(attempt, tried=tried)
        if choices and (chosen := self._choose(attempt, choices)):
            return replace(attempt, applied=chosen.verdict)
        self._declined.add(key)
        return None

    def _attempt(self, finding: Finding, path: str, progress: Callable[[str], None]) -> Attempt:
        fixes = [fix for fix in finding.fixes if not fix.needs_intent]
        if not fixes:
            return Attempt(finding, self.sources)
        verdicts, doubt = self._verify(finding, fixes, path, progress)
        if doubt:
            choices = tuple(fix._replace(needs_intent=True) for fix in finding.fixes)
            tried = zip((fix._replace(needs_intent=True) for fix in fixes), verdicts, strict=True)
            return Attempt(finding._replace(fixes=choices, doubt=doubt), self.sources, tuple(tried))
        applied = next((verdict for verdict in verdicts if verdict.verified), None)
        return Attempt(finding, self.sources, tuple(zip(fixes, verdicts, strict=True)), applied)

    def _unverified(self, attempt: Attempt) -> Attempt | None:
        """A fix that the probe or the static check has rejected is never applied."""
        verdict = next((verdict for _, verdict in attempt.tried if verdict.status is Status.UNVERIFIED), None)
        return None if verdict is None or attempt.finding.doubt else replace(attempt, applied=verdict)
