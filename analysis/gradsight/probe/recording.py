"""Runs the whole program for a report on it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from gradsight.probe.runner.failures import CUDA
from gradsight.probe.runs import Run
from gradsight.probe.setups import Session, Setup, Subject
from gradsight.results.findings import Entry
from gradsight.results.runs import Conditions
from gradsight.source.store import SourceStore


class Recording(NamedTuple):
    run: Run
    conditions: Conditions


def record(session: Session, script: str, module: str, steps: int, sources: SourceStore) -> Recording:
    """With a module to run, `script` only names the trace."""
    subject, entry = Subject(sources, []), Entry(script)
    setup = Setup(entry, session.first_device(subject, entry, False), steps, module=module, is_compared=False)
    run = session.run(setup, subject)
    if setup.device == "cpu" and run.failure and run.failure["lack"] == CUDA:
        setup = replace(setup, device=session.cuda())
        run = session.run(setup, subject)
    where = session.describe(setup).rpartition(",")[0]
    conditions = Conditions(
        where, run.files, run.capped, run.ending_text, run.ending_lines, run.substitutions
    )
    return Recording(run, conditions._replace(args=session.options.args, cwd=session.options.cwd))
