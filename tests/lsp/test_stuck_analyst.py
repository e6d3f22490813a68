"""Work that never looks for its withdrawal does not hold up the questions after it."""

import os
import time
from functools import partial
from pathlib import Path

import pytest

from gradsight.project.settings import Options
from gradsight_server.analyst import remote
from gradsight_server.analyst.questions import View
from tests.lsp.client import TIMEOUT

VIEW = View(0, {}, Options())


def process_id(workspace):
    return os.getpid()


def stuck_in_c(marker, workspace):
    Path(marker).touch()
    sum(range(10**15))  # holds the GIL, so not even the thread that reads withdrawals runs


def analysing_for_ever(marker, workspace):
    while True:
        Path(marker).touch()
        workspace.analyse([marker])


@pytest.fixture
def analyst():
    analyst = remote.Analyst()
    yield analyst
    analyst.close()


def under_way(analyst, work, folder):
    marker = folder / "started.py"
    answer, deadline = analyst.ask(VIEW, partial(work, str(marker))), time.monotonic() + TIMEOUT
    while not marker.exists():
        assert time.monotonic() < deadline and not answer.done()
        time.sleep(0.01)
    return answer


def test_a_stuck_process_is_replaced_and_the_waiting_questions_are_asked_again(
    analyst, tmp_path, monkeypatch
):
    monkeypatch.setattr(remote, "_STOP_SECONDS", 0.1)
    before = analyst.ask(VIEW, process_id).result(TIMEOUT)
    stuck = under_way(analyst, stuck_in_c, tmp_path)
    queued = analyst.ask(VIEW, process_id)
    stuck.cancel()
    assert analyst.ask(VIEW, process_id).result(TIMEOUT) == queued.result(TIMEOUT) != before


def test_a_process_that_stops_when_asked_is_kept(analyst, tmp_path, monkeypatch):
    checks = []
    monkeypatch.setattr(analyst, "_expect_stop", lambda *expected: checks.append(expected))
    before = analyst.ask(VIEW, process_id).result(TIMEOUT)
    under_way(analyst, analysing_for_ever, tmp_path).cancel()
    analyst.ask(VIEW, process_id).result(TIMEOUT)
    (expected,) = checks
    analyst._replace_if_stuck(*expected)
    assert analyst.ask(VIEW, process_id).result(TIMEOUT) == before
