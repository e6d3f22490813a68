"""Discovery skips exactly what real `git check-ignore` says is ignored."""

import os
import random
import subprocess

import pytest

from gradsight.project.patterns import Patterns
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import Project

FOLDERS = ["", "data/", "data/a/", "data/a/data/", "a/", "a/b/", "b.py/", "a b/"]
NAMES = ["keep.py", "a.py", "ab.py", "B.py", "é.py", "[x].py", "#a.py", "!a.py", "n.ipynb"]
FILES = [folder + name for folder in FOLDERS for name in NAMES]
PARTS = [
    *(
        "*",
        "*",
        "**",
        "**",
        "***",
        "*.py",
        "*.py",
        "data",
        "data",
        "a",
        "b",
        "a*",
        "*a*",
        "*a*.*y",
        "?.py",
        "??.py",
    ),
    *(
        "keep.py",
        "a.py",
        "b.py",
        "a b",
        "a\\ b",
        "[ab]",
        "[!a]*",
        "[^a-b].py",
        "[[:upper:]].py",
        "[]a]*",
        "[b-a]",
    ),
    *(
        "\\[x].py",
        "[[]x*",
        "\\#a.py",
        "#a.py",
        "\\!a.py",
        "é.py",
        "**.py",
        "[a",
        "a\\",
        "[a/]",
        "[a-]*",
        ".",
        "",
    ),
]


def git(root, *words, stdin=b""):
    alone = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "PATH": os.environ["PATH"]}
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    done = subprocess.run(["git", *identity, *words], cwd=root, env=alone, input=stdin, capture_output=True)
    assert done.returncode in (0, 1) and b"error" not in done.stderr, done.stderr
    return done.stdout


def kept_by_git(root):
    ignored = git(root, "check-ignore", "-z", "--stdin", stdin="\0".join(FILES).encode())
    return set(FILES).difference(ignored.decode().split("\0"))


def discovered(root, folder=""):
    """The extra file keeps the search from being empty."""
    found = Workspace().discover([str(root / folder), __file__])
    return {os.path.relpath(path, root).replace(os.sep, "/") for path in found if path != __file__}


def repository(root, *options):
    project = Project(root).write(dict.fromkeys(FILES, ""))
    git(root, "init", "--quiet", *options)
    return project


@pytest.mark.parametrize(
    ("text", "kept", "skipped"),
    [
        ("*\n!*/\n!*.py\n", "data/a/keep.py", "data/n.ipynb"),
        ("data/**\n!data/keep.py\n", "data/keep.py", "data/a.py"),
        ("data/\n!data/keep.py\n", "keep.py", "data/keep.py"),
        ("/*\n!/a/\n/a/*\n!/a/b/\n", "a/b/a.py", "a/a.py"),
        ("a/**/\n", "a/a.py", "a/b/a.py"),
        ("*.py/\n", "a.py", "b.py/a.py"),
        ("\ufeffa.py  \r\n ab.py\r\nkeep.py\\ \r\n", "keep.py", "a.py"),
    ],
)
def test_usual_ignore_files(tmp_path, text, kept, skipped):
    repository(tmp_path).write({".gitignore": text})
    found = discovered(tmp_path)
    assert found == kept_by_git(tmp_path)
    assert kept in found and skipped not in found


def random_line(chance):
    body = "/".join(chance.choices(PARTS, k=chance.choice([1, 1, 1, 2, 2, 3, 4])))
    return chance.choice(["", "", "!", "!", "/", "!/"]) + body + chance.choice(["", "", "", "/", " ", "\r"])


@pytest.mark.parametrize("seed", range(3))
def test_random_ignore_files(tmp_path, seed):
    chance, project, outcomes = random.Random(seed), repository(tmp_path), set()
    places = [".git/info/exclude", ".gitignore", "data/.gitignore", "data/a/.gitignore", "a/.gitignore"]
    git(tmp_path, "add", "--", *chance.sample([name for name in FILES if "[" not in name], 3 * seed))
    for _ in range(60):
        texts = {
            place: "\n".join(random_line(chance) for _ in range(chance.randrange(6))) for place in places
        }
        project.write(texts)
        kept = kept_by_git(tmp_path)
        assert discovered(tmp_path) == kept, texts
        if not git(tmp_path, "check-ignore", "--no-index", "data/a"):
            assert discovered(tmp_path, "data/a") == {name for name in kept if name.startswith("data/a/")}, (
                texts
            )
        outcomes.add(frozenset(kept))
    assert len(outcomes) > 30


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ([], ["update-index", "--index-version", "2"]),
        ([], ["add", "--force", "--intent-to-add", "a/a.py"]),
        ([], ["update-index", "--index-version", "4"]),
        ([], ["update-index", "--split-index"]),
        (["--object-format=sha256"], ["status"]),
    ],
)
def test_a_tracked_file_is_checked_whatever_the_patterns_say(tmp_path, options, change):
    long_name = "data/" + "a" * 200
    repository(tmp_path, *options).write({".gitignore": "data/\na.py\n", long_name: ""})
    git(tmp_path, "add", "--force", "a.py", "data/a/é.py", long_name, "data/keep.py")
    git(tmp_path, *change)
    assert discovered(tmp_path) == kept_by_git(tmp_path) >= {"a.py", "data/a/é.py", "data/keep.py"}


def test_a_damaged_index_counts_as_empty(tmp_path):
    repository(tmp_path).write({".gitignore": "data/\n"})
    kept = kept_by_git(tmp_path)
    (tmp_path / ".git/index").write_bytes(b"DIRC\0\0\0\2\xff\xff\xff\xff" + b"x" * 99)
    assert discovered(tmp_path) == kept


def test_a_worktree_shares_info_exclude_and_has_its_own_index(tmp_path):
    repository(tmp_path / "main").write({".git/info/exclude": "a.py\n"})
    git(tmp_path / "main", "commit", "--allow-empty", "-m", "start")
    git(tmp_path / "main", "worktree", "add", "../other")
    other = Project(tmp_path / "other").write(dict.fromkeys(FILES, "")).root
    git(other, "add", "--force", "a/a.py")
    found = discovered(other)
    assert found == kept_by_git(other)
    assert "a/a.py" in found and "a.py" not in found


def test_a_linked_gitignore_is_not_followed(tmp_path):
    repository(tmp_path).write({"everything": "*\n"})
    (tmp_path / ".gitignore").symlink_to("everything")
    assert discovered(tmp_path) == kept_by_git(tmp_path) == set(FILES)


def test_a_named_folder_is_searched_although_git_ignores_it(tmp_path):
    repository(tmp_path).write({".gitignore": "*\n", "data/a/.gitignore": "data/\n"})
    assert discovered(tmp_path, "data/a") == {f"data/a/{name}" for name in NAMES}


def test_a_pattern_with_many_stars_does_not_hang():
    patterns = Patterns(os.sep, ("*a" * 40 + "*b", "/**/a" * 40 + "/**/b"))
    assert patterns.verdict(os.sep + os.sep.join(["a"] * 80 + ["a" * 200])) is None
