"""Each numbered line of tests/programs/torch-semantics.md: gradsight agrees with it or says unknown."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness.program import ENTRY, UNDECIDED, State, analyse
from tests.harness.real_torch import run_on_torch
from tests.harness.syntax import Place

START = """\
import copy, io
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
w = torch.tensor([1., 2., 3.], requires_grad=True)
h = w + 0
x = torch.ones(3)
m = nn.Linear(3, 1)
"""
LINE = re.compile(r"^(\d+)\. `(.*)` -> (?:\(at step (\d)\) )?(.*?)(?: \[warns: .*)?$", re.MULTILINE)
STATE = re.compile(r"requires_grad=(\w+), is_leaf=(\w+), grad_fn=(\w+)")
WORDS = {"True": "yes", "False": "no", "None": "none"}


@dataclass
class Behaviour:
    source: str
    states: dict[Place, State]
    raises: str = ""  # on its last statement
    about_flags: bool = False


def behaviour_of(code: str, last_step: str, outcome: str) -> Behaviour:
    *steps, last = code.split(" ;; ")[: int(last_step) if last_step else None]
    if re.match(r"\w+Error: ", outcome):
        return Behaviour(ast.unparse(ast.parse(START + "\n".join([*steps, last]))), {}, outcome.strip())
    lines = ast.unparse(ast.parse(START + "\n".join([*steps, f"result = {last}"]))).splitlines()
    if match := STATE.fullmatch(outcome):
        values = (WORDS.get(word, word) for word in match.groups())
        state = dict(zip(("requires_grad", "is_leaf", "grad_fn"), values, strict=True))
        return Behaviour("\n".join(lines), {(ENTRY, len(lines)): state}, about_flags=True)
    # A plain value shows through a tensor that requires grad exactly when the value is as listed.
    states = {}
    for test in conditions_on("result", ast.parse(outcome, mode="eval").body):
        lines.append(f"agrees = torch.ones(1, requires_grad=True) if {test} else torch.ones(1)")
        states[ENTRY, len(lines)] = {"requires_grad": "yes"}
    return Behaviour("\n".join(lines), states, about_flags="requires_grad" in last or "is_leaf" in last)


def conditions_on(name: str, value: ast.expr) -> list[str]:
    match value:
        case ast.Tuple(elts=parts) | ast.List(elts=[ast.Constant(value=bool()), *_] as parts):
            return [
                test for index, part in enumerate(parts) for test in conditions_on(f"{name}[{index}]", part)
            ]
        case ast.Constant(value=bool() as truth):
            return [name if truth else f"not {name}"]
        case ast.Constant(value=None):
            return [f"{name} is None"]
        case ast.Constant(value=constant):
            return [f"{name} == {constant!r}"]
    return [f"{name} is not None"]


LISTED = LINE.findall((Path(__file__).parents[1] / "programs/torch-semantics.md").read_text(encoding="utf-8"))
BEHAVIOURS = {number: behaviour_of(*rest) for number, *rest in LISTED}


def test_every_line_is_read():
    assert list(BEHAVIOURS) == [str(number) for number in range(1, 135)]


@pytest.mark.torch
@pytest.mark.parametrize("behaviour", BEHAVIOURS.values(), ids=BEHAVIOURS)
def test_torch_does_as_listed(behaviour: Behaviour):
    run = run_on_torch(behaviour.source, watch=behaviour.states)
    messages = [raised.message[: len(behaviour.raises) or None] for raised in run.raised]
    assert messages == ([behaviour.raises] if behaviour.raises else [])
    for place, state in behaviour.states.items():
        assert {fact: run.values(place, fact) for fact in state} == {f: {v} for f, v in state.items()}


@pytest.mark.parametrize("behaviour", BEHAVIOURS.values(), ids=BEHAVIOURS)
def test_gradsight_agrees_or_does_not_know(behaviour: Behaviour):
    analysis = analyse(behaviour.source)
    for place, state in behaviour.states.items():
        said = analysis.state(place)
        assert all(said[fact] in (value, "unknown") for fact, value in state.items()), (place, said)
    last = ENTRY, len(behaviour.source.splitlines())
    false_errors = [
        error for error in analysis.errors if not (behaviour.raises and last in analysis.places(error))
    ]
    assert false_errors == []


def is_decided(behaviour: Behaviour) -> bool:
    analysis = analyse(behaviour.source)
    asked = (
        (place, fact) for place, state in behaviour.states.items() for fact in state if fact != "grad_fn"
    )
    return all(analysis.state(place)[fact] not in UNDECIDED for place, fact in asked)


def test_most_lines_about_the_flags_are_decided():
    about_flags = {number: behaviour for number, behaviour in BEHAVIOURS.items() if behaviour.about_flags}
    undecided = [number for number, behaviour in about_flags.items() if not is_decided(behaviour)]
    assert len(undecided) <= 0.15 * len(about_flags), undecided
