import pytest

from gradsight.probe.options import ProbeOptions
from gradsight.project.settings import Options
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import BUG, CALLER, HELPER, RULE

HINT = "x = 1  # gradsight: ignore\n"
MOVED = """\
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.w = torch.nn.Parameter(torch.ones(1)).to(device)
Net()
"""


def test_select_and_ignore(project):
    project.write({"bug.py": BUG, "hint.py": HINT, "torn.py": "(\n"})
    assert project.flagged("--select", RULE) == ["bug.py", "torn.py"]
    assert project.flagged("--ignore", f"{RULE},syntax-error") == ["hint.py"]
    project.write({"gradsight.toml": f'ignore = ["{RULE}", "files"]'})
    assert project.flagged() == []
    assert project.flagged("--select", "all", "--ignore", "syntax-error") == ["bug.py", "hint.py"]


def test_the_nearest_configuration_applies_unless_one_is_named(project):
    project.write(
        {
            "pyproject.toml": f'[tool.gradsight]\nignore = ["{RULE}"]',
            "a.py": BUG,
            "other/pyproject.toml": "[project]\nname = 'inherits'",
            "other/a.py": BUG,
            "own/gradsight.toml": "",
            "own/pyproject.toml": f'[tool.gradsight]\nignore = ["{RULE}"]',
            "own/a.py": BUG,
            "strict.toml": "",
        }
    )
    assert project.flagged() == ["own/a.py"]
    assert project.flagged(cwd="other") == []
    assert project.flagged("--config", "strict.toml") == ["a.py", "other/a.py", "own/a.py"]


def test_severity_decides_the_exit_status(project):
    project.write({"a.py": BUG, "gradsight.toml": f'severity = {{ {RULE} = "hint", all = "error" }}'})
    done = project.run("check")
    assert (done.returncode, done.stdout[:5]) == (0, "hint[")


def test_per_file_ignores(project):
    config = f'[per-file-ignores]\n"tests/" = ["{RULE}"]\n"demo_*.py" = ["all"]'
    project.write({"gradsight.toml": config, "a.py": BUG, "tests/deep/a.py": BUG, "sub/demo_1.py": BUG})
    assert project.flagged() == ["a.py"]


def test_source_roots(project):
    project.write({"gradsight.toml": "", "run/train.py": CALLER, "lib/helper.py": HELPER})
    assert project.flagged() == []
    assert project.write({"gradsight.toml": 'source-roots = ["lib"]'}).flagged() == ["run/train.py"]


def test_devices(project):
    assert project.write({"a.py": MOVED}).flagged() == ["a.py"]
    assert project.write({"gradsight.toml": 'devices = ["cpu"]'}).flagged() == []


def test_paths_are_relative_to_the_file(project):
    config = (
        'python = "env/py"\n[probe]\nscript = "t.py"\nargs = ["-n"]\nenv = {A = "1"}\ntimeout = 5\nmemory = 9'
    )
    path = str(project.write({"gradsight.toml": config}).root / "sub" / "a.py")
    settings = Workspace(Options(fallback_python="other")).settings(path)
    assert settings.python == str(project.root / "env" / "py")
    assert settings.probe == ProbeOptions(
        str(project.root / "t.py"), ("-n",), None, (("A", "1"),), "auto", 5, 9
    )
    assert Workspace(Options(python="other")).settings(path).python == "other"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# exlude = 1\nexlude = []", ":2: unknown key `exlude`; did you mean `exclude`?"),
        (
            'ignore = [\n"files",\n"syntax_error",\n]',
            ":3: unknown rule `syntax_error`; did you mean `syntax-error`?",
        ),
        ("[probe]\n\ntimout = 3", ":3: unknown key `timout`; did you mean `timeout`?"),
        ("[probe]\ntimeout = -1", ":2: `probe.timeout` must be a number above 0"),
        ('select = "all"', ":1: `select` must be a list of strings"),
        ('[severity]\nfiles = "warn"', ":2: `warn` is not one of"),
        ('devices = ["gpu"]', ":1: `gpu` is not one of `cpu`, `cuda`"),
        ('source-roots = ["gone"]', ":1: the source root `gone` is not a folder"),
        ('[probe]\ntimeout = "5"', ":2: `probe.timeout` must be a number above 0, without quotes"),
        ("\nignore = [1]", ":2: `ignore` must be a list of strings"),
        ('force-exclude = "no"', ":1: `force-exclude` must be true or false"),
        ("probe = []", ":1: `probe` must be a table"),
        ("[probe.env]\nA = 1", ":2: `probe.env.A` must be a string"),
        ("[probe]\nallow-unguarded = true", ":2: unknown key `allow-unguarded`; the keys here are script,"),
        ("[probe]\nmemory = true", ":2: `probe.memory` must be a number above 0"),
        ('[per-file-ignores]\n"a.py" = "all"', ":2: `per-file-ignores.a.py` must be a list of strings"),
        ('source-roots = ["\\u0000"]', ":1: `source-roots` must be free of null characters"),
        ("devices = []", ":1: `devices` must be a list of at least one device"),
        ("\nselect = = 1\n", ":2: not valid TOML"),
    ],
)
def test_a_mistake_says_where_it_stands(project, text, message):
    assert f"gradsight.toml{message}" in project.write({"gradsight.toml": text}).refusal("check")


def test_a_mistake_in_pyproject_is_not_sought_in_another_table(project):
    project.write({"pyproject.toml": "[tool.ruff]\nsrc = []\n[tool.gradsight]\nsrc = []\n"})
    assert "pyproject.toml:4: unknown key `src`" in project.refusal("check")


def test_a_broken_pyproject_that_is_not_ours_is_left_alone(project):
    assert project.write({"pyproject.toml": "[[[", "a.py": BUG}).flagged() == ["a.py"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('\nignore =\xa0["all"]', "no-break space"),
        ("ignore = [\u201call\u201d]", "left double quotation mark"),
    ],
)
def test_a_pasted_look_alike_is_named(project, text, cause):
    assert f"the line has a {cause}" in project.write({"gradsight.toml": text}).refusal("check")


def test_patterns_match_in_an_ascii_locale(project):
    project.write(dict.fromkeys(["a.py", "café.py", "重.py"], "(\n"))
    project.write({"gradsight.toml": 'exclude = ["café.py"]', ".gitignore": "重.py"})
    assert project.flagged(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0") == ["a.py"]
