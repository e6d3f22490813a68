"""Each other value of a selector is a job of its own."""

import pytest

from gradsight.engine.joining import VARIANT_STEPS
from gradsight.engine.reports import Continuation, Detail, EngineOptions, EntryReport, LaterRun, Variant
from gradsight.project.settings import Options
from gradsight.trace.options import Option
from gradsight.workspace.agenda import Agenda
from gradsight.workspace.jobs import Job, Result
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import Project
from tests.workspace.reruns import rerun

MODEL = """\
class {name}(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(2, 2)
        self.head = nn.Linear(2, 2)

    def forward(self, x):
        {name}_hidden = self.body(x)
        return self.head({name}_hidden)

"""
FILES = {
    "gradsight.toml": "",
    "models.py": "from torch import nn\n\n"
    + "".join(MODEL.format(name=name) for name in "ABC")
    + 'MODELS = {"a": A, "b": B, "c": C}\n',
    "train.py": """\
import argparse, torch
from models import MODELS

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="a")
args = parser.parse_args()
net = MODELS[args.model]()
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for _ in range(100):
    optimizer.zero_grad()
    net(torch.rand(2)).sum().backward()
    optimizer.step()
""",
}


def cut(name):
    statement = f"{name}_hidden = self.body(x)"
    return {"models.py": FILES["models.py"].replace(statement, f"y = x; {statement}.detach()")}


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize(("name", "expected"), [("A", ["first", "main"]), ("B", ["b"]), ("C", ["c"])])
def test_an_edit_to_one_model_repeats_only_the_runs_with_it(tmp_path, on_disk, name, expected):
    before, after, runs = rerun(Project(tmp_path).write(FILES), cut(name), on_disk)
    assert not before.findings
    assert [finding.rule for finding in after.findings] == ["graph-cut"]
    assert [
        run.variant.value if run and run.variant else "main" if run else "first" for run in runs
    ] == expected


def test_a_pool_gives_the_results_of_one_process(tmp_path):
    Project(tmp_path).write(FILES | cut("C"))
    alone, pooled = (Workspace(Options(jobs=jobs)).analyse([tmp_path], Detail.EXPRESSIONS) for jobs in (1, 2))
    assert pooled == alone
    assert "this is with `--model` set to `c`" in alone.findings[0].notes


FIRST = Job("a.py", EngineOptions())
VARIANTS = tuple(LaterRun((), (), False, Variant(Option("--model"), name, False, (), ())) for name in "bcde")


def result(steps, runs=(), read="a.py"):
    report = EntryReport("a.py", reads=frozenset([read]), continuation=Continuation(runs, steps=steps))
    return Result(report, (), ())


@pytest.mark.parametrize("side_by_side", [False, True])
@pytest.mark.parametrize("expected_steps", [1, VARIANT_STEPS // 2, VARIANT_STEPS])
def test_the_variants_that_count_depend_on_their_steps_and_not_on_the_order(side_by_side, expected_steps):
    agenda = Agenda(lambda job: None)
    agenda.add(FIRST)
    agenda.finish(agenda.next_job(), result(expected_steps, VARIANTS))
    while not agenda.is_done:
        started = list(iter(agenda.next_job, None)) if side_by_side else [agenda.next_job()]
        assert started
        for job in reversed(started):
            agenda.finish(job, result(VARIANT_STEPS * 2 // 5, read=job.options.later_run.variant.value))
    assert [whole.report.reads for whole in agenda.finished()] == [{"a.py", "b", "c", "d"}]


@pytest.mark.parametrize(("planned", "expected"), [(VARIANTS[:1], {"a.py", "b"}), ((), {"a.py"})])
def test_the_variants_from_before_an_edit_start_early_and_count_if_planned_again(planned, expected):
    main = LaterRun((), (), True)
    agenda = Agenda(lambda job: None, last=lambda job: result(1, VARIANTS[:1]))
    agenda.add(FIRST)
    agenda.finish(agenda.next_job(), result(1, (main,)))
    assert list(iter(agenda.next_job, None)) == [FIRST.for_run(main), FIRST.for_run(VARIANTS[0])]
    agenda.finish(FIRST.for_run(VARIANTS[0]), result(1, read="b"))
    assert not agenda.is_wrong_guess(FIRST.for_run(VARIANTS[0]))
    agenda.finish(FIRST.for_run(main), result(1, planned))
    assert [whole.report.reads for whole in agenda.finished()] == [expected]
