"""Config files and `[probe]` settings reach the analysis, and a change to one is noticed."""

import subprocess

import pytest

from gradsight.workspace.settings import Detail, Options
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import Project
from tests.configs.programs import BROKEN, FILES, WORKING


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve()).write(FILES)


def test_the_cache_follows_a_config_file_and_a_new_option_of_a_group(project, tmp_path_factory):
    cache = ("--cache-dir", str(tmp_path_factory.mktemp("cache")))
    assert project.flagged(*cache) == []
    assert project.write({"conf/model/net.yaml": BROKEN}).flagged(*cache) == ["train.py"]
    assert project.write({"conf/model/net.yaml": WORKING}).flagged(*cache) == []
    (row,) = project.write({"conf/model/other.yaml": BROKEN}).rows(*cache)
    assert "this is with `model` in the defaults list set to `other`" in row["notes"]


def test_watch_follows_a_config_file_and_a_new_option_of_a_group(project):
    with project.start(
        "check", "--watch", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:

        def summary_after(name=None, text=""):
            if name:
                project.write({"staged": text}).root.joinpath("staged").replace(project.root / name)
            lines = []
            while not (line := process.stdout.readline()).startswith("Watching"):
                assert line, lines
                lines.append(line)
            return "".join(lines)

        try:
            assert "no findings" in summary_after()
            assert "1 error" in summary_after("conf/model/net.yaml", BROKEN)
            assert "no findings" in summary_after("conf/model/net.yaml", WORKING)
            assert "1 error" in summary_after("conf/model/other.yaml", BROKEN)
        finally:
            process.kill()


def _facts(project, name, text):
    rows = Workspace(Options()).analyse([str(project.root / name)], Detail.ASSIGNMENTS).explanations
    return next(row.facts for row in rows if row.text == text)


def test_a_fact_names_the_config_that_it_rests_on(project):
    facts = _facts(project, "train.py", "loss")
    assert facts.requires_grad is True
    assert "`_target_` in conf/model/net.yaml" in facts.assumes[0]


def test_a_file_that_only_a_hydra_config_names_is_checked_with_its_program(project):
    project.write({"conf/model/net.yaml": BROKEN, "gradsight.toml": ""})
    assert project.flagged("nets.py") == ["train.py"]


def test_the_probe_settings_say_how_the_program_starts(project):
    script = (
        "import json, pydoc, sys, torch\n"
        "loss = pydoc.locate(json.load(open(sys.argv[1]))['model'])(3, 1)(torch.ones(3)).sum()\n"
        "loss.backward()\n"
    )
    project.write({"start.py": script, "runs/one/a.json": '{"model": "nets.Frozen"}', "gradsight.toml": ""})
    assert project.flagged("nets.py") == []
    project.write({"gradsight.toml": '[probe]\nscript = "start.py"\nargs = ["a.json"]\ncwd = "runs/one"\n'})
    assert project.flagged("nets.py") == ["start.py"]
    assert "`sys.argv[1]` in `[probe] args`" in _facts(project, "start.py", "loss").assumes[0]
