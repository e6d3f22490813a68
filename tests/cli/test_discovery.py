"""Which files are checked, and which are entry points."""

import pytest

from tests.cli.project import BUG, CALLER, HELPER, notebook

TORN = "(\n"  # any file that is checked shows up, at little cost


def test_ignored_files_and_environments_are_skipped(project):
    skipped = ["out/a.py", "gen_1.py", "sub/local.py", "private.py", "tools/a.py", "conda/a.py", "notes.txt"]
    skipped += [".ipynb_checkpoints/a.ipynb", "node_modules/a.py", "._a.py"]
    checked = ["a.py", "gen_keep.py", "local.py", "n.ipynb", "sub/gen_2.py", "sub/out/a.py"]
    project.write(dict.fromkeys(skipped + checked, TORN)).write(
        {
            ".gitignore": "\ufeff/out/\r\ngen_*.py\r\n!gen_keep.py\r\n!\r\n[z-a]\r\n",
            ".git/info/exclude": "private.py\n",
            "sub/.gitignore": "local.py\n!gen_2.py\n",
            "sub/deep/gen_3.py": TORN,
            "tools/pyvenv.cfg": "",
            "conda/conda-meta/history": "",
        }
    )
    assert project.flagged() == checked
    assert project.flagged("sub") == ["sub/gen_2.py", "sub/out/a.py"]
    named = ["gen_1.py", "notes.txt", "out/a.py", "tools/a.py"]
    assert project.flagged("gen_1.py", "notes.txt", "out", "tools") == named


def test_excludes_spare_named_paths_unless_forced(project):
    project.write(dict.fromkeys(["a.py", "b.py", "old/deep/a.py"], TORN))
    project.write({"gradsight.toml": 'exclude = ["./old"]'})
    assert project.flagged("--exclude", "b.py") == ["a.py"]
    project.write({"c.py": ""})
    assert project.flagged("..", "--exclude", f"../a.py,{project.root / 'b.py'}", cwd="old") == []
    assert project.flagged("old") == project.flagged("old/deep/a.py") == ["old/deep/a.py"]
    assert project.flagged("--force-exclude", "old", "old/deep/a.py", "a.py") == ["a.py"]


def test_link_loops_end(project):
    project.write({"sub/a.py": TORN})
    (project.root / "sub/up").symlink_to(project.root)
    (project.root / "self.py").symlink_to("self.py")
    assert project.found() == [("self.py", 1, "unreadable-file"), ("sub/a.py", 1, "syntax-error")]


def test_a_named_file_is_checked_through_those_that_import_it(project):
    project.write(
        {
            "gradsight.toml": "",
            "pkg/__init__.py": "from .helper import (\n    prepare,  # (re-exported)\n)\n",
            "pkg/helper.py": HELPER,
            "scripts/train.py": CALLER.replace("from helper", "from pkg"),
            "pkg/other.py": HELPER,
            "n.ipynb": notebook(CALLER.replace("from helper", "from pkg.other")),
            "unrelated.py": "import pkg\n" + BUG,
        }
    )
    everything = project.rows()
    assert [row["path"] for row in everything] == ["n.ipynb", "scripts/train.py", "unrelated.py"]
    assert project.rows("pkg/helper.py", "pkg/other.py", "--no-cache") == everything[:2]


def test_two_folders_may_each_have_the_same_module(project):
    project.write({"a/train.py": CALLER, "a/helper.py": HELPER})
    project.write({"b/train.py": CALLER, "b/helper.py": HELPER.replace(".clone()", "")})
    assert project.flagged() == project.flagged("a/helper.py") == ["a/train.py"]


@pytest.mark.parametrize("verb", ["check", "fix", "explain"])
def test_a_search_that_finds_nothing_fails_and_says_why(project, verb):
    assert project.refusal(verb, ".").startswith("gradsight: found no scripts or notebooks in ")
    project.write({"a.py": BUG, "old/b.py": BUG, ".gitignore": "a.py", "gradsight.toml": 'exclude = ["old"]'})
    assert project.refusal(verb, ".").endswith("; a.py is ignored by git; old is excluded\n")


def test_a_commit_of_only_excluded_files_passes_the_hook(project):
    done = project.write({"a.py": BUG}).run("check", "--force-exclude", "--exclude", "a.py", "a.py")
    assert (done.returncode, done.stderr) == (0, "gradsight: every named path is excluded\n")
