"""Runs a few steps of a program, and reports what does not train and why. Options come before the script.

Exits with 1 if there are errors or warnings, and with 2 if the program fails before anything can be judged.
"""

from __future__ import annotations

import argparse
import os
import sys

from gradsight.results.findings import Evidence, Severity
from gradsight.results.runs import Conditions
from gradsight.workspace.errors import UsageError
from gradsight.workspace.files import Excerpts
from gradsight.workspace.repair import ProbeUnavailable
from gradsight.workspace.runs import ALL_STEPS, RUN_SECONDS, NoVerdict, RunReport, run_program
from gradsight.workspace.snapshot import Workspace
from gradsight_server.cli.arguments import add_common, report_failures, workspace_from
from gradsight_server.cli.check import FORMATS, refuse_bad_target, write_output
from gradsight_server.cli.formats import parameters
from gradsight_server.cli.formats.report import Report
from gradsight_server.cli.formats.run import run_summary, run_text
from gradsight_server.cli.places import shown_path
from gradsight_server.cli.probing import Probes, add_probe_options
from gradsight_server.cli.terminal import Style, emit, note


def _steps(text: str) -> int:
    if text != "all" and not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"expected `all` or a whole number above 0, not `{text}`")
    return ALL_STEPS if text == "all" else int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] SCRIPT [ARGS...]\n       %(prog)s [OPTIONS] -m MODULE [ARGS...]"
    add = parser.add_argument
    add("program", nargs=argparse.REMAINDER, metavar="SCRIPT", help="a script or notebook, and its arguments")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="a module, and its arguments")
    add("--steps", type=_steps, default=0, metavar="N|all", help="of each loop (default: enough to tell)")
    add("--output-format", choices=FORMATS, default="full", metavar="FORMAT", help=", ".join(FORMATS))
    add("-o", "--output-file", metavar="FILE", help="write the report here")
    add("--parameters", metavar="FILE", help="write each parameter's state here, as JSON")
    add_probe_options(parser, names_program=False)
    add_common(parser)


def _program(arguments: argparse.Namespace) -> tuple[str, str]:
    """The script's path and the module's name. It sets the probe's options for them."""
    words = arguments.program[arguments.program[:1] == ["--"] :]
    if arguments.module is not None:
        words = [*arguments.module, *arguments.program]  # argparse ends the first list at a `--`
    if not words:
        raise UsageError("name a script, or a module after -m (see `gradsight run --help`)")
    name, module = words[0], words[0] if arguments.module is not None else ""
    if not module and not os.path.isfile(name):
        raise UsageError(f"no such file: {name}")
    if module and not all(part.isidentifier() for part in module.split(".")):
        raise UsageError(f"-m: not the name of a module: {module}")
    script = os.path.abspath(name)
    arguments.script, arguments.args = None, tuple(words[1:])
    # A script that lies elsewhere and is given no paths expects its own folder.
    is_here = bool(words[1:]) or script.startswith(os.path.join(os.getcwd(), ""))
    arguments.default_cwd = os.getcwd() if is_here else os.path.dirname(script)
    return script, module


def _record(workspace: Workspace, arguments: argparse.Namespace) -> RunReport:
    script, module = _program(arguments)
    configured = workspace.settings(script).probe
    arguments.cwd = arguments.cwd or configured.cwd or arguments.default_cwd
    arguments.timeout = arguments.timeout or max(configured.timeout, RUN_SECONDS)
    with Probes(workspace, arguments) as probes:
        probes.announce(f"Running {module or shown_path(script)}")
        try:
            repairer = probes.repairer_for(script)
            return run_program(workspace, repairer, script, module, arguments.steps, probes.show_step)
        except ProbeUnavailable as error:
            raise UsageError(f"nothing was run: {error}") from error


def _show_ending(conditions: Conditions, outcome: str) -> None:
    note(f"gradsight: {outcome}: the program {conditions.ending}")
    for line in conditions.details:
        note(f"    {line}")
    if conditions.is_capped:
        note("    (its loops were cut short; `--steps all` runs them whole)")


def _present(report: RunReport, workspace: Workspace, arguments: argparse.Namespace) -> None:
    target, name = arguments.output_file, arguments.output_format
    shown = Report(report.analysis, Excerpts(workspace.sources), Style() if target else Style.of(sys.stdout))
    is_text = name in ("full", "concise")
    output = run_text(report, shown, is_concise=name == "concise") if is_text else FORMATS[name](shown)
    if target:
        write_output(target, output, "--output-file")
    else:
        emit(output.encode() if name == "github" else output)
    if target or not is_text:
        note(run_summary(report))
    if arguments.parameters:
        write_output(arguments.parameters, parameters.as_json(report.parameters), "--parameters")


def run(arguments: argparse.Namespace) -> int:
    refuse_bad_target(arguments.output_file, "--output-file")
    refuse_bad_target(arguments.parameters, "--parameters")
    workspace = workspace_from(arguments)
    try:
        report = _record(workspace, arguments)
    except NoVerdict as failure:
        if not failure.fault:
            _show_ending(failure.conditions, "no verdict")
        elif workspace.options.raise_crashes:
            sys.stderr.write(failure.fault)
        else:
            note(f"gradsight: {failure}")
        return 2
    _present(report, workspace, arguments)
    findings = report.analysis.findings
    if report.conditions.ending and not any(
        f.phrase and f.evidence is not Evidence.INFERRED for f in findings
    ):
        _show_ending(report.conditions, "the rest did not run")
    report_failures(report.analysis.failures)
    if report.analysis.failures:
        return 2
    return int(any(finding.severity is not Severity.HINT for finding in findings))
