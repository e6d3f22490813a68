"""The order of jobs and the size of the pool."""

from pathlib import Path

import pytest

from gradsight.engine.reports import Detail, EngineOptions
from gradsight.workspace import workload
from gradsight.workspace.jobs import Job

LOOP = "import model\nfor batch in model.batches():\n    model.loss(batch).backward()\n"
SCRIPT = LOOP * 100
LIBRARY = "def helper(): pass\n" * 500


@pytest.fixture
def planned(tmp_path, monkeypatch):
    def planned(files, workers=None, detail=Detail.FINDINGS):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        plan = workload.plan_work(
            [Job(str(tmp_path / name), EngineOptions(detail=detail)) for name in files], workers
        )
        return [Path(job.path).name for job in plan.jobs], plan.workers

    monkeypatch.setattr(workload, "_cores", lambda: 8)
    return planned


@pytest.mark.parametrize("text", [LOOP, "def train(loss):\n    loss.backward()\n"])
def test_a_short_file_that_trains_goes_before_a_long_library_and_gains_nothing_from_a_pool(planned, text):
    assert planned({"a.py": LIBRARY, "b.py": text}) == (["b.py", "a.py"], 1)


def test_each_script_gets_a_worker_up_to_the_number_of_cores_or_the_one_asked_for(planned):
    scripts = {f"script{number}.py": SCRIPT for number in range(10)}
    assert planned(dict(list(scripts.items())[:3]))[1] == 3
    assert planned(scripts)[1] == 8
    assert planned(scripts, workers=9)[1] == 9


@pytest.mark.parametrize("text", ["", LOOP])
def test_a_tiny_project_needs_no_pool(planned, text):
    assert planned({"a.py": text, "b.py": text}) == (["a.py", "b.py"], 1)


@pytest.mark.parametrize("other", ["", "def train(loss):\n    loss.backward()\n"])
def test_a_script_that_trains_gets_a_pool_for_its_later_run_but_not_in_an_editor(planned, other):
    files = {"train.py": LOOP, "library.py": LIBRARY * 2, "other.py": other}
    assert planned(files)[1] > 1
    assert planned(files, detail=Detail.EXPRESSIONS)[1] == 1


@pytest.mark.parametrize(
    ("steps", "workers", "expected"),
    [
        ([9000], None, 1),
        ([500, 9000], None, 1),
        ([3000, 9000, 9000], None, 3),
        ([9000] * 3, 1, 1),
    ],
)
def test_long_later_runs_get_a_pool_once_their_first_runs_have_ended(monkeypatch, steps, workers, expected):
    monkeypatch.setattr(workload, "_cores", lambda: 8)
    costs = {Job(f"{number}.py", EngineOptions()): each for number, each in enumerate(steps)}
    plan = workload.plan_later_runs(costs, workers)
    assert plan.workers == expected
    assert [costs[job] for job in plan.jobs] == sorted(steps, reverse=True)


@pytest.mark.parametrize(("count", "expected"), [(10, 1), (50, 8)])
def test_an_editor_gives_first_runs_to_a_pool_only_if_they_are_many(planned, count, expected):
    scripts = {f"script{number}.py": SCRIPT for number in range(count)}
    assert planned(scripts, detail=Detail.EXPRESSIONS)[1] == expected
