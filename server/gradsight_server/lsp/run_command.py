"""The command "Run and Check". It records a few steps; the results come back through the cache of runs."""

from __future__ import annotations

import argparse
import asyncio
import logging
import os
from typing import TYPE_CHECKING, Any, NamedTuple

from gradsight.workspace.errors import UsageError
from gradsight.workspace.files import SourceStore, is_notebook
from gradsight.workspace.run_marker import last_run_time
from gradsight.workspace.settings import ProbeOptions
from gradsight_server.lsp.diagnostics import Publisher
from gradsight_server.lsp.preferences import lookup
from gradsight_server.lsp.probes import UNTRUSTED, Probes, probe_options
from gradsight_server.lsp.progress import IsCancelled, ShowStep
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.session import Session

if TYPE_CHECKING:
    from gradsight.workspace.repair import Repairer
    from gradsight.workspace.runs import NoVerdict, RunReport

logger = logging.getLogger(__name__)

RUN = "gradsight.run"
FAILED = "failed"  # its result if the program gave no verdict, so that the editor asks again how to start it

_POLL_SECONDS = 1


class _Launch(NamedTuple):
    script: str  # with a module, it only names the run
    module: str
    options: ProbeOptions

    @property
    def name(self) -> str:
        return self.module or os.path.basename(self.script)


def _launch(given: object, report: FileReport) -> _Launch:
    """What is not `given` comes from the project's configuration, and from the programs that run the file."""
    # These are slow to import, and no hover needs them.
    from gradsight.workspace.runs import RUN_SECONDS
    from gradsight_server.cli.probing import split_arguments

    settings, programs, options = report.results.settings, report.results.programs, probe_options(report)
    module, args, cwd = (
        lookup(given, "module") or "",
        lookup(given, "args"),
        lookup(given, "cwd") or options.cwd,
    )
    script = lookup(given, "script") or options.script or (programs[0].path if programs else report.file.path)
    if module:
        script = os.path.join(cwd or settings.root, module)
    elif not report.snapshot.sources.exists(script):
        raise UsageError(f"there is no file {script}")
    elif any(program.path == script and program.has_relative_imports for program in programs):
        module = os.path.splitext(os.path.relpath(script, settings.root))[0].replace(os.sep, ".")
    try:
        words = split_arguments(args) if isinstance(args, str) else options.args if args is None else args
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"its arguments cannot be split: {error}") from error
    options = options._replace(
        args=tuple(words),
        cwd=cwd
        or (None if is_notebook(script) else settings.root),  # as a terminal or a kernel would have it
        env=(*options.env, *(lookup(given, "env") or {}).items()),
        timeout=max(options.timeout, RUN_SECONDS),
    )
    return _Launch(script, module, options)


def _record(
    launch: _Launch, report: FileReport, repairer: Repairer, show_step: ShowStep, cancelled: IsCancelled
) -> RunReport | NoVerdict:
    from gradsight.workspace.runs import NoVerdict, run_program
    from gradsight.workspace.snapshot import Workspace

    state = report.snapshot.state(report.preferences)
    workspace = Workspace(state.options, SourceStore(state.unsaved), cancelled=cancelled)
    try:
        return run_program(workspace, repairer, launch.script, launch.module, 0, show_step, cancelled)
    except NoVerdict as failure:
        return failure


class RunCommand:
    def __init__(self, session: Session, probes: Probes, publisher: Publisher) -> None:
        self._session, self._probes, self._publisher = session, probes, publisher
        self._last_run_time: int | None = None

        @session.server.command(RUN)
        async def run(*arguments: Any) -> str | None:
            """They are the document's URI, and perhaps `{script or module, args, cwd, env}`."""
            if not session.trusted:
                session.warn(f"Nothing was run: {UNTRUSTED}.")
            elif found := await session.latest(arguments[0], urgent=True):
                return await self._run(arguments[0], found[1], arguments[1] if arguments[1:] else None)
            return None

    async def pick_up_runs(self) -> None:
        """Shows each new run, such as one from a terminal."""
        self._last_run_time = await asyncio.to_thread(last_run_time)
        while not self._session.ending.is_set():
            await asyncio.sleep(_POLL_SECONDS)
            self._refresh_after_a_run()

    def _refresh_after_a_run(self) -> None:
        before, self._last_run_time = self._last_run_time, last_run_time()
        if before != self._last_run_time and not self._session.ending.is_set():
            self._publisher.changed()

    async def _run(self, uri: str, report: FileReport, given: object) -> str | None:
        from gradsight.workspace.repair import ProbeUnavailable  # slow to import, and no hover needs it

        session = self._session
        try:
            launch = await asyncio.to_thread(_launch, given, report)
            outcome = await self._probes.run(
                f"Running {launch.name}",
                launch,
                report,
                lambda *tools: _record(launch, report, *tools),
                launch.options,
            )
        except (UsageError, ProbeUnavailable) as error:
            session.warn(f"Nothing was run: {error}.")
            return FAILED
        if outcome is None:
            return None
        conditions = outcome.conditions
        logger.info("%s: %s", launch.name, "; ".join([conditions.description, *conditions.substitutions]))
        for line in conditions.details:
            logger.info("%s", line)
        if isinstance(outcome, Exception):
            if outcome.fault:
                logger.error("%s", outcome.fault)
            # The last line of its output, as when argparse refuses the arguments.
            last = "".join(line for line in conditions.details[-1:] if line not in conditions.ending)
            session.warn(f"No verdict on {launch.name}: {outcome}. {last}".strip())
            return FAILED
        self._probes.environments[launch.script] = launch.options.env
        self._refresh_after_a_run()
        await self._tell(uri, outcome)
        return None

    async def _tell(self, uri: str, outcome: RunReport) -> None:
        from gradsight_server.cli.formats.run import run_summary  # slow to import, and no hover needs it

        text, now = run_summary(outcome), await self._session.latest(uri, urgent=True)
        if outcome.conditions.ending:
            text += f" The program {outcome.conditions.ending}."
        for failure in outcome.analysis.failures:
            logger.error("The analysis of the run failed: %s", failure.traceback or failure.message)
        if outcome.analysis.failures:
            self._session.warn(f"{text} gradsight failed on part of the run; its log has the details.")
        elif now and now[1].file.path not in outcome.conditions.files:
            self._session.warn(f"{text} The program does not run this file; open one that it does.")
        elif now and now[1].results.run is None:
            causes = "its files have changed meanwhile, or gradsight's cache folder cannot be used"
            self._session.warn(f"{text} The run is not shown: {causes}.")
        else:
            self._session.inform(text)
