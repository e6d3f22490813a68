"""Runs the program on torch before and after each candidate fix, and applies those that work.

Exits with 1 if errors or warnings remain.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from gradsight.results.findings import Severity
from gradsight.workspace.errors import EditRefused, UsageError
from gradsight.workspace.files import SourceStore, save_changes
from gradsight.workspace.fixer import Attempt, Fixer
from gradsight.workspace.repair import ProbeUnavailable
from gradsight.workspace.runs import NoVerdict
from gradsight.workspace.snapshot import Workspace
from gradsight.workspace.verdicts import Status, Verdict, changed_input
from gradsight_server.cli.arguments import add_common, options_from, report_failures
from gradsight_server.cli.choices import ask
from gradsight_server.cli.formats.data import dumped, finding_row, fix_row
from gradsight_server.cli.frames import headline
from gradsight_server.cli.patches import change_lines, emit_patch
from gradsight_server.cli.places import shown_path, shown_place
from gradsight_server.cli.probing import Probes, add_probe_options
from gradsight_server.cli.terminal import Progress, Style, counted, emit, note, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files and folders (default: .)")
    add("--diff", action="store_true", help="print the changes as a patch, and write nothing")
    add("--allow-unverified", action="store_true", help="also apply fixes that the probe cannot judge")
    add("-i", "--interactive", action="store_true", help="show each fix that is your choice, and ask")
    add("--output-format", choices=("full", "concise", "json"), default="full")
    add_probe_options(parser)
    add_common(parser)


def run(arguments: argparse.Namespace) -> int:
    options = options_from(arguments)
    if arguments.interactive and not sys.stdin.isatty():
        raise UsageError("--interactive needs a terminal to read your answers from")
    workspace = Workspace(options._replace(cache=options.cache and not arguments.diff))
    with Progress("Checking") as progress:
        analysis = workspace.analyse(arguments.paths or ["."], progress=progress)
    attempts: list[Attempt] = []
    refused = False
    unrun: list[str] = []
    with Probes(workspace, arguments) as probes:
        choose = partial(ask, probes.show) if arguments.interactive else None
        fixer = Fixer(
            workspace,
            analysis.files,
            probes.repairer_for,
            arguments.allow_unverified,
            choose,
            lambda found: probes.announce(f"Verifying {found.rule} at {shown_place(found.primary.span)}"),
        )
        serious = [finding for finding in analysis.findings if finding.severity is not Severity.HINT]
        paths = dict.fromkeys(filter(None, map(fixer.owner, serious)))
        stages = [fixer.fix(path, probes.show_step, serious) for path in paths]
        stages += [_observed(fixer, probes, arguments.script, unrun)] if arguments.script else []
        for stage in stages:
            for attempt in stage:
                probes.show()
                outdated = _outdated(attempt, arguments.diff)
                if outdated or not (arguments.diff or _save(attempt)):
                    attempts.append(replace(outdated or attempt, applied=None, after=None))
                    fixer.sources, refused = attempt.before, True
                    break
                attempts.append(attempt)
                _print(attempt, arguments)
    if arguments.output_format == "json":
        emit(dumped([_row(attempt) for attempt in attempts]))
    elif arguments.diff:
        emit_patch(workspace.sources, fixer.sources)
    for reason in unrun:
        note(f"gradsight: a run of {shown_path(arguments.script)} could not look for more faults: {reason}")
    note(_summary(attempts, arguments.diff))
    report_failures(analysis.failures)
    if analysis.failures or refused:
        return 2
    return int(any(arguments.diff or not attempt.applied for attempt in attempts))


def _observed(fixer: Fixer, probes: Probes, script: str, unrun: list[str]) -> Iterator[Attempt]:
    """Adds to `unrun` why the script gave no verdict, if it gave none."""
    probes.announce(f"Running {shown_path(script)}")
    try:
        yield from fixer.fix_observed(script, probes.show_step)
    except (NoVerdict, ProbeUnavailable) as error:
        unrun.append(str(error))


def _outdated(attempt: Attempt, dry: bool) -> Attempt | None:
    """The attempt without its verdict, if a file that the probe read has changed since."""
    applied, current = attempt.applied, SourceStore(attempt.before.unsaved if dry else {})
    if applied is None or not (path := changed_input(applied.inputs, attempt.before, current)):
        return None
    reason = f"{shown_path(path)} has changed since it was read"
    note(f"gradsight: the fix is not applied: {reason}")
    void = Verdict(Status.UNVERIFIED, f"not verified: {reason}", edits=applied.edits)
    return replace(attempt, tried=tuple((fix, void if old is applied else old) for fix, old in attempt.tried))


def _save(attempt: Attempt) -> bool:
    try:
        if attempt.after is not None:
            save_changes(attempt.before, attempt.after)
    except EditRefused as error:
        note(f"gradsight: the fix is not applied: {error}")
        return False
    return True


def _print(attempt: Attempt, arguments: argparse.Namespace) -> None:
    """With `--diff`, standard output is only the patch."""
    if arguments.output_format == "json":
        return
    stream = sys.stderr if arguments.diff else sys.stdout
    in_full = arguments.output_format == "full"
    lines = list(_lines(attempt, Style.of(stream), in_full, not arguments.diff))
    text = "\n".join(lines) + ("\n\n" if in_full else "\n")
    if arguments.diff:
        stream.write(text)
    else:
        emit(text)


def _lines(attempt: Attempt, style: Style, in_full: bool, written: bool) -> Iterator[str]:
    finding = attempt.finding
    yield f"{shown_place(finding.primary.span)}: {headline(finding, style)}"
    for fix, verdict in attempt.tried:
        if verdict is attempt.applied:
            word = ("fixed" if written else "would fix") + ("" if verdict.verified else ", unverified")
            yield f"  {style(word, 'good' if verdict.verified else 'warning')}: {printable(fix.title)}"
        elif fix.needs_intent and verdict.status is not Status.REJECTED and not attempt.applied:
            yield f"  {style('your choice', 'hint')}: {printable(fix.title)}"
        elif not attempt.applied or (in_full and not verdict.verified):
            yield f"  {style('not applied', 'dim')}: {printable(fix.title)}"
        else:
            continue
        yield f"    {printable(verdict.summary)}"
        if in_full and verdict is attempt.applied and verdict.substitutions:
            yield style(f"    in that run: {printable('; '.join(verdict.substitutions))}", "dim")
    if attempt.after is None:
        choices = [fix for fix in finding.fixes if fix.needs_intent and fix not in dict(attempt.tried)]
        yield from (f"  {style('your choice', 'hint')}: {printable(fix.title)}" for fix in choices)
        if finding.doubt and finding.fixes:
            yield style(f"  none is applied unasked: {printable(finding.doubt)}", "dim")
        if not finding.fixes and finding.help:
            yield f"  no fix; help: {printable(finding.help)}"
        if not attempt.tried:  # a note may say why
            yield from (f"  note: {printable(text)}" for text in finding.notes)
    elif in_full and written:
        yield from (f"    {line}" for line in change_lines(attempt.before, attempt.after, style))


def _row(attempt: Attempt) -> dict[str, object]:
    verdicts = dict(attempt.tried)
    fixes = []
    for fix in attempt.finding.fixes:
        verdict = verdicts.get(fix)
        fixes.append(
            {
                **fix_row(fix._replace(edits=verdict.edits) if verdict else fix),
                "applied": verdict is not None and verdict is attempt.applied,
                "status": verdict and verdict.status.value,
                "summary": verdict and verdict.summary,
                "substitutions": verdict.substitutions if verdict else (),
                "effects": verdict.effects if verdict else (),
            }
        )
    return {**finding_row(attempt.finding), "fixes": fixes, "doubt": attempt.finding.doubt or None}


def _summary(attempts: list[Attempt], dry: bool) -> str:
    applied = [attempt.applied for attempt in attempts if attempt.applied]
    if not attempts:
        return "Nothing to fix."
    unverified = sum(not verdict.verified for verdict in applied)
    text = f"{'Would fix' if dry else 'Fixed'} {len(applied)} of {counted(len(attempts), 'finding')}"
    return f"{text}, {unverified} of them unverified." if unverified else f"{text}."
