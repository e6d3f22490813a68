"""Edits keep what they do not mean to change, and are refused where that is not possible."""

import ast
import random

import pytest

from gradsight.probe.positions import follow
from gradsight.rules.editing import expressions, names, statements
from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.source.differences import edits_between
from gradsight.source.editing import apply_edits
from gradsight.source.file import parse_source
from gradsight.source.store import SourceStore


def find(content, text):
    source = parse_source("/main.py", content)
    return [spot for spot in SyntaxNode.top(source).walk((ast.stmt, ast.expr), True) if spot.text == text][-1]


def keyword(spot):
    return expressions.set_keyword(spot, "k", "1")


def enclose(spot):
    return statements.enclose([spot.statement, *spot.later], "with m:")


def insert(spot):
    return statements.insert_after(spot, "if a:", "\tb")


CASES = [
    ("f(a + b)", "a + b", lambda spot: expressions.append(spot, ".d()"), "f((a + b).d())"),
    ("f(p for p in q)", "(p for p in q)", lambda s: expressions.wrap_in_call(s, "g"), "f(g(p for p in q))"),
    ("f()", "f()", keyword, "f(k=1)"),
    ("f((a + b))", "f((a + b))", keyword, "f((a + b), k=1)"),
    ("f(a, k=0)", "f(a, k=0)", keyword, "f(a, k=1)"),
    ("f(a for a in b)", "f(a for a in b)", keyword, None),
    ("f((a), k=0, z=1)", "f((a), k=0, z=1)", lambda s: expressions.drop_keyword(s, "k"), "f((a), z=1)"),
    ("2 * f(a + b, c)", "f(a + b, c)", expressions.unwrap, "2 * (a + b)"),
    ("x = f(a,  # why\n  c)", "f(a,  # why\n  c)", expressions.unwrap, None),
    ("'é' + (a + b).item()", "(a + b).item()", expressions.drop_suffix, "'é' + (a + b)"),
    ("def f():\n\tx  # c\n", "x", insert, "def f():\n\tx  # c\n\tif a:\n\t\tb\n"),
    ("x\r\ny\r\n", "x", insert, "x\r\nif a:\r\n    b\r\ny\r\n"),
    ("if c: x", "x", insert, None),
    ("x; y", "x", insert, None),
    ("if c:\n  x\n\n  # c\n  y\n", "x", enclose, "if c:\n  with m:\n    x\n\n    # c\n    y\n"),
    ("x\ny = '''a\nb'''", "x", enclose, None),
    ("with m:\n    x\n    y\n", "y", lambda spot: statements.lift([spot.statement]), "with m:\n    x\ny\n"),
    ("with m:  # why\n    x\n", "x", lambda spot: statements.lift([spot.statement]), None),
    ("x  # why\ny\n", "x", statements.remove, "# why\ny\n"),
    ("for a in b:\n    x\n", "x", statements.remove, "for a in b:\n    pass\n"),
    (("a\nx", None, "b"), "x", statements.remove, ("a", None, "b")),
    (("a", "x  # c\nb"), "x", lambda s: statements.move(s, after=s.later[0]), ("a", "b\nx  # c")),
]


@pytest.mark.parametrize(("before", "text", "edit", "after"), CASES)
def test_edit(before, text, edit, after):
    edits = edit(find(before, text))
    assert (edits and apply_edits(before, edits)) == after


@pytest.mark.parametrize(
    ("imports", "spelling"),
    [
        ("import torch", "torch.nn.Parameter"),
        ("import torch as th", "th.nn.Parameter"),
        ("import torch.optim", "torch.nn.Parameter"),
        ("import torch\nimport torch.nn as layers", "layers.Parameter"),
        ("from torch.nn import Parameter as P", "P"),
    ],
)
def test_names_follow_the_imports(imports, spelling):
    assert names.spell(find(f"{imports}\nx", "x"), "torch.nn.Parameter") == (spelling, [])


def test_a_missing_import_is_added_after_what_must_come_first():
    start = '"""Doc."""\nfrom __future__ import annotations\n'
    text = start + "from torch import nn\nx"
    name, edits = names.spell(find(text, "x"), "torch.stack")
    assert (name, apply_edits(text, edits)) == (
        "torch.stack",
        start + "import torch\nfrom torch import nn\nx",
    )


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda spot: expressions.append(spot, ".d()"), "f(x).d()"),
        (lambda spot: expressions.wrap_in_call(spot, "g"), "g(f(x))"),
        (lambda spot: statements.enclose([spot.statement], "with m:"), "f(x)"),
        (lambda spot: statements.insert_after(spot, "z"), "f(x)"),
        (lambda spot: statements.move(spot, before=spot.earlier[0]), "f(x)"),
    ],
)
def test_a_watched_place_is_found_again_after_an_edit(edit, expected):
    text = "a\ny = f(x)\nb\n"
    spot = find(text, "f(x)")
    edits = edit(spot)
    assert (
        parse_source("/main.py", apply_edits(text, edits)).text_at(follow(spot.span, "f(x)", edits))
        == expected
    )


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_edits_between_two_texts_lead_from_one_to_the_other(line_end):
    chance = random.Random(0)
    words = ["a = 1", "a = 12", "    a = 1", "b()", "b().c()", ""]
    for _ in range(300):
        old, new = (["top", *chance.choices(words, k=chance.randint(1, 6))] for _ in range(2))
        before, after = (SourceStore({"/main.py": line_end.join(lines)}) for lines in (old, new))
        edits = edits_between(before, after, ["/main.py"])
        assert apply_edits(line_end.join(old), edits) == line_end.join(new)
