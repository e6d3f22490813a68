"""Seeded fuzzing of the readers. GRADSIGHT_FUZZ_RUNS makes it longer."""

import ast
import json
import os
import random

import pytest

from gradsight.source.content import decode_content
from gradsight.source.errors import UnreadableSource
from gradsight.source.file import parse_source
from gradsight.source.notebook import read_cells, replace_cells
from gradsight.source.stand_ins import UNPARSED
from tests.cli.project import notebook

pytestmark = pytest.mark.filterwarnings("ignore:invalid (escape|decimal|octal)")

RUNS = int(os.environ.get("GRADSIGHT_FUZZ_RUNS", "1000"))
PROGRAM = '''\
"""A model."""
import torch

@torch.no_grad()
def größe(net, *rest):
    for name, weight in net.named_parameters():
        try:
            total = weight.sum(
                dim=0,  # ) not a bracket
            )
        except ValueError:
            continue
    return {"é": total, 'b': f"{name!r}"}

class Net(torch.nn.Module):
    def forward(self, x):
        if x.dim() > 1 and \\
                self.training:
            x = x[0]
        elif x is None:
            raise TypeError
        else:
            with open("a") as stream: pass
        return x
'''
PIECES = [
    *"()[]{}'\"\\:=,.#@%!?\t\f\r\n é😀\0",
    "'''",
    "\n    ",
    "def ",
    "else",
    "try:",
    "lambda",
    "%%",
    "\ud800",
]


def mutated(chance, text):
    for _ in range(chance.randint(1, 5)):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(["", *PIECES]) + text[at + chance.choice([0, 0, 1, 3, 30]) :]
    return text


def assert_sound(source):
    """Every name is where its span says, unless it belongs to a stand-in."""
    stand_ins = {node.lineno for node in ast.walk(source.tree) if getattr(node, "id", "") == UNPARSED}
    for node in ast.walk(source.tree):
        if isinstance(node, ast.JoinedStr):  # whose parts have no true place before Python 3.12
            stand_ins.update(range(node.lineno, node.end_lineno + 1))
        elif isinstance(node, ast.Name) and node.lineno not in stand_ins:
            assert source.text(node) == node.id, source.content
    for problem in source.syntax_errors:
        line = source.lines[source.tree_line(problem.span.cell, problem.span.line) - 1]
        assert 1 <= problem.span.column <= problem.span.end_column <= len(line) + 1, source.content


def parses(text):
    try:
        ast.parse(text.replace("\0", "\ufffd").replace("\ud800", "\ufffd"), "<gradsight>")
    except (SyntaxError, ValueError):
        return False
    return True


def test_any_text_gives_a_tree_with_true_positions():
    chance = random.Random(0)
    for _ in range(RUNS):
        text = mutated(chance, PROGRAM)
        source = parse_source("/a.py", text)
        assert_sound(source)
        assert bool(source.syntax_errors) != parses(text.replace("\r\n", "\n")), text


def test_a_line_cut_anywhere_spares_the_other_definition():
    lines = PROGRAM.split("\n")
    function, net = (ast.dump(node, include_attributes=True) for node in ast.parse(PROGRAM).body[2:])
    for row in range(3, len(lines)):
        for column in range(1, len(lines[row])):
            text = "\n".join([*lines[:row], lines[row][:column], *lines[row + 1 :]])
            kept = [ast.dump(node, include_attributes=True) for node in parse_source("/a.py", text).tree.body]
            assert (net if row < 14 else function) in kept or row == 14, text


def test_any_notebook_is_read_or_refused():
    chance = random.Random(0)
    outcomes = set()
    for _ in range(RUNS // 2):
        document = json.loads(
            notebook(mutated(chance, "%%time\n!ls\n%time x = 1\ny?"), mutated(chance, PROGRAM))
        )
        if chance.random() < 0.3:
            holder = chance.choice([document, *document["cells"]])
            holder[chance.choice(list(holder))] = chance.choice(
                [None, 1, "x", [], [1], {}, {"kernelspec": 1}]
            )
        text = json.dumps(document, indent=chance.choice([None, 1, "\t"]))
        text = mutated(chance, text) if chance.random() < 0.3 else text
        try:
            cells = decode_content("/n.ipynb", text.encode(errors="surrogatepass"))
        except UnreadableSource as error:
            outcomes.add("refused")
            assert "\n" not in str(error)
            continue
        outcomes.add("read")
        assert_sound(parse_source("/n.ipynb", cells))
        edited = tuple(None if cell is None else mutated(chance, cell) for cell in cells)
        assert read_cells(replace_cells(text, edited)) == edited
    assert outcomes == {"read", "refused"}
