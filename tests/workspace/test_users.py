"""Of a file's many importers, those that only share a package with it are not analysed."""

from pathlib import Path
from unittest.mock import patch

import pytest

from gradsight.interp import traits
from gradsight.project.settings import Options
from gradsight.source.store import SourceStore
from gradsight.workspace import exports, importers, scheduler
from gradsight.workspace.importers import ImportIndex
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import Project

PACKAGE = {
    "pkg/__init__.py": "from .net import *\nfrom .tools import helper\nVERSION = 1\n",
    "pkg/net.py": "import torch\ndef show(x):\n    return x.numpy()\n",
    "pkg/tools.py": "TABLE = {}\ndef helper(): pass\n",
    **{f"pkg/sibling{number}.py": "from .tools import helper\n" for number in range(40)},
}


def found(root, files, cache=None):
    Project(root).write(PACKAGE | files)
    target = str(root / "pkg/net.py")
    candidates = {str(path) for path in root.rglob("*.py")} - {target}
    paths = ImportIndex().importers([target], candidates, [], SourceStore(), cache)
    return {Path(path).stem for path in paths} - {"__init__"}


@pytest.mark.parametrize(
    "text",
    [
        "from pkg import show",
        "from . import show as display",
        "from . import *",
        "from .net import torch",
        "from . import net",
        "import pkg.tools\ndef f(): pkg.show()",
        "import pkg\ndef f(): pkg.net.show()",
        "import pkg as all\ndef f(name): getattr(all, name)()",
        "def f():\n    from pkg import show",
        "from .tools import helper\nif __name__ == '__main__': helper()",
        *(
            f"from .tools import helper\ndef f(x): x.{name} ()"
            for name in sorted({*traits._TRAINING_CALLS, "step"})
        ),
        *(f"from .tools import helper\ndef {name}(): pass" for name in sorted(traits._TRAINING_HOOKS)),
    ],
)
def test_a_user_or_a_program_counts(tmp_path, text):
    assert found(tmp_path, {"pkg/one.py": text}) == {"one"}


@pytest.mark.parametrize(
    "text",
    [
        "from pkg import helper, VERSION",
        "import pkg.tools as tools",
        '"""\nfrom pkg import show\n"""',
        "from .tools import helper\n@torch.no_grad()\ndef f(x): x.step(1)",
    ],
)
def test_another_importer_does_not(tmp_path, text):
    assert found(tmp_path, {"pkg/one.py": text}) == set()


@pytest.mark.parametrize(
    ("middle", "taken", "counts"),
    [
        ("from . import show\ndef wrapped(x): show(x)", "wrapped", True),
        ("from . import show\ndef named(name): return globals()[name]", "named", True),
        ("from . import show as display", "display", True),
        ("from . import show\nALL = [show]", "ALL", True),
        ("from . import show\nfrom .tools import TABLE\nTABLE['show'] = show", "TABLE", True),
        ("from . import show\nfrom .tools import TABLE", "TABLE", False),
        ("import pkg.tools\ndef other(): pkg.tools.helper()", "other", False),
    ],
)
def test_names_lead_through_other_files(tmp_path, middle, taken, counts):
    files = {"pkg/middle.py": middle, "pkg/one.py": f"from .middle import {taken}"}
    assert ("one" in found(tmp_path, files)) is counts


def test_a_file_outside_a_package_is_a_program(tmp_path):
    assert found(tmp_path, {"one.py": "from pkg.tools import TABLE"}) == {"one"}


def test_a_module_with_its_packages_name_is_not_taken_for_the_package(tmp_path):
    files = {"pkg/pkg.py": "from . import show\nshow(1)", "pkg/one.py": "from pkg import helper"}
    assert found(tmp_path, files) == {"pkg"}


def test_the_answers_are_stored_until_a_file_changes(tmp_path):
    root, cache = tmp_path / "root", str(tmp_path / "cache")
    files = {"pkg/middle.py": "from . import show", "pkg/one.py": "from .middle import other"}
    assert found(root, files, cache) == {"middle"}
    with patch.object(exports, "_names_in", side_effect=AssertionError):
        assert found(root, files, cache) == {"middle"}
    assert found(root, files | {"pkg/middle.py": "from . import show as other"}, cache) == {"middle", "one"}


def test_the_findings_are_those_of_all_the_importers(tmp_path, monkeypatch):
    user = "import torch\nfrom pkg import show\ndef f():\n    show(torch.ones(1, requires_grad=True))\n"
    Project(tmp_path).write(PACKAGE | {"gradsight.toml": "", "pkg/one.py": user})

    def analyse():
        with patch.object(scheduler, "run_job", wraps=scheduler.run_job) as spy:
            return Workspace(Options(jobs=1)).analyse([tmp_path / "pkg/net.py"]).findings, spy.call_count

    findings, count = analyse()
    monkeypatch.setattr(importers, "_FEW_IMPORTERS", 100)
    assert (len(findings), count) == (1, 3)
    assert analyse() == (findings, 43)
