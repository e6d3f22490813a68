"""The probe's options, and its use by `check --verify`, `explain --probe` and `graph --probe`."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from gradsight.results.findings import Finding, Severity
from gradsight.workspace.errors import UsageError
from gradsight.workspace.settings import DEVICES
from gradsight.workspace.snapshot import Analysis, Workspace
from gradsight.workspace.verdicts import Status, Verdict
from gradsight_server.cli.places import shown_path, shown_place
from gradsight_server.cli.terminal import is_terminal, note, printable

if TYPE_CHECKING:
    from gradsight.results.flow import Flow, Query
    from gradsight.source.spans import Span
    from gradsight.workspace.repair import ObservedValue, Repairer

_OPTIONS = ("device", "script", "args", "cwd", "env", "timeout", "memory", "allow_unguarded")
_CONSENT = "--allow-unguarded"


def add_probe_options(parser: argparse.ArgumentParser, names_program: bool = True) -> None:
    """Without `names_program`, the command has its own way to name the script and its arguments."""
    add = parser.add_argument_group("running the program").add_argument
    folder, seconds = ("the script's", 60) if names_program else ("this one", 600)
    add("--device", choices=DEVICES, help="where to run it; without a GPU, CUDA is emulated")
    if names_program:
        add(
            "--script",
            type=_file,
            metavar="FILE",
            help="the script to start (default: the one that is checked)",
        )
        add("--args", type=split_arguments, metavar="TEXT", help="its arguments, as in --args='--epochs 1'")
    add("--cwd", type=_folder, metavar="FOLDER", help=f"its working folder (default: {folder})")
    add("--env", type=_variable, action="append", metavar="NAME=VALUE", help="add to its environment")
    add("--timeout", type=_positive, metavar="SECONDS", help=f"for one run (default: {seconds})")
    add("--memory", type=lambda text: math.ceil(_positive(text)), metavar="MIB", help="(default: 8192)")
    add(
        _CONSENT,
        action="store_true",
        default=None,
        help="run it even if the system cannot stop compiled code from overwriting your files",
    )


def refuse_probe_options(arguments: argparse.Namespace, flag: str) -> None:
    for name in _OPTIONS:
        if getattr(arguments, name) is not None:
            raise UsageError(f"--{name.replace('_', '-')} needs {flag}")


def _file(text: str) -> str:
    if not os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"no such file: {text}")
    return os.path.abspath(text)


def _folder(text: str) -> str:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"no such folder: {text}")
    return os.path.abspath(text)


def split_arguments(text: str, windows: bool = sys.platform == "win32") -> tuple[str, ...]:
    """On Windows a backslash is part of a path, not an escape, and so is a lone apostrophe."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if windows:
        words.escape, words.quotes = "", '"' if text.count("'") % 2 else words.quotes
    try:
        return tuple(words)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).lower()) from error


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not `{text}`")
    return name, value


