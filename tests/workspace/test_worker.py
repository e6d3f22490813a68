"""A worker that is stuck or dead costs only the request that it had."""

import os
import time
from functools import partial
from pathlib import Path

import pytest

from gradsight.engine.reports import EngineOptions
from gradsight.project.settings import Options
from gradsight.workspace import pool
from gradsight.workspace.agenda import Agenda
from gradsight.workspace.jobs import Failure, Job
from gradsight.workspace.pool import run_in_pool
from gradsight.workspace.worker import client
from gradsight.workspace.worker.messages import WorkspaceState
from tests.cli.project import BUG
from tests.lsp.client import TIMEOUT

STATE = WorkspaceState(0, {}, Options())


def process_id(workspace):
    return os.getpid()


def stuck_in_c(marker, workspace):
    Path(marker).touch()
    sum(range(10**15))  # holds the GIL, so not even the thread that reads cancellations runs


def analysing_for_ever(marker, workspace):
    while True:
        Path(marker).touch()
        workspace.analyse([marker])


@pytest.fixture
def worker():
    worker = client.Worker()
    yield worker
    worker.close()


def under_way(worker, work, folder):
    marker = folder / "started.py"
    future, deadline = worker.submit(STATE, partial(work, str(marker))), time.monotonic() + TIMEOUT
    while not marker.exists():
        assert time.monotonic() < deadline and not future.done()
        time.sleep(0.01)
    return future


def test_a_stuck_process_is_replaced_and_the_waiting_requests_are_sent_again(worker, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "_STOP_SECONDS", 0.1)
    before = worker.submit(STATE, process_id).result(TIMEOUT)
    stuck = under_way(worker, stuck_in_c, tmp_path)
    queued = worker.submit(STATE, process_id)
    stuck.cancel()
    assert worker.submit(STATE, process_id).result(TIMEOUT) == queued.result(TIMEOUT) != before


def test_a_process_that_stops_when_asked_is_kept(worker, tmp_path, monkeypatch):
    checks = []
    monkeypatch.setattr(worker, "_expect_stop", lambda *expected: checks.append(expected))
    before = worker.submit(STATE, process_id).result(TIMEOUT)
    under_way(worker, analysing_for_ever, tmp_path).cancel()
    worker.submit(STATE, process_id).result(TIMEOUT)
    (expected,) = checks
    worker._replace_if_stuck(*expected)
    assert worker.submit(STATE, process_id).result(TIMEOUT) == before


class Fatal:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (7,)


def test_a_death_in_the_pool_costs_only_its_own_job(tmp_path):
    texts = {str(tmp_path / f"{name}.py"): BUG for name in "abc"}
    first, *others = texts
    agenda = Agenda(lambda job: None)
    for path in texts:
        agenda.add(Job(path, EngineOptions(python=Fatal() if path == first else None)))
    outcomes = {job.path: outcome for job, outcome in run_in_pool(agenda, lambda job: job, texts, 1, None)}
    assert outcomes[first] == Failure(first, "its analysis process ended with status 7")
    assert [len(outcomes[path].report.findings) for path in others] == [1, 1]


class Filling:
    """Fills the process that unpickles it, as a long series of jobs would."""

    def __reduce__(self):
        return exec, ("import gradsight.engine.garbage as garbage; garbage._OBJECTS_PER_WORKER = -1",)


def test_the_pool_replaces_a_worker_that_is_full(tmp_path, monkeypatch):
    texts, agenda, made = {str(tmp_path / f"{name}.py"): BUG for name in "abc"}, Agenda(lambda job: None), []
    monkeypatch.setattr(pool, "Worker", lambda **given: made.append(1) or client.Worker(**given))
    for number, path in enumerate(texts):
        agenda.add(Job(path, EngineOptions(python=Filling() if number == 0 else None)))
    outcomes = [outcome for _, outcome in run_in_pool(agenda, lambda job: job, texts, 1, None)]
    assert [len(outcome.report.findings) for outcome in outcomes] == [1, 1, 1]
    assert len(made) == 2
