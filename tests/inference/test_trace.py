"""A trace is frozen data that stands on its own."""

import dataclasses
import subprocess
import sys

import pytest

from gradsight.engine import entry, flow
from gradsight.engine.reports import Detail
from gradsight.trace.events import Backward
from gradsight.trace.serialisation import from_json, to_json
from tests.flow.flows import PROGRAMS, workspace
from tests.harness.program import analyse
from tests.harness.scoring import load_programs

SCRIPT = "import torch\ntorch.nn.Linear(2, 1)(torch.ones(2)).sum().backward()\n"


def told(program):
    analysis = analyse(program.files, Detail.EXPRESSIONS)
    return repr((analysis.findings, analysis.explanations)).replace(str(analysis.folder), "")


def test_a_trace_that_went_through_json_tells_the_same(monkeypatch):
    programs = [program for program in load_programs() if program.causes]
    direct, freeze = list(map(told, programs)), entry.freeze
    monkeypatch.setattr(entry, "freeze", lambda *log: from_json(to_json(freeze(*log))))
    assert list(map(told, programs)) == direct


@pytest.mark.parametrize("path", sorted(PROGRAMS.glob("*.py")), ids=lambda path: path.stem)
def test_a_trace_that_went_through_json_draws_the_same(path, monkeypatch):
    def drawn():
        analysis = workspace().analyse([path], Detail.EXPRESSIONS)
        tensors = [row.span for row in analysis.explanations if getattr(row.facts, "requires_grad", False)]
        lines = [row.span.line for row in analysis.backwards] + [tensors[-1].line]
        return analysis.backwards, [workspace().flow(str(path), line=line) for line in lines]

    direct, freeze = drawn(), entry.freeze
    for module in (entry, flow):
        monkeypatch.setattr(module, "freeze", lambda *log: from_json(to_json(freeze(*log))))
    assert drawn() == direct


def test_a_trace_cannot_be_changed(monkeypatch):
    traces, freeze = [], entry.freeze
    monkeypatch.setattr(entry, "freeze", lambda *log: traces.append(freeze(*log)) or traces[-1])
    analyse(SCRIPT)
    (backward,) = traces[0].of(Backward)
    with pytest.raises(dataclasses.FrozenInstanceError):
        backward.roots[0].requires_grad = False
    with pytest.raises(TypeError):
        backward.reach[backward.roots[0]] = None


def test_reading_a_trace_needs_neither_the_interpreter_nor_a_library():
    script = "import sys, gradsight.trace.serialisation; print(*sys.modules)"
    bare = subprocess.check_output([sys.executable, "-c", "import sys; print(*sys.modules)"], text=True)
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split()) - set(
        bare.split()
    )
    others = {name for name in loaded if name.partition(".")[0] not in sys.stdlib_module_names}
    assert {name for name in others if not name.startswith("gradsight.trace")} == {
        "gradsight",
        "gradsight.source",
        "gradsight.source.spans",
    }
