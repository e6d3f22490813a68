"""Following installed code, and typing what is not followed, in a small package of the test's own."""

import os
import shutil

import pytest

from gradsight.engine.entry import analyse_entry
from gradsight.engine.merging import merge_explanations
from gradsight.engine.reports import Detail, EngineOptions
from gradsight.interp import installed_code
from gradsight.resolve import stored_calls
from gradsight.resolve.installed import InstalledTypes
from gradsight.source.store import SourceStore

LIBRARY = """
import dataclasses
import torch
from torch import nn
from . import native

open(__file__ + ".ran", "w")

class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(2, 2)
        self.head = nn.Linear(2, 2)

    def forward(self, x):
        return self.head(self.body(x))

class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Plain() for _ in range(8)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x

class Faulty(nn.Module):
    def __init__(self):
        super().__init__()
        self.used = nn.Linear(2, 2)
        self.layers = [nn.Linear(2, 2), nn.Linear(2, 2)]
        self.scale = nn.Parameter(torch.ones(1)).double()

    def forward(self, x):
        return torch.sqrt(torch.relu(self.layers[0](self.used(x)))) * self.scale

class Clipping(nn.Module):
    def forward(self, x):
        return x.clamp_(0, 1)

class Fused(Plain):
    def forward(self, x) -> torch.Tensor:
        return native.run(self, x)

class Endless(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = Endless(), Endless()

@dataclasses.dataclass
class Output:
    sample: torch.Tensor
    mask: torch.Tensor

class Compiled(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = Plain()
        native.prepare(self)

    def forward(self, x) -> Output: ...

    @torch.no_grad()
    def generate(self, x): ...

def load(name) -> Compiled:
    return native.load(name)
"""
START = "import torch, zoo\nx = torch.randn(3, 2)\n"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    package = folder / "lib/python3.12/site-packages/zoo"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from .parts import *\n")
    (package / "parts.py").write_text(LIBRARY)
    return folder


@pytest.fixture
def analyse(prefix, tmp_path):
    def run(source):
        path = str(tmp_path / "main.py")
        options = EngineOptions((), str(prefix), detail=Detail.EXPRESSIONS, focus=frozenset([path]))
        report = analyse_entry(path, SourceStore({path: START + source}), options)
        labels = [label for finding in report.findings for label in (finding.primary, *finding.related)]
        facts = {row.text: row.facts for row in merge_explanations([report]) if row.is_target}
        labels += [label for fact in facts.values() for label in getattr(fact, "why", ())]
        assert {label.span.path for label in labels} <= {path}
        assert not list(prefix.rglob("*.ran"))
        return report, facts

    return run


def test_the_parameters_of_an_installed_model_are_listed_at_the_users_call(analyse):
    _, facts = analyse("model = zoo.Plain()\nmodel.body.requires_grad_(False)\nsame = model\n")
    assert [one.name for one in facts["same"].trainable] == ["head.weight", "head.bias"]
    assert {(os.path.basename(one.span.path), one.span.line) for one in facts["same"].frozen} == {
        ("main.py", 3)
    }


def test_what_installed_code_does_wrong_by_itself_is_not_reported(analyse):
    report, facts = analyse("model = zoo.Faulty()\nout = model(x)\nout.sum().backward()\n")
    assert (report.findings, facts["out"].grad_fn) == ((), "MulBackward0")


def test_an_error_that_the_users_argument_causes_is_placed_at_the_call(analyse):
    report, _ = analyse("x.requires_grad_()\nzoo.Clipping()(x)\n")
    assert [(found.rule, found.primary.span.line) for found in report.findings] == [("inplace-on-leaf", 4)]


def test_a_call_that_is_repeated_from_a_summary_is_placed_at_its_own_line(analyse):
    calls = "".join(f"    {name} = model(x)\n" for name in "abcd")
    report, _ = analyse(f"model = zoo.Deep()\nwith torch.no_grad():\n{calls}d.sum().backward()\n")
    (finding,) = report.findings
    assert {label.span.line for label in finding.related} == {4, 8}


def test_a_forward_that_loses_sight_is_undone_and_the_fact_names_its_assumption(analyse):
    _, facts = analyse("model = zoo.Fused()\nout = model(x)\nweight = model.head.weight\n")
    assert (facts["out"].requires_grad, facts["weight"].requires_grad) == (True, True)
    assert facts["out"].assumes == ("the `forward` of `Fused` is an ordinary differentiable function",)


def test_a_constructor_over_budget_gives_a_symbolic_module(analyse):
    _, facts = analyse("model = zoo.Endless()\nafter = torch.ones(1, requires_grad=True) * 2\n")
    assert (facts["model"].class_name, facts["model"].complete) == ("Endless", False)
    assert facts["after"].requires_grad is True


@pytest.mark.parametrize(
    "made",
    [
        "model = zoo.Compiled()",
        "model = zoo.load('small')",
        "model: zoo.Compiled = torch.load('model.pt')",
        "def make() -> zoo.Compiled:\n    return torch.load('model.pt')\nmodel = make()",
    ],
)
def test_a_symbolic_module_has_what_its_class_declares(analyse, made):
    uses = "first = model(x).sample\nsecond = model(x).mask\n"
    uses += "drawn = model.generate(x)\ncode = model.encoder(x)\n"
    shown = "for each in (first, second, drawn, code):\n    each.detach()\n"
    _, facts = analyse(f"{made}\ntorch.optim.SGD(model.parameters())\n{uses}{shown}")
    flags = {name: facts[name].requires_grad for name in ("first", "second", "drawn", "code")}
    assert flags == {"first": True, "second": None, "drawn": False, "code": True}
    assert any("has trainable parameters" in assumption for assumption in facts["first"].assumes)


