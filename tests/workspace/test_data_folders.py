"""A long-lived process does not read a data set again for each edit, and still finds every caller."""

import os

import pytest

from gradsight.project.settings import Options
from gradsight.source import listing
from gradsight.workspace.files import list_folder
from gradsight.workspace.memory_cache import MemoryCache
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import Project

HELPER = "def double(x):\n    return x * 2\n"
CALLER = "import torch\nfrom helper import double\ndouble(torch.ones(1, requires_grad=True))\n"
LAYOUTS = {
    "flat": lambda n: f"data/{n}.jpg",
    "by class": lambda n: f"data/{n % 40}/{n}.jpg",
    "deep": lambda n: f"data/{n % 7}/{n % 11}/{n % 3}/{n}.jpg",
}
IGNORES = {"ordinary": {}, "ignored": {".gitignore": "data/\n"}, "emptied": {"data/.gitignore": "*\n"}}


class Session:
    def __init__(self, root, monkeypatch):
        self.project = Project(root).write({"gradsight.toml": "", "helper.py": HELPER, "train.py": CALLER})
        self.root, self.memory, self.touched = root, MemoryCache(), []
        monkeypatch.setattr(listing, "_SETTLING_SECONDS", 0)
        for name in ("scandir", "stat", "lstat"):
            monkeypatch.setattr(os, name, self._noting(name, getattr(os, name)))

    def _noting(self, name, function):
        def noted(path=".", **options):
            self.touched.append((name, str(path)))
            return function(path, **options)

        return noted

    def add_data(self, name_of):
        self.project.write({name_of(number): "" for number in range(1200)})

    def callers(self):
        self.touched.clear()
        reads = Workspace(Options(), memory=self.memory).analyse([self.root / "helper.py"]).reads
        names = {os.path.relpath(path, self.root) for path in reads if path.endswith("train.py")}
        return sorted(names)

    def calls_in_data(self):
        return [call for call in self.touched if call[1].startswith(str(self.root / "data"))]


@pytest.fixture
def session(tmp_path, monkeypatch):
    return Session(tmp_path, monkeypatch)


@pytest.mark.parametrize("ignores", IGNORES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_data_is_searched_once(session, layout, ignores):
    session.add_data(LAYOUTS[layout])
    session.project.write(IGNORES[ignores])
    assert session.callers() == ["train.py"]
    assert (("scandir", str(session.root / "data")) in session.touched) == (ignores != "ignored")
    assert session.callers() == ["train.py"]
    assert len(session.calls_in_data()) < 40


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_script_beside_the_data_is_seen_without_searching_the_data_again(session, layout):
    session.add_data(LAYOUTS[layout])
    session.project.write({"data/train.py": CALLER, "small/empty/notes.txt": ""})
    assert session.callers() == ["data/train.py", "train.py"]
    session.project.write({"small/empty/train.py": CALLER})
    assert session.callers() == ["data/train.py", "small/empty/train.py", "train.py"]
    assert sum(name == "scandir" for name, _ in session.calls_in_data()) <= (layout != "flat")


@pytest.mark.parametrize("told", ["data/3/4/train.py", "data/3", "data"])
def test_a_new_script_among_the_data_is_found_once_it_is_reported(session, told):
    session.add_data(LAYOUTS["deep"])
    session.callers()
    session.project.write({"data/3/4/train.py": CALLER})
    session.memory.notice([str(session.root / told)])
    assert session.callers() == session.callers() == ["data/3/4/train.py", "train.py"]


def test_scripts_that_are_no_longer_ignored_are_found(session):
    session.add_data(LAYOUTS["by class"])
    session.project.write({".gitignore": "data/*\n", "data/3/train.py": CALLER})
    assert session.callers() == ["train.py"]
    session.project.write({".gitignore": ""})
    session.memory.notice([str(session.root / ".gitignore")])
    assert session.callers() == ["data/3/train.py", "train.py"]


def test_a_large_folder_that_a_program_lists_is_read_again_only_when_it_changes(session):
    session.add_data(LAYOUTS["flat"])
    folder = str(session.root / "data")
    os.utime(folder, (0, 0))  # so that the next change shows, however coarse the clock
    assert list_folder(folder) == list_folder(folder) == ()
    assert session.touched.count(("scandir", folder)) == 1
    session.project.write({"data/labels.json": ""})
    assert list_folder(folder) == ("labels.json",)
