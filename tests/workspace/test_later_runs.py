"""A script's runs are jobs of their own: each is cached alone, and they may run side by side."""

import pytest

from gradsight.engine.reports import Continuation, Detail, EngineOptions, EntryReport, LaterRun
from gradsight.project.settings import Options
from gradsight.source.store import SourceStore
from gradsight.trace.options import Option
from gradsight.workspace import scheduler
from gradsight.workspace.agenda import Agenda
from gradsight.workspace.jobs import Failure, Job, Result, run_job
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import Project
from tests.workspace.reruns import rerun

FILES = {
    "gradsight.toml": "",
    "parts.py": """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, has_head):
        super().__init__()
        self.body = nn.Linear(2, 2)
        self.head = nn.Linear(2, 2).requires_grad_(has_head)

    def forward(self, x):
        return self.head(self.body(x))

def penalty(out):
    return out.abs().mean()

def show(loss):
    print(loss.item())

REPORTS = {"show": show}
""",
    "train.py": """\
import argparse, torch
import parts

parser = argparse.ArgumentParser()
parser.add_argument("--penalise", action="store_true")
parser.add_argument("--no-head", dest="head", action="store_false")
parser.add_argument("--report", default="show")
args = parser.parse_args()
net = parts.Net(args.head)
optimizer = torch.optim.SGD(net.body.parameters(), 0.1)
for _ in range(100):
    optimizer.zero_grad()
    out = net(torch.rand(2))
    loss = out.sum() + parts.penalty(out) if args.penalise else out.sum()
    loss.backward()
    optimizer.step()
""",
}
LATE_SELECTOR = "size = 0\n" * 100 + "parts.REPORTS[args.report](loss)\n"


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("out.abs().mean()", "out.numpy().mean()", [True]),
        ("self.body(x))", "self.body(x).relu())", [False, True]),
        ("print(loss.item())", "print(loss)", []),
    ],
)
def test_an_edit_repeats_only_the_runs_that_read_it(tmp_path, on_disk, old, new, expected):
    edit = {"parts.py": FILES["parts.py"].replace(old, new)}
    _, _, runs = rerun(Project(tmp_path).write(FILES), edit, on_disk)
    assert [run is not None for run in runs] == expected


@pytest.mark.parametrize("ending", ["", LATE_SELECTOR], ids=["right guess", "wrong guess"])
def test_a_pool_gives_the_results_of_one_process(tmp_path, ending):
    Project(tmp_path).write(FILES | {"train.py": FILES["train.py"] + ending})
    alone, pooled = (Workspace(Options(jobs=jobs)).analyse([tmp_path], Detail.EXPRESSIONS) for jobs in (1, 2))
    assert pooled == alone
    assert [finding.rule for finding in alone.findings] == ["missing-from-optimizer"]


@pytest.mark.parametrize(("ending", "is_right"), [("", True), (LATE_SELECTOR, False)], ids=range(2))
def test_the_first_run_foresees_the_later_ones_once_it_trains(tmp_path, ending, is_right):
    Project(tmp_path).write(FILES | {"train.py": FILES["train.py"] + "size = 0\n" * 100 + ending})
    guesses = []
    result = run_job(
        Job(str(tmp_path / "train.py"), EngineOptions()), SourceStore(), None, True, guesses.append
    )
    assert len(guesses) == 1
    assert (guesses[0] == result.report.continuation.runs) is is_right


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_findings_of_the_first_runs_come_before_long_later_ones(tmp_path, jobs):
    ending = "size = 0\n" * 1000 + "net.body.weight += 1\nif args.penalise: out.numpy()\n"
    Project(tmp_path).write(FILES | {"train.py": FILES["train.py"] + ending + LATE_SELECTOR})
    early = []
    whole = Workspace(Options(jobs=jobs)).analyse([tmp_path], on_early=lambda *given: early.append(given))
    findings, has_all = early[0]
    assert [finding.rule for finding in findings] == ["inplace-on-leaf"]
    assert has_all or jobs > 1  # in a pool, parts.py may end at any time
    assert {"inplace-on-leaf", "needs-detach"} <= {finding.rule for finding in whole.findings}


