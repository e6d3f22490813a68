"""Runs the user's program for a command: one run at a time, with progress, and with consent if unguarded."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, TypeVar

from gradsight.workspace.settings import ProbeOptions
from gradsight_server.lsp.progress import IsCancelled, ShowStep, with_progress
from gradsight_server.lsp.reports import FileReport
from gradsight_server.lsp.session import Session

if TYPE_CHECKING:
    from gradsight.workspace.repair import Repairer

T = TypeVar("T")

UNTRUSTED = "the probe is off in Restricted Mode, because it runs the workspace's code"

_RUN_ONCE, _RUN_ALWAYS = "Run this once", "Run, and don't ask until restart"


def probe_options(report: FileReport) -> ProbeOptions:
    options = report.results.settings.probe
    return options if report.preferences.allow_gpu else options._replace(device="cpu")


class Probes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._turn = asyncio.Lock()
        self._under_way: dict[Hashable, threading.Event] = {}  # each with what stops it
        # By script. The cache keeps a run's arguments, but not its environment, which may hold secrets.
        self.environments: dict[str, tuple[tuple[str, str], ...]] = {}
        self._warm: tuple[object, Repairer] | None = None
        self._allow_unguarded = False  # set only by the dialog: a workspace can bring settings of its own

    def close(self) -> None:
        warm, self._warm = self._warm, None
        if warm:
            warm[1].close()

    async def run(
        self,
        title: str,
        subject: Hashable,
        report: FileReport,
        work: Callable[[Repairer, ShowStep, IsCancelled], T],
        options: ProbeOptions | None = None,
    ) -> T | None:
        """Gives `None` if the user cancels or declines, or if the same `subject` is being run already."""
        from gradsight.workspace.repair import Unguarded  # slow to import, and no hover needs it

        async def attempt(allow_unguarded: bool) -> T | None:
            key = title, subject
            if key in self._under_way and not self._under_way[key].is_set():
                return None
            chosen = (options or self._as_last_run(report))._replace(allow_unguarded=allow_unguarded)
            stop = self._under_way[key] = threading.Event()
            try:
                async with self._turn:
                    return await with_progress(
                        self._session,
                        title,
                        lambda show, cancelled: work(self._repairer(report, chosen), show, cancelled),
                        stop,
                    )
            finally:
                if self._under_way.get(key) is stop:
                    del self._under_way[key]

        try:
            return await attempt(self._allow_unguarded)
        except Unguarded as risk:
            question = f"Nothing was run: {risk}. Run it anyway?"
        answer = await self._session.ask(question, _RUN_ONCE, _RUN_ALWAYS)
        self._allow_unguarded = answer == _RUN_ALWAYS
        return await attempt(True) if answer else None

    def _as_last_run(self, report: FileReport) -> ProbeOptions:
        """What a run has shown is verified by starting the program in the same way."""
        from gradsight.workspace.runs import RUN_SECONDS  # slow to import, and no hover needs it

        options, run = probe_options(report), report.results.run
        if run is None:
            return options
        return options._replace(
            script=run.script if report.snapshot.sources.exists(run.script) else options.script,
            args=run.conditions.args,
            cwd=run.conditions.cwd,
            env=self.environments.get(run.script, options.env),
            timeout=max(options.timeout, RUN_SECONDS),
        )

    def _repairer(self, report: FileReport, options: ProbeOptions) -> Repairer:
        from gradsight.workspace.repair import Repairer  # slow to import, and no hover needs it

        settings = report.results.settings
        wanted = settings.python, probe_options(report), settings.source_roots
        if self._warm is None or self._warm[0] != wanted:
            self.close()
            self._warm = wanted, Repairer(*wanted)
        return self._warm[1].with_options(options, settings.source_roots)
