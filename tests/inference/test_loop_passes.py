"""Loops take few passes, and claim nothing that further passes would contradict."""

import ast
from textwrap import dedent, indent

import pytest

from gradsight.interp import calls, loops
from gradsight.interp.liveness import dead_names, temporaries
from gradsight.results.explanations import GradPresence
from gradsight.source.file import parse_source
from tests.harness.program import analyse
from tests.inference.test_reuse import outcome

HEAD = """\
import torch
from outside import count, flag, rows
weight = torch.ones(2, requires_grad=True)
"""


@pytest.mark.parametrize(
    ("body", "dead"),
    [
        ("a = i; b = a", "a b"),
        ("b = a; a = i", "b"),
        ("a += 1", ""),
        ("if i: a = 1\nb = a", "b"),
        ("if i: a = 1\nelse: a = 2\nb = a", "a b"),
        ("if i: continue\nelse: a = 2\nb = a", "a b"),
        ("for a in i: b = a\nc = a", "b c"),
        ("with i as a: b = a\nc = b", "a b c"),
        ("try: a = i\nexcept E: pass\nb = a", "b"),
        ("read(); captured = i", ""),
    ],
)
def test_a_variable_is_dead_only_if_no_pass_can_read_its_last_value(body, dead):
    file = parse_source("a.py", f"def read(): return captured\nfor i in rows:\n{indent(body, '    ')}\n")
    loop = next(node for node in file.tree.body if isinstance(node, ast.For))
    assert dead_names(file, loop, file.tree) == {"i", *dead.split()}


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("pass", "a i"),
        ("return a", "i"),
        ("a += 1", "i"),
        ("else: print(i)", "a"),
        ("nonlocal a", "i"),
        ("return lambda: i", "a"),
        ("return locals()", ""),
    ],
)
def test_a_temporary_is_a_dead_variable_that_nothing_reads_after_the_loop(after, expected):
    loop = "for i in rows:\n        if i: continue\n        a = i; b = b + a"
    file = parse_source("a.py", f"def f():\n    {loop}\n    {after}\n")
    (function,) = file.tree.body
    assert temporaries(file, function.body[0], function) == expected.split()


def test_a_pass_does_not_join_its_temporaries_with_those_of_the_others():
    source = """\
        def step(parameters):
            for p in parameters:
                if flag(): continue
                own = p
                own.data.add_(1)
        parameters = [torch.ones(2, requires_grad=True) for _ in range(20)]
        step(parameters)
        first = parameters[0]
    """
    (first,) = (row.facts for row in analyse(HEAD + dedent(source)).explanations if row.text == "first")
    assert first.grad is GradPresence.NONE  # a join of so many would give their gradients up


def count_passes(source, monkeypatch):
    passes = []
    run_pass = loops._Loop.run_pass
    monkeypatch.setattr(loops._Loop, "run_pass", lambda *given: passes.append(1) or run_pass(*given))
    analyse(HEAD + source)
    return len(passes)


def test_nested_loops_over_data_do_not_multiply(monkeypatch):
    depth = 8
    nest = "".join(f"{'    ' * level}for i{level} in rows:\n" for level in range(depth))
    source = f"seen, total = [], 0\n{nest}{'    ' * depth}total += 1; seen.append([total])\n"
    assert count_passes(source, monkeypatch) <= depth**2


def test_nested_training_loops_do_not_multiply(monkeypatch):
    depth = 6
    nest = "".join(f"{'    ' * level}for i{level} in rows:\n" for level in range(depth))
    step = "optimizer.zero_grad(); loss = (weight * 2).sum(); loss.backward(); optimizer.step()"
    source = f"optimizer = torch.optim.SGD([weight])\n{nest}{'    ' * depth}{step}\n"
    assert count_passes(source, monkeypatch) <= depth**2


def test_a_loop_whose_passes_are_alike_is_not_unrolled(monkeypatch):
    assert count_passes("for _ in range(10): score = count * 2\n", monkeypatch) == 2


@pytest.mark.parametrize(
    ("setup", "step", "rule"),
    [
        ("", "if stage == 0: optimizer.zero_grad()\nweight.sum().backward()", "zero-grad"),
        (
            "shared = weight.exp()",
            "optimizer.zero_grad()\n(shared if stage else weight).sum().backward()",
            "twice",
        ),
        (
            "total = 0",
            "optimizer.zero_grad()\nloss = weight.exp().sum()\nloss.backward()\n"
            "total = total + (loss if stage else loss.item())",
            "history",
        ),
    ],
)
def test_a_bug_between_passes_is_found_where_only_a_later_run_of_the_loop_has_it(setup, step, rule):
    source = (
        f"{HEAD}for stage in (0, 1):\n    weight = torch.ones(2, requires_grad=True)\n"
        f"    optimizer = torch.optim.SGD([weight])\n    {setup}\n"
        f"    for row in rows:\n{indent(step, ' ' * 8)}\n        optimizer.step()\n"
    )
    assert [rule in finding.rule for finding in analyse(source).findings] == [True]
    assert not analyse(source.replace("in (0, 1)", "in (0,)")).findings


