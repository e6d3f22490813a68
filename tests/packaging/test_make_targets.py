"""Each documented target works alone in a fresh clone: it installs whatever it then uses."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MAKEFILES = ["Makefile", "vscode-client/editor.mk"]
PREREQUISITES = ["pyproject.toml", "tests/libraries/requirements.txt", "vscode-client/package-lock.json"]
PHONY = [re.search(r"^\.PHONY:(.*)", (ROOT / name).read_text(), re.MULTILINE)[1] for name in MAKEFILES]

# A command, and what must come before it.
NEEDS = {
    r"\.venv/bin/": r"-m venv \.venv$",
    r"\.venv/bin/gradsight|-m benchmarks": r"--editable ",
    r"-m pytest|-m tools|bin/ruff|bin/mypy|GRADSIGHT_VENV": r"--editable '\.\[dev\]'",
    r"GRADSIGHT_LIBRARIES": r"--requirement tests/libraries",
    r"vscode-client.*npm run": r"vscode-client && npm ci",
}


@pytest.mark.parametrize("target", " ".join(PHONY).split())
def test_a_target_installs_what_it_uses(target, tmp_path):
    for name in MAKEFILES + PREREQUISITES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    make = [shutil.which("make"), "--dry-run", target]
    plan = subprocess.run(make, cwd=tmp_path, env={}, check=True, capture_output=True, text=True).stdout
    uses = [(found, setup) for use, setup in NEEDS.items() if (found := re.search(use, plan))]
    assert uses
    for found, setup in uses:
        assert re.search(setup, plan[: found.start()], re.MULTILINE), f"{found[0]} comes before {setup}"