def test_the_long_later_runs_of_a_lone_script_leave_this_process_and_give_the_same(tmp_path, monkeypatch):
    ending = "size = 0\n" * 2000 + "if args.report == 'show': parts.REPORTS[args.report](loss)\n"
    Project(tmp_path).write(FILES | {"train.py": FILES["train.py"] + ending})
    are_later = []

    def analyse(jobs):
        are_later.clear()
        return Workspace(Options(jobs=jobs)).analyse([tmp_path / "train.py"], Detail.EXPRESSIONS)

    def spy(job, *rest):
        are_later.append(job.options.later_run is not None)
        return run_job(job, *rest)

    monkeypatch.setattr(scheduler, "run_job", spy)
    alone = analyse(1)
    assert are_later == [False, True, True]
    assert analyse(2) == alone
    assert are_later == [False]


FIRST = Job("a.py", EngineOptions())
RIGHT, WRONG = LaterRun((Option("--arch"),), (), True), LaterRun((), (), True)


def result_with(*runs, reads=()):
    return Result(EntryReport("a.py", reads=frozenset(reads), continuation=Continuation(runs)), (), ())


def started(*guesses):
    agenda = Agenda(lambda job: None)
    agenda.add(FIRST)
    assert agenda.next_job() == FIRST
    for guess in guesses:
        agenda.add(FIRST.for_run(guess))
    return agenda


def test_a_job_that_is_asked_for_twice_ends_once():
    agenda = Agenda(lambda job: result_with())
    agenda.add(FIRST)
    agenda.add(FIRST)
    assert agenda.is_done and list(agenda.finished()) == [result_with()]


def test_the_first_runs_are_awaited_until_the_last_of_them_ends():
    agenda, other = started(), Job("b.py", EngineOptions())
    agenda.add(other)
    agenda.finish(FIRST, result_with(RIGHT))
    assert agenda.awaits_first_runs
    agenda.finish(other, result_with())
    assert not agenda.awaits_first_runs and agenda.waiting_results() == [result_with(RIGHT)]


def test_a_right_guess_is_not_run_twice():
    agenda = started(RIGHT)
    agenda.finish(agenda.next_job(), result_with(reads=["b.py"]))
    assert not list(agenda.finished())
    agenda.finish(FIRST, result_with(RIGHT))
    assert agenda.next_job() is None
    assert [result.report.reads for result in agenda.finished()] == [{"b.py"}]


def test_a_wrong_guess_counts_for_nothing():
    agenda = started(WRONG)
    guess = agenda.next_job()
    agenda.finish(FIRST, result_with(RIGHT))
    agenda.finish(guess, Failure("a.py", "it crashed"))
    assert agenda.is_wrong_guess(guess) and not agenda.is_done
    agenda.finish(agenda.next_job(), result_with(reads=["b.py"]))
    assert [result.report.reads for result in agenda.finished()] == [{"b.py"}]


def test_a_wrong_guess_that_has_not_started_is_dropped():
    agenda, other = started(WRONG), Job("b.py", EngineOptions())
    agenda.add(other)
    agenda.finish(FIRST, result_with(RIGHT))
    assert list(iter(agenda.next_job, None)) == [FIRST.for_run(RIGHT), other]


def test_a_later_run_that_fails_leaves_the_first_one_as_a_partial_result():
    agenda = started()
    agenda.finish(FIRST, result_with(RIGHT, reads=["b.py"]))
    agenda.finish(agenda.next_job(), Failure("a.py", "it crashed"))
    assert list(agenda.finished()) == [Failure("a.py", "it crashed", partial=result_with(reads=["b.py"]))]
