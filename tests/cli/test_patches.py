"""What `fix --diff` prints applies to the files' real bytes, and gives what `fix` would have written."""

import codecs
import os
import subprocess
import venv

import pytest

from tests.cli.project import BUG, COMMAND, environment, notebook

SCRIPT = BUG.replace("clone()", "clone()  # décalé")
FIXED = SCRIPT.replace("décalé\n", "décalé\ntrial.retain_grad()\n")
# As on Windows, where a redirected standard output has the ANSI code page and turns "\n" into "\r\n".
WINDOWS = (
    "import sys; sys.stdout.reconfigure(encoding='cp1252', newline='\\r\\n');"
    "from gradsight_server.cli.main import main; sys.exit(main())"
)


def forms(script):
    return {
        "sub/plain.py": script.replace("décalé", "重み\f").encode(),
        "sub/latin 1.py": ("# coding: latin-1\n" + script).encode("latin-1"),
        "marked.py": codecs.BOM_UTF8 + script.replace("\n", "\r\n").encode(),
        "old_mac.py": script.replace("\n", "\r").encode(),
        "unfinished.py": script.rstrip().encode(),
        '重 "a"\t.py': script.encode(),
        "cells.ipynb": notebook("x = 1", script).encode(),
        "target.txt": script.encode(),
    }


@pytest.fixture(scope="module")
def unprobed(tmp_path_factory):
    """Options with which `fix` needs no torch."""
    bare = tmp_path_factory.mktemp("bare")
    venv.create(bare)
    return "--python", str(bare), "--allow-unverified"


def test_the_patch_applies_whatever_the_encodings(project, unprobed):
    project.write(forms(SCRIPT))
    (project.root / "link.py").symlink_to("target.txt")
    command = [COMMAND[0], "-c", WINDOWS, "fix", "--diff", *unprobed]
    patch = subprocess.run(command, cwd=project.root, env=environment(), capture_output=True).stdout
    alone = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for tool in (["git", "apply"], ["patch", "--binary", "-p0"], ["patch", "--binary", "-p1"]):
        project.write(forms(SCRIPT))
        done = subprocess.run(tool, cwd=project.root, env=alone, input=patch, capture_output=True)
        assert done.returncode == 0, done
        assert {name: (project.root / name).read_bytes() for name in forms(FIXED)} == forms(FIXED), tool


def test_a_terminal_gets_lines_that_it_shows_rather_than_obeys(project, unprobed):
    project.write({"n.ipynb": notebook("", SCRIPT.replace("décalé", "\x1b[2J"))})
    launcher = (COMMAND[0], "-c", "import pty, sys; pty.spawn(sys.argv[1:])")
    shown = project.run(*COMMAND, "fix", "--diff", *unprobed, command=launcher, TERM="dumb").stdout
    assert "n.ipynb:cell 2\n" in shown and "# \\x1b[2J\n+trial.retain_grad()\n" in shown
