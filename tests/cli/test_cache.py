import os
import subprocess

import pytest

from gradsight.engine.reports import Detail
from gradsight.project.settings import Options
from gradsight.resolve import cache
from gradsight.resolve.cache import is_in_checkout, load_entry, store_entry
from gradsight.workspace.disk_cache import load_result, store_result
from gradsight.workspace.memory_cache import MemoryCache
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import BUG, CALLER, HELPER

SITE = "env/lib/python3.11/site-packages"
# With `zoo.Base` a module, the conversion leaves `w` unregistered.
SUBCLASS = """\
import torch, zoo
class Net(zoo.Base):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.ones(1)).double()
Net()
"""
MODULE = "import torch\nclass Base(torch.nn.Module): ...\n"
OPTIMIZER = "import torch\nclass Base(torch.optim.Adam): ...".ljust(len(MODULE))


@pytest.fixture(autouse=True)
def user_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "gradsight"


def entries(folder):
    return sorted(folder.glob("analysis/*/*"))


def analysed(project, *words):
    """Whether the run needed the engine."""
    return "gradsight.engine.entry" in project.run("check", *words, PYTHONPROFILEIMPORTTIME="1").stderr


def test_the_fixes_that_json_lists_are_vetted_only_once(project):
    project.write({"a.py": BUG})
    assert project.rows()[0]["fixes"]
    assert not analysed(project) and not analysed(project, "--output-format", "json")


def test_a_second_run_analyses_nothing_until_something_changes(project, user_cache):
    project.write({"train.py": CALLER + "import timm\ntimm.make()\n", "helper.py": HELPER, f"{SITE}/x": ""})
    assert analysed(project, "--no-cache") and not user_cache.exists()
    assert [analysed(project, "--python", "env") for _ in range(2)] == [True, False]
    assert sorted(path.name for path in project.root.iterdir()) == ["env", "helper.py", "train.py"]
    project.write({f"{SITE}/timm-1.0.dist-info/METADATA": ""})
    assert analysed(project, "--python", "env")


def test_a_corrupt_cache_is_rebuilt(project, user_cache):
    expected = project.write({"a.py": BUG, "b.py": BUG, "c.py": BUG}).rows()
    cut, altered, swapped = files = [path for path in entries(user_cache) if b"warning" in path.read_bytes()]
    sound = [path.read_bytes() for path in files]
    cut.write_bytes(sound[0][:200])
    altered.write_bytes(sound[1].replace(b"warning", b"hint"))
    swapped.write_bytes(sound[0])
    assert project.rows() == expected
    assert [path.read_bytes() for path in files] == sound


def test_a_cache_that_cannot_be_written_is_done_without(project, user_cache):
    project.write({"a.py": SUBCLASS, f"{SITE}/zoo.py": OPTIMIZER})
    expected = project.rows("--python", "env", "--no-cache")
    user_cache.write_text("a file")
    assert project.rows("--python", "env", XDG_CACHE_HOME=str(user_cache)) == expected == []


def test_runs_at_once_agree(project, user_cache):
    project.write({f"{n}.py": BUG for n in range(12)})
    runs = [project.start("check", "--jobs", "2", stdout=subprocess.PIPE, text=True) for _ in range(2)]
    outputs = [run.communicate()[0] for run in runs]
    assert outputs == [project.run("check", "--no-cache").stdout] * 2
    assert len(entries(user_cache)) == 12 and not analysed(project)


@pytest.mark.parametrize("place", [".gradsight_cache", ".cache/gradsight/analysis"])
def test_a_cache_that_came_with_the_checkout_is_not_read(project, place):
    project.write({"a.py": BUG, ".git/HEAD": ""})
    folder = str(project.root / place)
    workspace = Workspace(Options(cache=True, cache_folder=folder))
    workspace.analyse([project.root])
    job = workspace._job(str(project.root / "a.py"), Detail.FINDINGS, frozenset())
    result = load_result(folder, job)
    store_result(folder, job, result._replace(report=result.report._replace(findings=())))
    assert project.flagged("--cache-dir", place) == []  # so the entry would be believed
    assert project.flagged() == project.flagged(XDG_CACHE_HOME=str(project.root / ".cache")) == ["a.py"]


