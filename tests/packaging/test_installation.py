"""Installs gradsight as a user would, outside the checkout and without torch, and checks a file."""

import json
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUG = "import torch\nw = torch.ones(2, requires_grad=True).double()\nw.sum().backward()\nprint(w.grad)\n"


def run(*command, cwd=None):
    subprocess.run([*map(str, command)], cwd=cwd, check=True, capture_output=True)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's package as a repository of its own, so that uncommitted work is tested too."""
    copy = tmp_path_factory.mktemp("repository")
    for folder in ("analysis", "server"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    run("git", "init", "--quiet", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "commit",
        "-m",
        "All",
        cwd=copy,
    )
    return copy


def built_wheel(repository, folder):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


def git_url(repository, folder):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_copy_checks_a_file(source, repository, tmp_path):
    venv.create(tmp_path / "environment")
    programs = tmp_path / "environment" / "bin"
    install = [sys.executable, "-m", "pip", "--python", programs / "python", "install", "--no-compile"]
    run(*install, source(repository, tmp_path))
    (tmp_path / "train.py").write_text(BUG)

    done = subprocess.run(
        [programs / "gradsight", "check", "train.py", "--output-format", "json"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 1, done.stderr
    assert [(row["rule"], row["line"]) for row in json.loads(done.stdout)] == [("grad-of-non-leaf", 4)]
