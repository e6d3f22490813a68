import ast
import importlib.machinery
import importlib.util
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gradsight.resolve.installed import Installed, InstalledTypes
from gradsight.resolve.torch_outline import PUBLIC_NAMES
from gradsight.semantics.nn.layer_attributes import may_be_layer_attribute
from tests.harness.program import PACKAGES
from tests.harness.real_torch import run_on_torch

MODULE = "torch.nn.Module"
LIBRARY = """
import torch
import torch.nn as layers
from torch.autograd import Function
from torch.nn.modules.loss import _Loss
from torch.optim.optimizer import Optimizer
from torch.utils import data
from . import native

class Net(layers.Module): ...
class Dense(torch.nn.Linear): ...
class Focal(_Loss): ...
class Lion(Optimizer): ...
class Reverse(Function): ...
class Stream(data.IterableDataset): ...
class Boxes(torch.Tensor): ...
class Fast(native.Base, Net): ...
Alias = Net

def inferred():
    return Net()
def either(flag) -> Net | Dense: ...
def optional() -> Net | None: ...
def quoted() -> "torch.Tensor": ...
"""


@pytest.fixture
def site(tmp_path: Path) -> Path:
    folder = tmp_path / "lib/python3.12/site-packages"
    (folder / "zoo").mkdir(parents=True)
    (folder / "zoo/__init__.py").write_text("from .parts import *\n")
    (folder / "zoo/parts.py").write_text(LIBRARY)
    (folder / f"zoo/native{importlib.machinery.EXTENSION_SUFFIXES[0]}").write_bytes(b"compiled")
    return folder


def types_of(prefix: Path) -> InstalledTypes:
    return InstalledTypes(str(prefix), str(prefix), None)


def in_fresh_process(prefix: Path, dotted: str) -> tuple[str, set[str]]:
    """The answer's name, and the packages that getting it imported or tried to."""
    script = f"""
        import sys
        tried = set()
        sys.addaudithook(lambda event, args: event == "import" and tried.add(args[0].split(".")[0]))
        from gradsight.resolve.installed import InstalledTypes
        found = InstalledTypes({str(prefix)!r}, ".", {str(prefix / "cache")!r}).describe({dotted!r})
        print(found and found.name, *tried)
    """
    name, *tried = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], text=True).split()
    return name, set(tried)


@pytest.mark.parametrize(
    ("name", "ancestors"),
    [
        ("Net", (MODULE,)),
        ("Alias", (MODULE,)),
        ("Dense", ("torch.nn.Linear", MODULE)),
        ("Focal", ("torch.nn._Loss", MODULE)),
        ("Lion", ("torch.optim.Optimizer",)),
        ("Reverse", ("torch.autograd.Function",)),
        ("Stream", ("torch.utils.data.IterableDataset", "torch.utils.data.Dataset")),
        ("Boxes", ("torch.Tensor",)),
        ("Fast", ("zoo.parts.Net", MODULE)),
    ],
)
def test_ancestors(site: Path, tmp_path: Path, name: str, ancestors: tuple[str, ...]):
    assert types_of(tmp_path).describe(f"zoo.{name}").ancestors == ancestors


@pytest.mark.parametrize(
    ("name", "returns"),
    [
        ("inferred", ("zoo.parts.Net", MODULE)),
        ("either", (MODULE,)),
        ("optional", ()),
        ("quoted", ("torch.Tensor",)),
    ],
)
def test_what_a_call_gives(site: Path, tmp_path: Path, name: str, returns: tuple[str, ...]):
    expected = Installed("function", f"zoo.parts.{name}", returns=returns)
    assert types_of(tmp_path).describe(f"zoo.{name}") == expected


@pytest.mark.parametrize("dotted", ["zoo.absent", "zoo.native", "zoo.absent.Net", "zoo..Net", "os.path", ""])
def test_no_answer(site: Path, tmp_path: Path, dotted: str):
    assert types_of(tmp_path).describe(dotted) is None


def test_nothing_of_the_environment_is_imported(site: Path, tmp_path: Path):
    name, tried = in_fresh_process(tmp_path, "zoo.Fast")
    assert name == "zoo.parts.Fast"
    assert tried & {"jedi", "zoo", "torch"} == {"jedi"}


