import subprocess

import pytest

from benchmarks.repositories import NoClone, export


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


@pytest.fixture
def commit(tmp_path):
    """Of the repository in `origin`, which has moved on since."""
    origin = tmp_path / "origin"
    (origin / "models").mkdir(parents=True)
    git(origin, "init", "--quiet")
    for text in ("pinned", "later"):
        for name in ("train.py", "models/net.py", "weights.bin"):
            (origin / name).write_text(text)
        git(origin, "add", ".")
        git(origin, "commit", "--quiet", "-m", text)
    return git(origin, "rev-parse", "HEAD^")


@pytest.mark.parametrize(
    ("place", "options"), [("net", []), ("lab/net", []), ("lab+net", ["--bare"]), ("lab+net/git", ["--bare"])]
)
def test_the_code_of_the_pinned_commit_is_exported(tmp_path, commit, place, options):
    git(tmp_path, "clone", "--quiet", *options, "origin", f"clones/{place}")
    export("lab/net", commit, tmp_path / "clones", tmp_path / "copy")
    copied = {path.name: path.read_text() for path in (tmp_path / "copy").rglob("*.[pb][yi]*")}
    assert copied == {"train.py": "pinned", "net.py": "pinned"}


def test_a_missing_clone_and_a_missing_commit_are_told_apart(tmp_path, commit):
    with pytest.raises(NoClone, match=r"has no folder net, lab\+net or lab/net"):
        export("lab/net", commit, tmp_path, tmp_path / "copy")
    with pytest.raises(NoClone, match=r"origin is not a clone with the files of commit 0+"):
        export("lab/origin", "0" * 40, tmp_path, tmp_path / "copy")