def test_a_result_holds_only_while_the_followed_files_are_unchanged(analyse, prefix):
    report, _ = analyse("model = zoo.Plain()\n")
    lookups = report.lookups._replace(described=())
    assert InstalledTypes(str(prefix), str(prefix), None).confirms(lookups)
    next(prefix.rglob("parts.py")).write_text(LIBRARY + "\n")
    assert not InstalledTypes(str(prefix), str(prefix), None).confirms(lookups)


BUILDER = """
def build(endless) -> nn.Module:
    return Endless() if endless else Plain()

def stack(width, frozen) -> nn.Module:
    model = Deep()
    model.layers.extend([Plain() for _ in range(24)])
    model.width = width
    if frozen:
        model.layers[0].requires_grad_(False)
    return model

CALLS = [0]

def counted() -> nn.Module:
    CALLS[0] += 1
    return stack(2, False).requires_grad_(CALLS[0] < 2)

def with_closure() -> nn.Module:
    model = stack(2, False)
    model.forward = lambda x: x
    return model
"""


@pytest.fixture
def tries(prefix, tmp_path, monkeypatch):
    """Analyses a program as a new process would, and gives its report and the number of calls it tried."""
    shutil.copytree(prefix, tmp_path / "env")
    (parts,) = (tmp_path / "env").rglob("parts.py")
    parts.write_text(LIBRARY + BUILDER)
    calls, attempt = [], installed_code.attempt
    monkeypatch.setattr(installed_code, "attempt", lambda *given: calls.append(1) or attempt(*given))

    def run(source):
        calls.clear()
        stored_calls._known.clear()
        path, cache = str(tmp_path / "main.py"), str(tmp_path / "cache")
        options = EngineOptions((), str(tmp_path / "env"), True, cache, Detail.EXPRESSIONS, frozenset([path]))
        return analyse_entry(path, SourceStore({path: START + source}), options), len(calls)

    run.parts = parts
    return run


def test_a_call_that_was_undone_is_not_tried_again_until_the_package_changes(tries):
    source = "model = zoo.build(True)\nwith torch.no_grad():\n    out = model(x)\nout.sum().backward()\n"
    (first, count), (second, again) = tries(source), tries(source)
    assert first.findings and (count, again) == (1, 0)
    assert second._replace(lookups=None) == first._replace(lookups=None)
    assert str(tries.parts) in dict(second.lookups.sources)
    tries.parts.write_text(tries.parts.read_text().replace("Endless() if endless else ", ""))
    assert tries(source)[1] == 3  # the constructor apart and, as it is short, in place; then `forward`


TRAINS = """\
parser = __import__("argparse").ArgumentParser()
parser.add_argument("--thaw", action="store_true")
for seed in range(int(input())):
    width = int(input())
    model = zoo.stack(width, frozen=not parser.parse_args().thaw) if input() else zoo.stack(width, True)
    first, last = model.layers[0].body.weight, model.layers[-1].head.weight
    optimizer = torch.optim.SGD(model.layers[1].parameters(), 0.1)
    out = model(x)
    out.sum().backward()
    optimizer.step()
    out.numpy()
"""


@pytest.mark.parametrize(
    "source", [TRAINS, "model = zoo.stack(2, False)\nout = model(x).numpy()\n"], ids=range(2)
)
def test_a_stored_model_gives_what_following_its_constructor_gives(tries, monkeypatch, source):
    (first, count), (second, again) = tries(source), tries(source)
    assert first.findings and again < count
    assert second == first
    monkeypatch.setattr(installed_code, "call_from_summary", lambda *_: None)
    in_place, _ = tries(source)
    assert in_place.explanations == first.explanations
    assert [one._replace(time=0) for one in in_place.findings] == [
        one._replace(time=0) for one in first.findings
    ]
    assert in_place.continuation.options == first.continuation.options


def test_each_call_of_a_stored_constructor_gives_a_model_of_its_own(tries):
    source = "a, b = zoo.stack(2, False), zoo.stack(2, False)\na.requires_grad_(False)\n"
    report, count = tries(source + "one = a.layers[0].body.weight\ntwo = b.layers[0].body.weight\n")
    facts = {row.text: row.facts for row in merge_explanations([report])}
    assert (count, facts["one"].requires_grad, facts["two"].requires_grad) == (1, False, True)


def test_a_stored_model_goes_when_the_package_changes(tries):
    source = "out = zoo.stack(2, False)(x).numpy()\n"
    assert tries(source)[0].findings
    tries.parts.write_text(
        tries.parts.read_text().replace("if frozen:", "model.requires_grad_(False)\n    if frozen:")
    )
    assert not tries(source)[0].findings


@pytest.mark.parametrize("name", ["counted", "with_closure"])
def test_a_call_that_leaves_more_than_a_model_is_followed_in_place(tries, name):
    source = f"zoo.{name}()\nout = zoo.{name}()(x).numpy()\n"
    (first, count), (second, again) = tries(source), tries(source)
    assert (count, again) == (4, 3)
    assert first == second and not first.findings


@pytest.mark.parametrize(
    ("other", "count"),
    [
        ("zoo.build(False)", 2),  # a short call is tried apart, and then in place
        ("zoo.build(bool(input()))", 1),
        ("zoo.build(x)", 1),
        ("zoo.Plain()\nzoo.build(True)", 3),
        ("zoo.build(x)\nzoo.build(True)", 2),
    ],
)
def test_a_call_with_other_arguments_or_after_another_one_is_tried(tries, other, count):
    tries("zoo.build(True)")
    assert tries(other)[1] == count
