"""Correct, model-written programs that use real libraries get no alarm, and no fact that a run refutes.

The asserts after `# --- check ---` prove that a program trains. gradsight does not see them.
"""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from tests.cli.project import Project
from tests.libraries.environment import PYTHON

HERE = Path(__file__).parent
PROGRAMS = {path.stem: path for path in sorted((HERE / "programs" / "correct").glob("*.py"))}
FACTS = ("requires_grad", "is_leaf", "grad_fn")

each_program = pytest.mark.parametrize("name", PROGRAMS)


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("correct").resolve())
    for name, path in PROGRAMS.items():
        project.write({f"{name}/main.py": path.read_text().partition("# --- check ---")[0]})

    def rows_by_program(verb):
        rows = defaultdict(list)
        for row in project.rows(".", "--python", PYTHON, verb=verb):
            rows[Path(row["path"]).parent.name].append(row)
        return rows

    return rows_by_program


@pytest.fixture(scope="module")
def findings(ask):
    return ask("check")


@pytest.fixture(scope="module")
def claims(ask):
    return ask("explain")


@pytest.fixture(scope="module")
def runs():
    command = [PYTHON, "-B", str(HERE / "recording.py"), *map(str, PROGRAMS.values())]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)


def compared(claims, run):
    """Each definite claim, with one value that the run showed at its place."""
    by_place = {(row["line"], row["name"]): row for row in claims}
    for line, name, *values in run["seen"]:
        for fact, value in zip(FACTS, values, strict=True):
            claim = by_place.get((line, name), {}).get(fact)
            if claim not in (None, "varies", "unknown"):
                yield f"line {line}: {name}.{fact}", claim, value


@each_program
def test_it_gets_no_alarm(name, findings):
    assert [(row["line"], row["rule"]) for row in findings[name] if row["severity"] != "hint"] == []


@each_program
def test_it_runs_as_gradsight_says(name, claims, runs):
    assert not runs[name]["error"], runs[name]["error"]
    assert [row for row in compared(claims[name], runs[name]) if row[1] != row[2]] == []


def test_facts_are_still_decided(claims, runs):
    """Saying "unknown" everywhere would pass the tests above."""
    assert sum(len(list(compared(claims[name], runs[name]))) for name in PROGRAMS) > 2 * len(PROGRAMS)