@pytest.mark.parametrize("dotted", ["absent.Net", "torch.nn.Linear"])
def test_torch_and_what_is_not_installed_cost_no_jedi(site: Path, tmp_path: Path, dotted: str):
    (site / "torch").mkdir()
    name, tried = in_fresh_process(tmp_path, dotted)
    assert (name, "jedi" in tried) == ("None", False)


def test_an_answer_is_cached_until_a_file_changes_or_the_cache_is_damaged(site: Path, tmp_path: Path):
    def ask() -> tuple[str, bool]:
        name, tried = in_fresh_process(tmp_path, "zoo.Alias")
        return name, "jedi" in tried

    assert [ask(), ask()] == [("zoo.parts.Net", True), ("zoo.parts.Net", False)]
    parts = site / "zoo/parts.py"
    parts.write_text(LIBRARY.replace("Alias = Net", "Alias = Dense"))
    os.utime(parts, (parts.stat().st_atime, parts.stat().st_mtime + 60))
    assert ask() == ("zoo.parts.Dense", True)
    (stored,) = (tmp_path / "cache").glob("*/*")
    stored.write_text("[1")
    assert ask() == ("zoo.parts.Dense", True)


def test_concurrent_questions(site: Path, tmp_path: Path):
    names = ["Net", "Dense", "Focal", "Lion", "Reverse", "Stream", "Boxes", "Fast"]
    with ThreadPoolExecutor(len(names)) as threads:
        found = list(threads.map(lambda name: types_of(tmp_path).describe(f"zoo.{name}").name, names))
    assert found == [f"zoo.parts.{name}" for name in names]


@pytest.mark.torch
def test_the_outline_has_every_layer_and_optimizer_of_torch():
    program = f"""
        import torch
        for home, base in ((torch.nn, torch.nn.Module), (torch.optim, torch.optim.Optimizer)):
            for name, value in vars(home).items():
                if isinstance(value, type) and issubclass(value, base):
                    assert f"{{home.__name__}}.{{name}}" in {list(PUBLIC_NAMES.values())}, name
    """
    assert run_on_torch(textwrap.dedent(program)).raised == []


@pytest.fixture(scope="module")
def real() -> InstalledTypes:
    assert PACKAGES.is_dir(), "run `make test-packages` first"
    return types_of(PACKAGES)


def test_lightning_module(real: InstalledTypes):
    found = real.describe("lightning.LightningModule")
    assert (found.kind, found.name) == ("class", "lightning.pytorch.core.module.LightningModule")
    assert MODULE in found.ancestors


def test_timm(real: InstalledTypes):
    assert real.describe("timm.create_model").returns == (MODULE,)
    assert real.describe("timm.optim.Lamb").ancestors == ("torch.optim.Optimizer",)
    assert real.describe("timm.layers.BatchNormAct2d").ancestors == ("torch.nn.BatchNorm2d", MODULE)
    assert real.describe("timm.data") == Installed("module", "timm.data")


def test_transformers(real: InstalledTypes):
    returns = real.describe("transformers.BertModel.from_pretrained").returns
    assert (returns[0], MODULE in returns) == ("transformers.models.bert.modeling_bert.BertModel", True)
    assert real.describe("transformers.Trainer") == Installed("class", "transformers.trainer.Trainer")


def test_an_auto_model_is_known_by_its_factory_since_a_table_picks_its_class(real: InstalledTypes):
    factory = "transformers.models.auto.auto_factory._BaseAutoModelClass.from_pretrained"
    assert real.describe("transformers.AutoModel.from_pretrained") == Installed("function", factory)


def test_the_table_has_every_attribute_of_torchs_layers():
    folder = Path(importlib.util.find_spec("torch").origin).parent / "nn/modules"
    names = set()
    for node in (node for path in folder.glob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))):
        match node:
            case ast.ClassDef(body=body):
                names |= {getattr(each, "name", "") for each in body if isinstance(each, ast.FunctionDef)}
                names |= {each.target.id for each in body if isinstance(each, ast.AnnAssign)}
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                names.add(node.attr)
            case ast.Call(func=ast.Attribute(attr="register_buffer" | "register_parameter")):
                names |= {each.value for each in node.args[:1] if isinstance(each, ast.Constant)}
    assert len(names) > 100
    assert {name for name in names if not may_be_layer_attribute(name)} == set()