def test_jedi_s_pickles_are_not_kept_in_the_checkout(project):
    project.write({"a.py": SUBCLASS, f"{SITE}/zoo.py": OPTIMIZER, ".git/HEAD": ""})
    assert project.flagged("--python", "env", XDG_CACHE_HOME=str(project.root / ".cache")) == []
    assert not (project.root / ".cache").exists()


def test_which_folders_count_as_the_checkout(project, monkeypatch):
    project.write({"home/.git/HEAD": "", "home/work/.git/HEAD": "", "archive/src/a.py": "", "user/a.py": ""})
    (project.root / "archive/.cache").symlink_to("../elsewhere")

    def inside(folder, source_folder, cwd):
        monkeypatch.chdir(project.root / cwd)
        return is_in_checkout(str(project.root / folder), str(project.root / source_folder))

    monkeypatch.setenv("HOME", str(project.root / "user"))
    assert inside("home/work/.cache", "home/work/src", cwd="")
    assert inside("archive/.cache/gradsight", "archive/src", cwd="archive")
    assert not inside("home/.cache", "home/work/src", cwd="home")
    assert not inside("user/.cache", "user", cwd="user")
    assert not inside("user/.cache", "archive/src", cwd="")


@pytest.mark.parametrize("linked", ["entry", "folder"])
def test_a_link_inside_a_named_cache_leads_no_write_elsewhere(project, linked):
    project.write({"a.py": BUG, "mine/notes": "mine"}).run("check", "--cache-dir", "cache")
    (entry,) = project.root.glob("cache/*/*")
    entry.unlink()
    if linked == "entry":
        entry.symlink_to(project.root / "mine/notes")
    else:
        entry.parent.rmdir()
        entry.parent.symlink_to(project.root / "mine")
    assert project.flagged("--cache-dir", "cache") == ["a.py"]
    assert {path.name: path.read_text() for path in (project.root / "mine").iterdir()} == {"notes": "mine"}


def test_the_cache_is_bounded_and_keeps_what_was_used_last(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SHARD_BYTES", 3 * 5100)
    folder, body = str(tmp_path), b"x" * 5000
    shard = os.path.dirname(cache._place(folder, "0"))
    names = [name for name in map(str, range(3000)) if cache._place(folder, name).startswith(shard)][:4]
    for age, name in enumerate(names[:3]):
        store_entry(folder, name, body)
        os.utime(cache._place(folder, name), (age, age))
    (notes := tmp_path / shard / "notes").write_bytes(body * 9)
    load_entry(folder, names[0])
    store_entry(folder, names[3], body)
    assert [load_entry(folder, name) for name in names] == [body, None, body, body]
    assert notes.exists()


STARS = "".join(f"from .part{n} import *\n" for n in range(40))
EDITS = {  # what the editable install holds at first, then the change that makes `zoo.Base` an optimizer
    "source": (
        {"zoo/__init__.py": "from .base import Base", "zoo/base.py": MODULE},
        {"zoo/base.py": OPTIMIZER},
    ),
    "stub": ({"zoo.py": "", "zoo.pyi": MODULE}, {"zoo.pyi": OPTIMIZER}),
    "new module": ({"zoo/__init__.py": "from .base import Base"}, {"zoo/base.py": OPTIMIZER}),
    "new package": ({"other.py": ""}, {"zoo.py": OPTIMIZER}),
    "star import": ({"zoo/__init__.py": STARS, "zoo/part7.py": ""}, {"zoo/part7.py": OPTIMIZER}),
}


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_to_an_editable_install_leaves_no_stale_result(project, kind):
    before, change = ({f"library/{name}": text for name, text in files.items()} for files in EDITS[kind])
    project.write({"app/a.py": SUBCLASS, f"{SITE}/zoo.pth": str(project.root / "library"), **before})
    options, memory = Options(python=str(project.root / "env")), MemoryCache()

    def found():
        """By the command, from its cache, and by a process that lives on, as the server does."""
        remembered = Workspace(options, memory=memory).analyse([project.root / "app"]).findings
        return len(project.rows("app", "--python", "env")), len(remembered)

    assert found() == (1, 1)
    assert not analysed(project, "app", "--python", "env")
    project.write(change)
    for name in change:
        os.utime(project.root / name, (1, 1))  # as when an older copy is put back
    assert found() == (0, 0)