def test_a_graph_that_only_a_later_run_of_the_loop_shares_is_freed_twice():
    source = """
    optimizer = torch.optim.SGD([weight])
    for stage in (0, 1):
        shared = [weight.exp().detach(), weight.exp()][stage]
        for row in rows:
            optimizer.zero_grad()
            (shared * weight).sum().backward()
            optimizer.step()
    """
    assert [finding.rule for finding in analyse(HEAD + dedent(source)).findings] == ["backward-twice"]


def test_a_counter_that_is_stored_costs_no_further_pass(monkeypatch):
    source = """
    class State: pass
    state = State()
    for epoch in range(count):
        state.epoch = epoch
        rate = epoch * 2
        (weight * rate).sum().backward()
    """
    assert count_passes(dedent(source), monkeypatch) == 2


# Each function runs twice. The second time, its loop has a history; `result` is right only if the passes that
# it leaves out are allowed for.
@pytest.mark.parametrize(
    "body",
    [
        "late = False\nfor i in range(count): late = i > 3\nreturn weight if late else weight.detach()",
        "n = 0\nfor i in rows: n += 1; m = n * 2\nreturn weight if m > 2 else weight.detach()",
        "kept = []\nfor i in rows: kept.append(i)\nreturn weight if len(kept) > 1 else weight.detach()",
        "n, out = 0, torch.ones(2)\nwhile flag:\n    if n > 1: out.requires_grad_()\n    n += 1\nreturn out",
        "seen, out = False, torch.ones(2)\nfor i in rows:\n"
        "    if seen and source.requires_grad: out.requires_grad_()\n    seen = True\nreturn out",
        "n = 9\nfor i in rows: n -= 1\nreturn weight if n < 7 else weight.detach()",
        "a = b = torch.ones(2)\nfor i in rows: a, b = b, source\nreturn a",
        "a = b = 0\nfor i in rows:\n    if a > 2: b = 1\n    a += 1\nreturn weight if b else weight.detach()",
    ],
)
def test_a_loop_that_runs_again_allows_for_its_later_passes(body):
    source = f"{HEAD}def run(source):\n{indent(body, '    ')}\nrun(torch.ones(2))\nresult = run(weight)\n"
    facts = next(row.facts for row in analyse(source).explanations if row.text == "result")
    assert facts.requires_grad is not False


def test_a_stack_of_unknown_depth_gives_no_size_that_depends_on_the_depth():
    source = """
    stack = torch.nn.Sequential(*[torch.nn.MaxPool2d(2) for _ in range(count)])
    result = stack(torch.ones(1, 3, 64, 64))
    """
    rows = analyse(HEAD + dedent(source)).explanations
    assert next(row.facts.shape for row in rows if row.text == "result") == (1, 3, None, None)


RECORDS = """\
seen = []
def batches():
    for row in rows:
        for side in "abc":
            batch = {{"x": torch.ones(2), side: row}}
            {made}
            if flag(row):
                yield batch
optimizer = torch.optim.SGD([weight])
for batch in batches():
    x = batch["x"]
    {used}
    optimizer.zero_grad(); loss = (batch["x"] * weight).sum(); loss.backward(); optimizer.step()
last = seen[-1]["x"]
"""


@pytest.mark.parametrize(
    ("made", "used", "is_merged"),
    [
        ("pass", "pass", True),
        ("pass", "batch['x'] = x * weight", True),
        ("pass", "x.requires_grad_()", True),
        ("pass", "if 'c' in batch: (x * weight).numpy()", True),
        ("if side == 'b': batch['x'] = weight * 2", "pass", False),
        ("seen.append(batch)", "batch['x'] = x * weight", False),
    ],
)
def test_a_generators_records_of_data_are_merged_without_a_change(made, used, is_merged, monkeypatch):
    source = RECORDS.format(made=made, used=used)
    merged, passes = outcome(HEAD + source), count_passes(source, monkeypatch)
    monkeypatch.setattr(calls, "merge_records", lambda *given: None)
    assert outcome(HEAD + source) == merged
    assert (count_passes(source, monkeypatch) > passes) is is_merged


def test_the_counter_of_an_inner_loop_calls_for_no_further_pass(monkeypatch):
    loop = "for a in rows:\n    if flag(a):\n        for j, row in enumerate(rows): pass\n        print({})\n"
    assert count_passes(loop.format("j"), monkeypatch) == count_passes(loop.format("0"), monkeypatch)


@pytest.mark.parametrize(("odd", "flag"), [("torch.ones(2)", False), ("weight * 2", None)])
def test_any_entry_of_a_long_table_of_tensors_may_be_picked(odd, flag):
    table = ", ".join(f"{key}: {odd if key == 30 else 'torch.ones(2)'}" for key in range(60))
    rows = analyse(f"{HEAD}table = {{{table}}}\npicked = table[count()]\n").explanations
    assert [row.facts.requires_grad for row in rows if row.text == "picked"] == [flag]
