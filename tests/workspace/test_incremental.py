"""After an edit, only the entry files that met the edited code run again, and no result is stale."""

import ast
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

from gradsight.engine.reports import Detail
from gradsight.project.settings import Options
from gradsight.source.file import SourceFile
from gradsight.source.footprints import after_edit, footprint_of
from gradsight.source.reads import BODY, TEXT, Read, recorded
from gradsight.source.store import SourceStore
from gradsight.source.usage import statements_of, usage_of
from gradsight.workspace import scheduler
from gradsight.workspace.jobs import Failure
from gradsight.workspace.memory_cache import MemoryCache
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import Project
from tests.workspace.random_edits import compare_after_edits
from tests.workspace.test_later_runs import FILES as WITH_OPTIONS
from tests.workspace.test_variant_jobs import FILES as WITH_VARIANTS

FILES = {
    "gradsight.toml": "",
    "layers.py": '''\
"""The layers."""
import torch
from torch import nn

class Encoder(nn.Module):
    """Encodes."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        # project
        hidden = self.linear(
            x  # the input
        )
        return hidden.relu()

    def describe(self):
        return "an encoder"

class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        return self.linear(x).tanh()
''',
    "tools.py": """\
SCALES = {"one": 1}
ENABLED = True

def scaled(value):
    return value * SCALES.get("two", 2) if ENABLED else value.detach()

def report(value):
    print(value)

def short(value): return value
""",
    "encode.py": """\
import torch
from layers import Encoder
from tools import *

def main():
    net = Encoder()
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for _ in range(100):
        optimizer.zero_grad()
        loss = short(scaled(net(torch.rand(2)).sum()))
        loss.backward()
        optimizer.step()

main()
""",
    "decode.py": """\
import torch
import layers

net = layers.Decoder()
picture = net(torch.rand(2)).numpy()
""",
}


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("layers.py", "hidden.relu()", "hidden.detach()", "encode layers"),
        ("layers.py", "return self.linear(x)", "x = x + 1\n        return self.linear(x)", "decode layers"),
        ("layers.py", '"an encoder"', '"a layer"', "layers"),
        ("layers.py", "# project", "\n\n# to project", ""),
        ("layers.py", "hidden.relu()", "hidden.relu()  # positive", ""),
        ("layers.py", "The layers.", "The\nlayers\n", ""),
        ("layers.py", "# the input", "# what comes in", "encode layers"),  # a hover shows this text
        ("layers.py", "def describe(self)", "def describe(self, how)", "decode encode layers"),
        ("layers.py", 'return "an encoder"', "return 1 +", "layers"),
        ("layers.py", "hidden.relu()", "hidden.", "encode layers"),
        ("layers.py", "class Decoder(nn.Module):", "class Decoder(", "decode encode layers"),
        ("tools.py", "print(value)", "print(value", "tools"),
        ("tools.py", "print(value)", "print(value, value)", ""),
        ("tools.py", "print(value)", "value.backward()", "encode tools"),  # now the file uses torch
        ("encode.py", "def main", "# trains\ndef main", ""),
        ("decode.py", "picture =", "# shows\npicture =", "decode"),  # its fix has to look at the layout
    ],
)
def test_what_runs_again(tmp_path, monkeypatch, on_disk, name, old, new, expected):
    project, memory, ran = Project(tmp_path).write(FILES), MemoryCache(), []

    def analyse():
        return Workspace(Options(jobs=1, cache=on_disk), memory=None if on_disk else memory).analyse(
            [tmp_path]
        )

    assert analyse().findings
    assert old in FILES[name]
    project.write({name: FILES[name].replace(old, new)})
    fresh, run_job = Workspace(Options(jobs=1)).analyse([tmp_path]), scheduler.run_job
    monkeypatch.setattr(scheduler, "run_job", lambda job, *rest: ran.append(job.path) or run_job(job, *rest))
    assert analyse() == fresh
    assert " ".join(sorted(Path(path).stem for path in ran)) == expected


def test_hovers_move_with_their_lines(tmp_path, monkeypatch):
    project, memory, path = Project(tmp_path).write(FILES), MemoryCache(), tmp_path / "layers.py"
    before = Workspace(memory=memory).analyse([path], Detail.EXPRESSIONS)
    project.write({"layers.py": FILES["layers.py"].replace("# project", "# project\n\n")})
    fresh = Workspace().analyse([path], Detail.EXPRESSIONS)
    monkeypatch.delattr(scheduler, "run_job")
    assert Workspace(memory=memory).analyse([path], Detail.EXPRESSIONS) == fresh != before


