"""`gradsight.watch`: the report of `gradsight run`, on a block of the user's own process."""

from __future__ import annotations

import html
import sys
from types import TracebackType

from gradsight.results.findings import Finding, Severity
from gradsight.results.runs import ParameterRow
from gradsight.workspace.runs import RunReport
from gradsight.workspace.watching import Outcome, Watching
from gradsight_server.cli.formats import parameters
from gradsight_server.cli.formats.report import Report
from gradsight_server.cli.formats.run import run_text
from gradsight_server.cli.frames import frame
from gradsight_server.cli.terminal import Style, note


def watch(steps: int | None = 5) -> WatchReport:
    """Records a `with` block until an optimizer has taken `steps` steps; with None, to its end.

    After the block, the report has `findings`, `hints` and `parameters`, and prints as `gradsight run` does.
    """
    if steps is not None and (type(steps) is not int or steps < 1):
        raise ValueError(f"steps must be None or a whole number above 0, not {steps!r}")
    return WatchReport(steps)


class WatchReport:
    def __init__(self, steps: int | None) -> None:
        self._steps = steps
        self._watching: Watching | None = None
        self._outcome: Outcome | None = None

    def __enter__(self) -> WatchReport:
        if self._watching is not None:
            raise RuntimeError("this watch is running already")
        self._outcome, self._watching = None, Watching(sys._getframe(1), self._steps)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        assert self._watching is not None
        watching, self._watching = self._watching, None
        report, excerpts, reason = self._outcome = watching.finish(error)
        if report is None and error is None:
            note(f"gradsight: no verdict: {reason}")
        elif report is not None and error is not None:
            causes = [frame(found, excerpts, Style()) for found in report.analysis.findings if found.phrase]
            if causes:  # as `add_note` does since Python 3.11
                vars(error).setdefault("__notes__", []).append("\ngradsight: " + "\n".join(causes))

    @property
    def _report(self) -> RunReport:
        """Raises if there is no verdict, since an empty list would pass for a good one."""
        if self._outcome is None or self._outcome.report is None:
            raise RuntimeError(str(self))
        return self._outcome.report

    @property
    def findings(self) -> list[Finding]:
        """The errors and warnings."""
        return [found for found in self._report.analysis.findings if found.severity is not Severity.HINT]

    @property
    def hints(self) -> list[Finding]:
        return [found for found in self._report.analysis.findings if found.severity is Severity.HINT]

    @property
    def parameters(self) -> list[ParameterRow]:
        return list(self._report.parameters)

    def _text(self, has_table: bool) -> str:
        if self._outcome is None:
            return "gradsight: no verdict before the end of the `with` block"
        report, excerpts, reason = self._outcome
        if report is None:
            return f"gradsight: no verdict: {reason}"
        report = report if has_table else report._replace(parameters=())
        return run_text(report, Report(report.analysis, excerpts, Style())).rstrip()

    def __repr__(self) -> str:
        return self._text(has_table=True)

    def _repr_html_(self) -> str:
        rows = self._outcome.report.parameters if self._outcome and self._outcome.report else ()
        return (
            f"<pre>{html.escape(self._text(has_table=False))}</pre>{parameters.as_html(rows) if rows else ''}"
        )
