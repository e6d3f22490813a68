"""Reports gradient bugs in scripts and notebooks. Exits with 1 if there are errors or warnings."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable

from gradsight.results.findings import Finding, Severity
from gradsight.workspace.errors import UsageError
from gradsight.workspace.files import SUFFIXES, Excerpts, refuse_diverted
from gradsight.workspace.memory_cache import MemoryCache
from gradsight.workspace.snapshot import Analysis, Workspace
from gradsight.workspace.verdicts import Verdict
from gradsight_server.cli.arguments import add_common, options_from, report_failures
from gradsight_server.cli.formats import data, services, text
from gradsight_server.cli.formats.report import Report
from gradsight_server.cli.places import shown_path
from gradsight_server.cli.probing import add_probe_options, confirm_findings, refuse_probe_options
from gradsight_server.cli.terminal import Progress, Style, counted, emit, note
from gradsight_server.cli.watch import watch

DEFAULT_BASELINE = "gradsight-baseline.json"


def _sarif(report: Report) -> str:
    from gradsight_server.cli.formats.sarif import sarif  # its imports are slow

    return sarif(report)


FORMATS: dict[str, Callable[[Report], str]] = {
    "full": text.full,
    "concise": text.concise,
    "json": data.findings,
    "github": services.github,
    "gitlab": services.gitlab,
    "junit": services.junit,
    "sarif": _sarif,
}
_WITH_EDITS = ("json", "sarif")
_STATISTICS = {"full": text.statistics, "concise": text.statistics, "json": data.statistics}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files and folders (default: .), or - for standard input")
    add("--output-format", choices=FORMATS, default="full", metavar="FORMAT", help=", ".join(FORMATS))
    add("-o", "--output-file", metavar="FILE", help="write the findings here")
    add("--statistics", action="store_true", help="count the findings of each rule")
    add("--exit-zero", action="store_true", help="exit with 0 whatever is found")
    add("--stdin-filename", metavar="PATH", help="the file that standard input stands for")
    add("--write-baseline", action="store_true", help="accept today's findings into the baseline")
    add("-w", "--watch", action="store_true", help="check again whenever a file changes")
    add("--verify", action="store_true", help="run the program on torch to confirm each finding")
    add_probe_options(parser)
    add_common(parser)


def run(arguments: argparse.Namespace) -> int:
    _refuse_conflicts(arguments)
    options = options_from(arguments)._replace(apply_baseline=not arguments.write_baseline)
    paths = arguments.paths or ["."]
    if arguments.watch:
        memory = MemoryCache()
        watch(paths, options, lambda: _check(Workspace(options, memory=memory), paths, arguments))
    workspace = Workspace(options)
    if _reads_stdin(arguments):
        analysis = _check_stdin(workspace, arguments)
    else:
        analysis = _check(workspace, paths, arguments)
    if analysis.failures:
        return 2
    lenient = arguments.exit_zero or arguments.write_baseline
    return int(not lenient and any(finding.severity is not Severity.HINT for finding in analysis.findings))


def _reads_stdin(arguments: argparse.Namespace) -> bool:
    return "-" in arguments.paths or arguments.stdin_filename is not None


def _refuse_conflicts(arguments: argparse.Namespace) -> None:
    if not arguments.verify:
        refuse_probe_options(arguments, "--verify")
    elif arguments.watch:
        raise UsageError("--verify would run the program on every save, so it does not go with --watch")
    if arguments.statistics and arguments.output_format not in _STATISTICS:
        raise UsageError(f"--statistics needs one of the formats {', '.join(_STATISTICS)}")
    if _reads_stdin(arguments) and arguments.paths not in ([], ["-"]):
        raise UsageError("standard input cannot be checked together with other paths")
    if arguments.watch and (_reads_stdin(arguments) or arguments.write_baseline):
        raise UsageError("--watch goes with neither standard input nor --write-baseline")
    refuse_bad_target(arguments.output_file, "--output-file")


def refuse_bad_target(target: str | None, option: str) -> None:
    if target:
        refuse_diverted(os.path.abspath(target), option)
        if any(name.lower().endswith(SUFFIXES) for name in (target, os.path.realpath(target))):
            raise UsageError(f"{option} would put the report in place of a program: {target}")


def _check_stdin(workspace: Workspace, arguments: argparse.Namespace) -> Analysis:
    path = os.path.abspath(arguments.stdin_filename or "-")
    if os.path.isdir(path):
        raise UsageError(f"--stdin-filename names a folder: {arguments.stdin_filename}")
    workspace, unreadable = workspace.over_stream(path, sys.stdin.buffer)
    if unreadable is None:
        return _check(workspace, [path], arguments)
    analysis = Analysis((path,), (unreadable,))
    _present(analysis, workspace, arguments)
    return analysis


def _check(workspace: Workspace, paths: list[str], arguments: argparse.Namespace) -> Analysis:
    with Progress("Checking") as progress:
        analysis = workspace.analyse(paths, progress=progress)
    if not analysis.files:
        note("gradsight: every named path is excluded")
    if arguments.write_baseline:
        _accept(analysis, workspace, paths)
    else:
        _present(analysis, workspace, arguments)
    report_failures(analysis.failures)
    return analysis


def _accept(analysis: Analysis, workspace: Workspace, paths: list[str]) -> None:
    path = workspace.settings(paths[0]).baseline
    advice = "" if path else f" Use it with `--baseline {DEFAULT_BASELINE}`."
    path = path or os.path.abspath(DEFAULT_BASELINE)
    count = workspace.write_baseline(analysis, path, paths[0])
    note(f"Wrote {counted(count, 'finding')} to {shown_path(path)}.{advice}")


def _present(analysis: Analysis, workspace: Workspace, arguments: argparse.Namespace) -> None:
    render = (_STATISTICS if arguments.statistics else FORMATS)[arguments.output_format]
    target = arguments.output_file
    verdicts: dict[Finding, Verdict] = {}
    if arguments.output_format in _WITH_EDITS and not arguments.statistics:
        analysis = analysis._replace(findings=workspace.vetted(analysis.findings))
    if arguments.verify:
        analysis, verdicts = confirm_findings(analysis, workspace, arguments)
    style = Style() if target else Style.of(sys.stdout)
    output = render(Report(analysis, Excerpts(workspace.sources), style, verdicts))
    if not target:
        # The other formats for programs are ASCII. GitHub reads UTF-8, whatever the console's encoding is.
        emit(output.encode() if arguments.output_format == "github" else output)
        return
    write_output(target, output, "--output-file")
    note(text.summary(analysis))


def write_output(target: str, output: str, option: str) -> None:
    try:
        os.makedirs(os.path.dirname(os.path.abspath(target)), exist_ok=True)
        with open(target, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as stream:
            stream.write(output)
    except OSError as error:
        raise UsageError(f"{option}: {target} cannot be written: {error.strerror}") from error
