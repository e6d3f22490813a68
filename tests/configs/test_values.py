"""gradsight's side of values.md. `tests/libraries/test_configs.py` holds the real libraries to the same."""

import sys

import pytest

from gradsight.domain.values import Const, Dict, List, Tuple, Unknown
from gradsight.engine.reports import EngineOptions
from gradsight.engine.runs import Runner, on_deep_stack
from gradsight.interp.entries import run_entries
from gradsight.resolve.launch import Launch
from gradsight.source.store import SourceStore
from tests.configs.cases import CASES
from tests.harness.program import written


def _plain(value):
    if isinstance(value, List | Tuple) and value.items.exact:
        return [_plain(item) for item in value.items.values]
    if isinstance(value, Dict):
        return {key: _plain(held) for key, held in value.slots.items()}
    return value.value if isinstance(value, Const) else value


def seen_in(folder, args=()):
    """What `seen` holds after the run with the defaults."""
    path = str(folder / "main.py")
    options = EngineOptions((str(folder),), sys.prefix, launch=Launch((str(folder),), None, args))
    runner = Runner(path, SourceStore(), options, None)
    program = runner.new_program()
    interpreter = runner.interpreter(program, runner.run_options(follows_defaults=True), None)
    on_deep_stack(lambda: next(run_entries(interpreter)))
    return _plain(program.modules[path].slots["seen"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.title)
def test_the_values_are_those_of_the_library(case):
    with written(case.files) as folder:
        assert repr(seen_in(folder, case.args)) == repr(case.seen)


_ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 22))
_MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 11))
_READ = "import json, tomllib, yaml\nseen = {}(open({!r}))['x']\n"


@pytest.mark.parametrize(
    ("parser", "text", "reason"),
    [
        ("yaml.safe_load", "x: 1\n  y: [2\n", "it is not valid YAML (line 2)"),
        ("yaml.safe_load", "x: !!bool maybe\n", "it is not valid YAML"),
        ("yaml.safe_load", "x: 1\n---\nx: 2\n", "it is not valid YAML"),
        ("yaml.safe_load", "x: \x07\n", "it is not valid YAML"),
        ("yaml.safe_load", _ALIASES, "it has more than 5000 values"),
        ("yaml.safe_load", _MERGES, "it has more than 5000 values"),
        ("yaml.safe_load", "x: &x [*x]\n", "it nests deeper than 24 levels"),
        ("yaml.safe_load", "[" * 50_000, "it nests deeper than 24 levels"),
        ("json.load", '{"x": 1,}', "it is not valid JSON"),
        ("json.load", "[" * 100_000, "it is not valid JSON"),
        ("json.load", str(list(range(9000))), "it has more than 5000 values"),
        ("json.load", '{"x": "%s"}' % ("a" * 300_000), "it is longer than 200000 characters"),
        ("json.load", "\0", "it is a binary file"),
        ("tomllib.load", "x = ", "it is not valid TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_config_gives_an_unknown_that_says_why(parser, text, reason):
    with written({"main.py": _READ.format(parser, "data"), "data": text}) as folder:
        assert f"it comes from data, which was not read: {reason}" in seen_in(folder).reason


def test_a_yaml_tag_runs_nothing_and_leaves_the_other_values(tmp_path):
    mark = tmp_path / "ran"
    text = f"x: !!python/object/apply:os.mkdir [{mark}]\ny: 2\n"
    with written(
        {"main.py": "import yaml\nseen = yaml.unsafe_load(open('c.yaml'))", "c.yaml": text}
    ) as folder:
        seen = seen_in(folder)
    assert isinstance(seen["x"], Unknown) and seen["y"] == 2 and not mark.exists()


@pytest.mark.parametrize("name", ["../outside.json", "{outside}", "link.json"])
def test_nothing_outside_the_workspace_is_read(tmp_path, name):
    outside, folder = tmp_path / "outside.json", tmp_path / "project"
    outside.write_text('{"x": 1}')
    folder.mkdir()
    (folder / "link.json").symlink_to(outside)
    (folder / "main.py").write_text(_READ.format("json.load", name.format(outside=outside)))
    assert "it is outside the workspace" in seen_in(folder).reason


def test_a_file_that_the_program_writes_is_not_taken_from_disk():
    source = "import json\njson.dump({'x': 2}, open('c.json', 'w'))\nseen = json.load(open('c.json'))['x']\n"
    with written({"main.py": source, "c.json": '{"x": 1}'}) as folder:
        assert "the program writes it" in seen_in(folder).reason


@pytest.mark.parametrize(
    "text",
    [
        "x: ${y}\ny: ${x}\n",
        "x: ${oc.env:HOME}\n",
        "x: ${a30}\na0: b\n" + "".join(f"a{n}: ${{a{n - 1}}}${{a{n - 1}}}\n" for n in range(1, 31)),
    ],
    ids=["cycle", "resolver", "doubling"],
)
def test_an_interpolation_that_cannot_be_resolved_is_unknown(text):
    source = "from omegaconf import OmegaConf\nseen = OmegaConf.load('c.yaml').x\n"
    with written({"main.py": source, "c.yaml": text}) as folder:
        assert isinstance(seen_in(folder), Unknown)


@pytest.mark.parametrize(
    ("defaults", "reason"),
    [("[config]", "name more than 200 configs"), ("[model: gone]", "`model/gone` was not found")],
)
def test_a_broken_defaults_list_gives_an_unknown_that_says_why(defaults, reason):
    source = "import hydra\nhydra.initialize('.')\nseen = hydra.compose('config').x\n"
    with written({"main.py": source, "config.yaml": f"defaults: {defaults}\nx: 1\n"}) as folder:
        assert reason in seen_in(folder).reason
