"""`check` names a config file that does not parse, as "no findings" would hide that it was not read."""

import json

import pytest

from tests.cli.project import Project
from tests.configs.programs import FILES

LOAD = "import json, tomllib, torch, yaml\nsettings = {}(open('settings'))\n"


def findings(folder, files):
    done = Project(folder).write(files).run("check", "--no-cache", "--output-format", "concise")
    assert done.returncode == 0
    return [line for line in done.stdout.splitlines() if "[" in line]


@pytest.mark.parametrize(
    ("parser", "text", "reason"),
    [
        ("yaml.safe_load", "model:\n\tfreeze: true\n", "YAML (line 2)"),
        ("json.load", '{\n"freeze": True}', "JSON (line 2)"),
        ("tomllib.load", "freeze: true\n", "TOML (line 1)"),
    ],
)
def test_the_hint_stands_where_the_file_is_loaded(tmp_path, parser, text, reason):
    assert findings(tmp_path, {"main.py": LOAD.format(parser), "settings": text}) == [
        "main.py:2:12: hint[not-followed]: settings was not read, so its values are unknown: "
        f"it is not valid {reason}"
    ]


def test_under_hydra_it_names_the_file_of_the_group(tmp_path):
    lines = findings(tmp_path, {**FILES, "conf/model/net.yaml": "a:\n\tb: 1\n"})
    (hint,) = (line for line in lines if "was not read" in line)
    assert hint.startswith("train.py:") and "in conf/model/net.yaml, it is not valid YAML (line 2)" in hint


@pytest.mark.parametrize("files", [{}, {"settings": json.dumps(list(range(9000)))}], ids=["absent", "large"])
def test_data_that_is_absent_or_large_gets_no_hint(tmp_path, files):
    assert findings(tmp_path, {"main.py": LOAD.format("json.load"), **files}) == []
