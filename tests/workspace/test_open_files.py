"""With several files open, each program is run once after an edit, and only if it reads the edited file."""

import os

import pytest

from gradsight.engine.reports import Detail
from gradsight.project.settings import Options
from gradsight.source.store import SourceStore
from gradsight.workspace import scheduler
from gradsight.workspace.memory_cache import MemoryCache
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import Project

FILES = {
    "gradsight.toml": "",
    "model.py": "import torch\nclass Net(torch.nn.Linear):\n    def forward(self, x):\n"
    "        return super().forward(x).tanh()\n",
    "train.py": "import torch\nfrom model import Net\n"
    "loss = Net(2, 2)(torch.rand(2)).sum()\nloss.backward()\n",
    "score.py": "import torch\nfrom model import Net\nwith torch.no_grad():\n    Net(2, 2)(torch.rand(2))\n",
    "other.py": "import torch\nweight = torch.ones(2, requires_grad=True)\n",
}


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """The entry files that have been analysed."""
    Project(tmp_path).write(FILES)
    names, run_job = [], scheduler.run_job
    monkeypatch.setattr(
        scheduler,
        "run_job",
        lambda job, *rest: names.append(os.path.basename(job.path)) or run_job(job, *rest),
    )
    return names


def editing(root, memory, texts):
    unsaved = {str(root / name): text for name, text in texts.items()}
    return Workspace(Options(open_documents=tuple(unsaved)), memory.sources(unsaved), memory)


def analyses(workspace):
    return [workspace.analyse([path], Detail.EXPRESSIONS) for path in workspace.sources.unsaved]


def test_one_run_of_a_program_explains_every_open_file(tmp_path, runs):
    memory, texts = MemoryCache(), {name: FILES[name] for name in ("model.py", "train.py", "other.py")}
    analyses(editing(tmp_path, memory, texts))
    runs.clear()
    texts["model.py"] = texts["model.py"].replace("tanh", "detach")
    shared = analyses(editing(tmp_path, memory, texts))
    assert sorted(runs) == ["model.py", "score.py", "train.py"]
    Project(tmp_path).write(texts)
    alone = [Workspace().analyse([tmp_path / name], Detail.EXPRESSIONS) for name in texts]
    assert [each.explanations for each in shared] == [each.explanations for each in alone]
    assert [each.backwards for each in shared] == [each.backwards for each in alone]
    assert all(each.explanations for each in shared)


def test_opening_a_file_runs_only_the_programs_that_read_it(tmp_path, runs):
    memory, texts = MemoryCache(), {name: FILES[name] for name in ("train.py", "other.py")}
    analyses(editing(tmp_path, memory, texts))
    runs.clear()
    *_, model = analyses(editing(tmp_path, memory, texts | {"model.py": FILES["model.py"]}))
    assert sorted(runs) == ["model.py", "score.py", "train.py"]
    assert "varies" in {getattr(row.facts, "requires_grad", None) for row in model.explanations}


def test_a_quick_hover_uses_the_results_that_still_hold(tmp_path, runs):
    memory, texts = MemoryCache(), {name: FILES[name] for name in ("model.py", "train.py")}
    analyses(editing(tmp_path, memory, texts))
    runs.clear()
    workspace = editing(tmp_path, memory, texts | {"train.py": FILES["train.py"] + "print(loss)\n"})
    rows = workspace.quick_hover(str(tmp_path / "model.py"), 0, 4)
    assert runs == ["train.py"]
    assert {row.span.line for row in rows} == {4}
    assert "varies" in {getattr(row.facts, "requires_grad", None) for row in rows}


def test_one_first_run_of_each_program_answers_the_hovers_on_every_line(tmp_path, runs):
    model = FILES["model.py"].replace("        return", "        x = x * 2\n        return")
    memory, path = MemoryCache(), str(tmp_path / "model.py")
    workspace = editing(tmp_path, memory, {"model.py": model})
    hovers = [*workspace.quick_hover(path, 0, 4), *workspace.quick_hover(path, 0, 5)]
    assert sorted(runs) == ["model.py", "score.py", "train.py"]
    moved = editing(tmp_path, memory, {"model.py": "# a note\n" + model}).quick_hover(path, 0, 6)
    assert len(runs) == 3
    assert [row.text for row in moved] == [row.text for row in hovers if row.span.line == 5] != []
    assert hovers == [row for row in analyses(workspace)[0].explanations if row.span.line > 3]


def test_a_hover_uses_the_first_run_of_an_analysis_that_is_still_under_way(tmp_path, runs):
    path, hovers = str(tmp_path / "train.py"), []
    unused = "def unused(x):\n" + "    x = x * 2\n" * 200
    option = "import sys\nprint(len(sys.argv))\n"
    sources, memory = SourceStore({path: FILES["train.py"] + option + unused}), MemoryCache()

    def hover_meanwhile():
        if len(runs) == 2 and not hovers:
            hovers.extend(Workspace(sources=sources, memory=memory).quick_hover(path, 0, 3))

    whole = Workspace(sources=sources, memory=memory, cancelled=hover_meanwhile).analyse(
        [path], Detail.EXPRESSIONS
    )
    assert runs == ["train.py"] * 2  # with the option's default, and without it
    assert [row.span for row in hovers] == [row.span for row in whole.explanations if row.span.line == 3]
    (loss,) = (row.facts for row in hovers if row.text == "loss")
    assert loss.requires_grad and loss.assumes  # the default, until the later run confirms the fact
