from pathlib import Path

import pytest

from gradsight.engine.entry import analyse_entry
from gradsight.engine.reports import Detail, EngineOptions
from gradsight.source.store import ParsedFiles, SourceStore
from tests.harness.program import written


def test_a_name_behind_star_imports_loads_only_the_module_that_has_it(monkeypatch):
    files = {f"zoo/part{number}.py": f"def make{number}_(): return None\n" for number in range(60)}
    files["zoo/part7.py"] = "import torch\ndef make7_(): return torch.ones(1)\n"
    files["zoo/__init__.py"] = "".join(f"from .part{number} import *\n" for number in range(60))
    files["main.py"] = "import torch, zoo\nzoo.missing\nzoo.make7_().backward()\n"
    sources, parsed = SourceStore(), set()
    monkeypatch.setattr(
        sources, "read", lambda path, read=sources.read: parsed.add(Path(path).name) or read(path)
    )
    with written(files) as folder:
        report = analyse_entry(str(folder / "main.py"), sources, EngineOptions())
    assert [finding.rule for finding in report.findings] == ["graph-cut"]
    assert parsed == {"main.py", "__init__.py", "part7.py"}


@pytest.mark.parametrize("use", ["hasattr(zoo, 'missing')", "getattr(zoo, input())()"])
def test_asking_what_a_library_defines_loads_none_of_its_modules(use):
    files = {f"zoo/part{number}.py": f"def make{number}_(): return None\n" for number in range(200)}
    files["zoo/__init__.py"] = "".join(f"from .part{number} import *\n" for number in range(200))
    files["main.py"] = f"import torch, zoo\n{use}\n"
    with written(files) as folder:
        parsed = ParsedFiles()
        analyse_entry(str(folder / "main.py"), SourceStore(parsed=parsed), EngineOptions())
    assert {Path(path).name for path in parsed._files} == {"main.py", "__init__.py"}


OPTIONAL = """\
from .checks import has_kernels
if has_kernels():
    FAST = False
    TRACKED = False
else:
    FAST = False
    TRACKED = False
OTHER = False
def track():
    global TRACKED
    TRACKED = True
"""


def in_library(use, **files):
    """The files that are parsed for one module of a package, and the flag that `use` gives a tensor."""
    files = {"__init__": "", "checks": "def has_kernels(): return input()", "options": OPTIONAL} | files
    files["net"] = f"import torch\nfrom . import options\nx = torch.ones(1, requires_grad={use})\n"
    with written({f"zoo/{name}.py": text for name, text in files.items()}) as folder:
        parsed, path = ParsedFiles(), str(folder / "zoo/net.py")
        options = EngineOptions(detail=Detail.ASSIGNMENTS, focus=frozenset({path}))
        (row,) = analyse_entry(path, SourceStore(parsed=parsed), options).explanations
    return {Path(path).stem for path in parsed._files}, row.explanation.facts.requires_grad


def test_a_block_that_only_defines_names_runs_when_one_is_used():
    assert in_library("options.OTHER") == ({"net", "__init__", "options"}, False)
    assert in_library("options.FAST") == ({"net", "__init__", "options", "checks"}, False)


def test_a_block_that_runs_late_does_not_undo_an_assignment():
    assert in_library("options.track() or options.FAST or options.TRACKED")[1] is True


def test_a_package_runs_for_a_submodule_only_if_it_binds_that_name():
    call = "from .checks import has_kernels\nhas_kernels()\n"
    assert "checks" not in in_library("options.OTHER", __init__=call)[0]
    assert in_library("options.OTHER", __init__="class options: OTHER = True")[1] is True


@pytest.mark.parametrize(("length", "flag"), [(20, True), (400, None)])
def test_a_very_long_table_of_another_module_is_unknown(length, flag):
    assert in_library("options.TABLE[7]", options=f"TABLE = {dict.fromkeys(range(length), True)}")[1] is flag


FILLED = """\
from .checks import has_kernels
TABLE = {"on": False}
ALIAS = TABLE
ALIAS["on"] = True
if has_kernels():
    TABLE["kernels"] = 1
FIRST = False
EARLY = FIRST
FIRST = True
class Settings:
    on = False
for each in (Settings,):
    each.on = True
SET = {}
def set_up():
    SET["on"] = False
set_up()
SET["on"] = True
OTHER = False
"""


@pytest.mark.parametrize("use", ["TABLE['on']", "EARLY", "FIRST", "Settings.on", "SET['on']", "OTHER"])
def test_what_fills_or_rebinds_a_name_runs_in_order_when_that_is_used(use):
    real = {"has_kernels": bool}
    exec(FILLED.partition("\n")[2], real)
    parsed, flag = in_library(f"options.{use}", options=FILLED)
    assert flag is eval(use, real)
    assert ("checks" in parsed) is use.startswith("TABLE")


def test_what_changes_another_module_runs_at_once():
    options = "from . import checks\nchecks.ON = True\nOTHER = False\n"
    assert in_library("options.OTHER or options.checks.ON", options=options, checks="ON = False")[1] is True


DECORATED = """\
from .checks import inverted, kept
class Base:
    @inverted
    def off(self):
        return False
    @kept
    def held(self):
        return True
    def plain(self):
        return False
"""
DECORATORS = """\
from functools import cached_property as kept
def inverted(method):
    return lambda self: not method(self)
"""


@pytest.mark.parametrize(("use", "flag"), [("plain()", False), ("off()", True), ("held is True", True)])
def test_the_decorators_of_a_base_class_run_when_their_method_is_used(use, flag):
    parsed, found = in_library(f"options.Base().{use}", options=DECORATED, checks=DECORATORS)
    assert (found, "checks" in parsed) == (flag, use != "plain()")