@pytest.mark.parametrize(
    "reader",
    [
        lambda file, function: list(ast.walk(file.tree)),
        lambda file, function: ast.unparse(function),
        lambda file, function: ast.dump(function),
        lambda file, function: function.body[-1],
        lambda file, function: len(function.body),
        lambda file, function: [*function.body],
        lambda file, function: [function] + function.body,  # noqa: RUF005
        lambda file, function: reversed(function.body),
        lambda file, function: usage_of(file, function),
        lambda file, function: statements_of(file),
    ],
)
def test_every_way_into_a_body_is_recorded_also_when_it_is_cached(reader):
    file = SourceStore({os.sep: "def f():\n    return 1\n"}).read(os.sep)
    for _ in range(2):
        assert recorded(reader, file, file.tree.body[0])[1] == {Read(os.sep, BODY, 1)}
    assert recorded(lambda: file.lines)[1] == recorded(lambda: file.content)[1] == {Read(os.sep, TEXT)}


def test_recording_changes_no_result(tmp_path, monkeypatch):
    Project(tmp_path).write(FILES)
    recording = Workspace(Options(jobs=1)).analyse([tmp_path], Detail.EXPRESSIONS)
    monkeypatch.setattr(SourceFile, "divide", lambda file: None)
    assert Workspace(Options(jobs=1)).analyse([tmp_path], Detail.EXPRESSIONS) == recording


def test_a_file_that_only_had_to_exist_may_change_but_not_go(tmp_path, monkeypatch):
    files = {"package/__init__.py": "", "package/model.py": FILES["layers.py"]}
    project, memory, path = Project(tmp_path).write(files), MemoryCache(), str(tmp_path / "package/model.py")
    before = Workspace(memory=memory).analyse([path])
    assert str(tmp_path / "package/__init__.py") in before.reads
    monkeypatch.setattr(scheduler, "run_job", lambda job, *rest: Failure(job.path, "it ran"))
    project.write({"package/__init__.py": "VERSION = 2\n"})
    assert Workspace(memory=memory).analyse([path]) == before
    (tmp_path / "package/__init__.py").unlink()
    assert Workspace(memory=memory).analyse([path]).failures


@pytest.mark.parametrize(
    "code",
    [
        'text = """\n{}\n"""',
        'if x == """\n{}\n""": pass',
        'for x in """\n{}\n""":\n        pass',
        'def inner(x="""\n{}\n"""):\n        pass',
        '@wrap("""\n{}\n""")\n    class Inner:\n        pass',
        'match x:\n        case """\n{}\n""":\n            pass',
        'try:\n        pass\n    except find("""\n{}\n"""):\n        pass',
        'x = "é"; y = "{}"',
        '"""A docstring."""; y = "{}"',
        'def inner():\n        """\n{}\n"""',
    ],
)
def test_what_looks_like_a_comment_in_a_string_is_code(code):
    def parsed(text):
        return SourceStore({os.sep: f"def f(x):\n    {code.format(text)}\n"}).read(os.sep)

    file = parsed("# one")
    assert not file.syntax_errors
    footprint = footprint_of(file, recorded(ast.dump, file.tree)[1])
    assert after_edit(footprint, parsed("# one"))
    assert not after_edit(footprint, parsed("# two"))


def test_incremental_and_fresh_results_are_the_same_after_random_edits(tmp_path):
    carried = Counter()
    for seed in range(3):
        carried += compare_after_edits(Project(tmp_path / str(seed)).write(FILES).root, seed, 25)
    for seed, name in enumerate(["node-trainer", "mood-classifier-finetune"]):
        shutil.copytree(Path(__file__).parents[1] / "programs" / name / "bug", tmp_path / name)
        carried += compare_after_edits(tmp_path / name, seed, 8)
    for name, files in {"options": WITH_OPTIONS, "variants": WITH_VARIANTS}.items():
        carried += compare_after_edits(Project(tmp_path / name).write(files).root, 0, 25)
    assert carried["add_layout"] > 10 and carried["insert"] + carried["change"] > 10
