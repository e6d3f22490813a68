"""Fixes a set of files: one finding at a time, each on the text that the earlier fixes have left."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from gradsight.probe.verdict import Status, Verdict
from gradsight.results.findings import Evidence, Finding, Fix, Severity
from gradsight.source.content import CONFIG_SUFFIXES
from gradsight.source.editing import edited_files
from gradsight.source.excerpts import Excerpts
from gradsight.source.store import SourceStore
from gradsight.workspace.repair import Repairer, Verdicts
from gradsight.workspace.runs import run_program
from gradsight.workspace.snapshot import Workspace
from gradsight.workspace.static_check import Check, StaticCheck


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
    """Writes nothing: `sources` holds the fixed text.

    `choose` settles what is the user's choice, and `on_finding` hears whose fixes are about to be verified.
    """

    def __init__(
        self,
        workspace: Workspace,
        named: Sequence[str],
        repairer_for: Callable[[str], Repairer],
        allow_unverified: bool,
        choose: Chooser | None = None,
        on_finding: Callable[[Finding], None] = lambda finding: None,
    ) -> None:
        self._workspace, self._named = workspace, frozenset(named)
        self._repairer_for, self._allow_unverified = repairer_for, allow_unverified
        self._choose, self._on_finding = choose, on_finding
        self._declined: set[tuple[str, ...]] = set()
        self.sources = workspace.sources

    def owner(self, finding: Finding) -> str | None:
        """The named file under which the finding is handled."""
        paths = (label.span.path for label in (finding.primary, *finding.related))
        return next((path for path in paths if path in self._named), None)

    def _findings(self, paths: Sequence[str], sources: SourceStore) -> list[Finding]:
        found = self._workspace.over(sources).analyse(paths).findings
        return [finding for finding in found if finding.severity is not Severity.HINT]

    def fix(
        self, path: str, progress: Callable[[str], None], known: Sequence[Finding] = ()
    ) -> Iterator[Attempt]:
        """Yields each fix as it is applied, then each finding that remains.

        `known` findings show which programs reach the file without importing it, as through a config.
        Every applied fix lowers the number of findings, so this ends.
        """
        paths = sorted({path, *(one.entry.path for one in known if one.entry and self.owner(one) == path)})
        return self._fix_each(
            lambda: [found for found in self._findings(paths, self.sources) if self.owner(found) == path],
            progress,
        )

    def fix_observed(self, script: str, progress: Callable[[str], None]) -> Iterator[Attempt]:
        """As `fix`, for what only a run of the script shows. Raises as `run_program` does.

        It runs the script again after each fix, since one error hides the next.
        """
        fixed: set[tuple[str, ...]] = set()

        def observed() -> list[Finding]:
            workspace = self._workspace.over(self.sources)
            found = run_program(workspace, self._repairer_for(script), script, progress=progress).analysis
            return [
                # A fault that comes back after its fix is not edited again, so this ends too.
                finding._replace(fixes=()) if (finding.rule, finding.message) in fixed else finding
                for finding in found.findings
                if finding.evidence is Evidence.OBSERVED and finding.severity is not Severity.HINT
                if self.owner(finding)
            ]

        for attempt in self._fix_each(observed, progress):
            fixed.add((attempt.finding.rule, attempt.finding.message))
            yield attempt

    def _fix_each(
        self, findings: Callable[[], list[Finding]], progress: Callable[[str], None]
    ) -> Iterator[Attempt]:
        failed: set[tuple[str, str]] = set()
        while True:
            own = findings()
            # One fix may clear the way for another, so earlier failures get a new try, but last.
            own.sort(key=lambda finding: (finding.rule, finding.message) in failed)
            attempts = []
            for finding in own:
                attempts.append(self._attempt(finding, progress))
                if attempts[-1].applied:
                    break
                failed.add((finding.rule, finding.message))
            done = next((attempt for attempt in attempts if attempt.applied), None)
            if done is None and self._allow_unverified:
                done = next(filter(None, map(self._unverified, attempts)), None)
            if done is None:
                done = next(filter(None, (self._ask(attempt, progress) for attempt in attempts)), None)
            if done is None or done.applied is None:
                remaining = map(self._without_refuted_choices, attempts)
                yield from sorted(remaining, key=lambda attempt: attempt.finding.primary.span)
                return
            self.sources = self._edited(done.applied)
            yield replace(done, after=self.sources)

    def _check(self, finding: Finding, fixes: Sequence[Fix]) -> Check:
        edited = {edit.span.path for fix in fixes for edit in fix.edits}
        code = (path for path in edited if not path.endswith(CONFIG_SUFFIXES))
        entry = [finding.entry.path] if finding.entry else []
        return partial(self._findings, sorted({self._path(finding), *entry, *code}))

    def _path(self, finding: Finding) -> str:
        return self.owner(finding) or finding.primary.span.path

    def _without_refuted_choices(self, attempt: Attempt) -> Attempt:
        """A choice that the probe has not seen is listed only if the check has nothing against it."""
        finding, tried = attempt.finding, dict(attempt.tried)
        if not (untried := [fix for fix in finding.fixes if fix not in tried]):
            return attempt
        static = StaticCheck(finding, self.sources, self._check(finding, untried))
        fixes = tuple(fix for fix in finding.fixes if fix in tried or not static.objection(fix.edits))
        return replace(attempt, finding=finding._replace(fixes=fixes))

    def _edited(self, verdict: Verdict) -> SourceStore:
        return self.sources.overlaid(edited_files(self.sources, verdict.edits))

    def _verify(self, finding: Finding, fixes: list[Fix], progress: Callable[[str], None]) -> Verdicts:
        self._on_finding(finding)
        located = self._workspace.over(self.sources).with_programs(finding)
        repairer = self._repairer_for(self._path(finding))
        return repairer.verify_all(located, fixes, self.sources, self._check(finding, fixes), progress)

    def _ask(self, attempt: Attempt, progress: Callable[[str], None]) -> Attempt | None:
        """Offers each fix that is not rejected, and asks about a finding only once."""
        finding, span = attempt.finding, attempt.finding.primary.span
        key = finding.rule, finding.message, span.path, Excerpts(self.sources).code(span)
        if self._choose is None or key in self._declined:
            return None
        verdicts = dict(attempt.tried)
        if untried := [fix for fix in finding.fixes if fix not in verdicts]:
            verdicts.update(zip(untried, self._verify(finding, untried, progress).verdicts, strict=True))
        tried = tuple((fix, verdicts[fix]) for fix in finding.fixes)
        choices = [
            Choice(*pair, self._edited(pair[1])) for pair in tried if pair[1].status is not Status.REJECTED
        ]
        attempt = replace(attempt, tried=tried)
        if choices and (chosen := self._choose(attempt, choices)):
            return replace(attempt, applied=chosen.verdict)
        self._declined.add(key)
        return None

    def _attempt(self, finding: Finding, progress: Callable[[str], None]) -> Attempt:
        fixes = [fix for fix in finding.fixes if not fix.needs_intent]
        if not fixes:
            return Attempt(finding, self.sources)
        verdicts, doubt = self._verify(finding, fixes, progress)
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
