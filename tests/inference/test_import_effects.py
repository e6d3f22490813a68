"""What modules do on import happens, or else the state that they could have changed is unknown."""

import pytest

from gradsight.interp import inlining
from tests.harness.program import analyse
from tests.harness.real_torch import run_on_torch

TABLE = """\
MODELS = {}
def register(f):
    MODELS[f.__name__] = f
    return f
def get(name):
    return MODELS.get(name)
"""
OBJECT = """\
class Registry:
    def __init__(self):
        self.known = {"other": None}
    def add(self, f):
        self.known[f.__name__] = f
        return f
MODELS = Registry()
register = MODELS.add
def get(name):
    return MODELS.known.get(name)
"""
HOOK = """\
class Base:
    known = {}
    def __init_subclass__(cls, key=None, **rest):
        super().__init_subclass__(**rest)
        Base.known[key] = cls.make
def get(name):
    return Base.known.get(name)
"""
METACLASS = """\
MODELS = {}
class Meta(type):
    def __init__(cls, name, *rest):
        MODELS[name] = getattr(cls, "make", None)
class Base(metaclass=Meta):
    pass
def get(name):
    return MODELS.get(name)
"""
GLOBAL = """\
MODEL = None
def register(f):
    global MODEL
    MODEL = f
def get(name):
    return MODEL
"""
TRACKED = "return torch.ones(1, requires_grad=True)"
DECORATED = f"import torch\nfrom .registry import register\n@register\ndef small():\n    {TRACKED}\n"
SUBCLASS = (
    "import torch\nfrom .registry import Base\nclass small(Base{}):\n    def make():\n        " + TRACKED
)
WALK = """\
import importlib, pkgutil
for found in pkgutil.iter_modules(__path__):
    importlib.import_module(f"zoo.{found.name}")
"""
# With a registry that is wrongly taken to be empty, `backward` gives a false error.
MAIN = """\
import torch
from zoo.registry import get
{}
make = get("small")
w = make()
torch.ones(1, requires_grad=make is not None).backward()
torch.ones(1, requires_grad=True).numpy()
"""


def project(init="from . import small", registry=TABLE, small=DECORATED, line=""):
    return {
        "main.py": MAIN.format(line),
        "zoo/__init__.py": init,
        "zoo/registry.py": registry,
        "zoo/small.py": small,
    }


FOLLOWED = {
    "pkgutil": project(WALK),
    "__import__": project("", line="__import__('zoo.small')"),
    "a submodule": project(),
    "a name": project("from .small import small"),
    "a star": project("from .small import *"),
    "a dotted import": project("", line="import zoo.small"),
    "a member": project("", line="from zoo import small"),
    "importlib": project("import importlib\nimportlib.import_module('.small', __name__)"),
    "an object": project(registry=OBJECT),
    "a global": project(registry=GLOBAL),
    "a subclass hook": project(registry=HOOK, small=SUBCLASS.format(", key='small'")),
}
UNKNOWN = {
    "a walk": project(WALK.replace("iter_modules", "walk_packages")),
    "a metaclass": project(registry=METACLASS, small=SUBCLASS.format("")),
    "an undecided import": project("import os\nif os.getpid():\n    from . import small"),
}
ALL = FOLLOWED | UNKNOWN


def found(analysis):
    return [(finding.rule, analysis.place(finding.primary.span)) for finding in analysis.findings]


@pytest.mark.parametrize("name", ALL)
def test_only_the_real_fault_is_reported(name):
    analysis = analyse(ALL[name])
    assert found(analysis) == [("needs-detach", ("main.py", 7))]
    assert analysis.state(("main.py", 5))["requires_grad"] == ("yes" if name in FOLLOWED else "unknown")


@pytest.mark.torch
@pytest.mark.parametrize("name", ALL)
def test_torch_raises_there_too(name):
    (raised,) = run_on_torch(ALL[name]).raised
    assert ("main.py", 7) in raised.places


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_registry_is_unknown_where_the_imports_are_too_large_to_run(name, monkeypatch):
    monkeypatch.setattr(inlining, "_MOST_IMPORTED_STATEMENTS", 0)
    assert found(analyse(ALL[name])) == [("needs-detach", ("main.py", 7))]


def test_a_registry_is_unknown_for_a_file_inside_the_package():
    files = project()
    files["zoo/main.py"] = files.pop("main.py")
    assert found(analyse(files)) == [("needs-detach", ("zoo/main.py", 7))]


def test_a_module_that_nothing_imports_registers_nothing():
    assert ("graph-cut", ("main.py", 6)) in found(analyse(project("")))


def test_a_setting_that_an_import_changes_is_followed():
    files = {
        "main.py": "import torch, app.patch\ntorch.ones(1, requires_grad=app.flags.ON).backward()",
        "app/__init__.py": "",
        "app/flags.py": "ON = False",
        "app/patch.py": "from app import flags\nflags.ON = True",
    }
    assert analyse(files).findings == []


def test_a_call_that_is_not_followed_may_fill_the_tables_that_it_sees():
    source = """\
import torch
TABLE = {}
def fill(depth):
    if depth:
        return fill(depth - 1)
    TABLE["w"] = torch.ones(1, requires_grad=True)
fill(20)
torch.ones(1, requires_grad="w" in TABLE).backward()
"""
    assert analyse(source).findings == []


def test_a_registry_that_a_library_is_given_may_be_filled():
    use = "torch.ones(1, requires_grad='small' in MODELS.known).backward()"
    source = f"import torch, plugins\n{OBJECT}plugins.load(MODELS)\n{use}\n"
    assert analyse(source).findings == []
