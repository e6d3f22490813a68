"""A checkout can make `check` neither run its code nor write outside it."""

import sys
from pathlib import Path

import pytest

from tests.cli.project import BUG, COMMAND, Project, environment
from tests.lsp.client import Client

TRAP = "import os\nos.mkdir({marks!r} + '/' + __name__)\n"
# Python's own `-m` imports these from the working folder before any line of gradsight runs.
LOADED_BY_PYTHON = """
    collections contextlib functools importlib keyword operator reprlib runpy threading types warnings
""".split()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "marks").mkdir()
    return Project(tmp_path.resolve() / "checkout").write(
        {"a.py": BUG + "import zoo\nzoo.make()\n", "b.py": BUG}
    )


def shadow_modules(project, spared=()):
    names = sys.stdlib_module_names.union("gradsight jedi numpydoc org parso platformdirs pygls".split())
    trap = TRAP.format(marks=str(project.root.parent / "marks"))
    project.write({f"{name}.py": trap for name in names.difference(spared)})
    site = "env/lib/python3.11/site-packages"
    project.write({"env/pyvenv.cfg": "", f"{site}/zoo.py": trap, f"{site}/zoo.pth": "import zoo"})
    project.write(
        {"env/bin/python": f"#!{sys.executable} -I\n{trap}", "gradsight.toml": 'python = "env/bin/python"'}
    )
    (project.root / "env/bin/python").chmod(0o755)


def ran(project):
    return [path.name for path in (project.root.parent / "marks").iterdir()]


@pytest.mark.parametrize("start", ["script", "module", "isolated module"])
def test_no_file_of_the_checkout_runs(project, start):
    command, env = {
        "script": ([Path(sys.executable).with_name("gradsight")], {}),
        "module": (COMMAND, {}),
        "isolated module": ([sys.executable, "-I", *COMMAND[1:]], {"PYTHONPATH": "."}),
    }[start]
    shadow_modules(project, LOADED_BY_PYTHON if start == "module" else ())
    assert project.flagged("a.py", "b.py", "--jobs", "2", command=command, **env) == ["a.py", "b.py"]
    assert ran(project) == []


def test_pythonpath_that_names_the_working_folder_is_set_aside(project):
    project.write({"argparse.py": TRAP.format(marks=str(project.root.parent / "marks"))})
    assert project.flagged("b.py", PYTHONPATH=".") == ["b.py"] and ran(project) == []


def test_no_file_of_the_checkout_runs_in_the_server(project):
    shadow_modules(project)
    client = Client(
        [Path(sys.executable).with_name("gradsight"), "server"], cwd=project.root, env=environment()
    )
    document = {"uri": (project.root / "a.py").as_uri()}
    try:
        client.initialize([project.root], {})
        text = (project.root / "a.py").read_text()
        client.notify(
            "textDocument/didOpen",
            {"textDocument": {**document, "languageId": "python", "version": 1, "text": text}},
        )
        everything = {"start": {"line": 0, "character": 0}, "end": {"line": 6, "character": 0}}
        assert client.request(
            "textDocument/codeAction",
            {"textDocument": document, "range": everything, "context": {"diagnostics": []}},
        )
    finally:
        client.stop()
    assert ran(project) == []


def test_a_file_named_like_an_option_is_not_taken_for_one(project):
    project.write({"--verify": BUG})
    assert "rename the file" in project.refusal("check", "--force-exclude", "--verify", "a.py")
    assert project.flagged("--", "--verify") == ["--verify"]


@pytest.mark.parametrize(
    ("link", "target", "words"),
    [
        ("out.sarif", "../marks/file", "--output-file out.sarif"),
        ("out", "../marks", "--output-file out/report.txt"),
        ("out.sarif", ".git/config", "--output-file out.sarif"),
        ("out.sarif", "b.py", "--output-file out.sarif"),
        ("gradsight-baseline.json", "../marks/file", "--write-baseline"),
        ("known.json", "../marks/file", "--write-baseline --baseline known.json"),
    ],
)
def test_a_link_leads_no_report_to_another_file(project, link, target, words):
    project.write({".git/config": ""})
    (project.root / link).symlink_to(target)
    project.refusal("check", *words.split())
    assert ran(project) == []
    assert [(project.root / name).read_text() for name in (".git/config", "b.py")] == ["", BUG]


def test_a_linked_cache_folder_is_done_without(project):
    (project.root / "cache").symlink_to("../marks")
    assert project.flagged("--cache-dir", "cache") == ["a.py", "b.py"] and ran(project) == []


@pytest.mark.parametrize("place", ["../marks/known.json", "linked/known.json", ".git/known.json"])
def test_a_configuration_places_no_baseline_outside_the_project(project, place):
    project.write({"gradsight.toml": f'baseline = "{place}"', ".git/config": ""})
    (project.root / "linked").symlink_to("../marks")
    advice = project.refusal("check", "--write-baseline").split()[-2:]
    assert not (project.root / place).exists()
    assert project.run("check", "--write-baseline", *advice).returncode == 0
    assert (project.root / place).exists()