def _positive(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < 1e8:
        raise argparse.ArgumentTypeError(f"expected a number above 0, not `{text}`")
    return float(text)


class _Refused(UsageError):
    """The probe has no guard, and the user has not allowed it to run without one."""


@contextlib.contextmanager
def _refusal_as_note() -> Iterator[None]:
    """For commands whose static results stand without the probe."""
    try:
        yield
    except _Refused as refusal:
        note(f"gradsight: {refusal}")


class Probes:
    """A repairer for each file's settings, and a line of progress. Leaving the context ends the workers."""

    def __init__(self, workspace: Workspace, arguments: argparse.Namespace) -> None:
        self._workspace = workspace
        given = {name: getattr(arguments, name) for name in _OPTIONS}
        self._given: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        self._repairers: dict[str | None, Repairer] = {}
        self._live = is_terminal(sys.stderr)
        self._heading = ""

    def repairer_for(self, path: str) -> Repairer:
        from gradsight.workspace.repair import Repairer  # a plain `check` must not wait for these imports

        settings = self._workspace.settings(path)
        env = (*settings.probe.env, *self._given.get("env", ()))
        options = settings.probe._replace(**{**self._given, "env": env})
        shared = self._repairers.setdefault(settings.python, Repairer(settings.python, options))
        return shared.with_options(options, settings.source_roots)

    def show(self, message: str = "") -> None:
        """Replaces the line of progress; a log gets none but the lines of `announce`."""
        if self._live:
            print(f"\r\x1b[K{printable(message)[:78]}", end="", file=sys.stderr, flush=True)

    def show_step(self, step: str) -> None:
        self.show(f"{self._heading}: {step}")

    def announce(self, message: str) -> None:
        self._heading = message
        if self._live:
            self.show(message)
        else:
            note(message)

    def __enter__(self) -> Probes:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        from gradsight.workspace.repair import Unguarded

        self.show()
        for repairer in self._repairers.values():
            repairer.close()
        if isinstance(error, Unguarded):
            raise _Refused(f"nothing was run: {error}. To accept that risk, pass {_CONSENT}") from error


def confirm_findings(
    analysis: Analysis, workspace: Workspace, arguments: argparse.Namespace
) -> tuple[Analysis, dict[Finding, Verdict]]:
    """Each error and warning of a rule gets its verdict as a note."""
    serious = [found for found in analysis.findings if found.severity is not Severity.HINT and found.entry]
    verdicts = dict.fromkeys(
        serious, Verdict(Status.UNVERIFIED, "not confirmed: the probe has no guard here")
    )
    with _refusal_as_note(), Probes(workspace, arguments) as probes:
        for number, finding in enumerate(serious, 1):
            probes.announce(f"Verifying {shown_place(finding.primary.span)} ({number}/{len(serious)})")
            repairer = probes.repairer_for(finding.primary.span.path)
            others = [one for one in serious[number:] if one.entry == finding.entry]
            located = workspace.with_programs(finding)
            verdicts[finding] = repairer.confirm(located, workspace.sources, probes.show_step, others=others)
    noted = {found: found._replace(notes=(*found.notes, verdicts[found].summary)) for found in serious}
    findings = tuple(noted.get(found, found) for found in dict.fromkeys(analysis.findings))
    return analysis._replace(findings=findings), {noted[found]: verdicts[found] for found in serious}


def observe_values(
    paths: Iterable[str], workspace: Workspace, arguments: argparse.Namespace
) -> dict[Span, ObservedValue]:
    values = {}
    with _refusal_as_note(), Probes(workspace, arguments) as probes:
        for path in sorted(set(paths)):
            probes.show(f"Probing {shown_path(path)}")
            observation = probes.repairer_for(path).observe(path, workspace.sources)
            probes.show()
            note(f"{shown_path(path)}: {observation.summary}")
            values.update({value.span: value for value in observation.values})
    return values


def probed_flow(query: Query, workspace: Workspace, arguments: argparse.Namespace) -> Flow:
    from gradsight.workspace.repair import ProbeUnavailable
    from gradsight.workspace.runs import NoVerdict, flow_of_run

    script = arguments.script or workspace.settings(query.path).probe.script or query.path
    with Probes(workspace, arguments) as probes:
        probes.show(f"Running {shown_path(script)}")
        try:
            flow, conditions = flow_of_run(workspace, probes.repairer_for(query.path), script, query)
        except (NoVerdict, ProbeUnavailable) as error:
            raise UsageError(f"nothing to draw: {error}") from error
    until = f", until it {conditions.ending}" if conditions.ending else ""
    note(f"{shown_path(script)}: recorded on {conditions.description}{until}")
    return flow


def observed_row(value: ObservedValue | None) -> dict[str, object] | None:
    if value is None:
        return None
    names = ("requires_grad", "is_leaf", "grad_fn", "dtype", "shape", "device")
    return {**{name: getattr(value, name) for name in names}, "grad_at_end": "set" if value.grad else "none"}
