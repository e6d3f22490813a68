"""The two properties, as functions from a program to what is wrong."""

from __future__ import annotations

import ast
import itertools
from dataclasses import dataclass, field

from gradsight.engine.reports import Detail
from tests.harness.program import ENTRY, analyse
from tests.harness.real_torch import Run, run_on_torch
from tests.harness.syntax import statements

_OUTSIDE = """
import sys, types
sys.modules["outside"] = types.SimpleNamespace(opaque=lambda value: value, p={}, q={}, count={})
"""
_WORLDS = {"p": (True, False), "q": (True, False), "count": (1, 4)}  # an unknown loop is taken to run


@dataclass(frozen=True)
class Failure:
    kind: str
    line: int
    message: str


@dataclass
class Verdict:
    failures: list[Failure] = field(default_factory=list)
    facts: int = 0  # `requires_grad` and `is_leaf`, of each assignment that held a tensor
    decided: int = 0


def runs_of(source: str) -> list[Run]:
    """One for each value of the unknowns that the program reads."""
    names = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    worlds = itertools.product(*(values if name in names else values[:1] for name, values in _WORLDS.items()))
    watch = {(ENTRY, node.lineno) for node in statements(source).values()}
    return [run_on_torch(source, watch, setup=_OUTSIDE.format(*world), isolated=False) for world in worlds]


def without_what_raises(source: str) -> tuple[str, list[Run]]:
    """Drops statements until torch runs the rest, so that every claim about it can be judged."""
    runs = runs_of(source)
    while raised := [raised for run in runs for raised in run.raised]:
        lines = source.splitlines()
        statement = statements(source)[raised[0].places[0][1]]
        lines[statement.lineno - 1 : statement.end_lineno] = [" " * statement.col_offset + "pass"]
        source = "\n".join(lines) + "\n"
        runs = runs_of(source)
    return source, runs


def _simple_statements(source: str) -> set[tuple[str, int]]:
    return {(ENTRY, node.lineno) for node in statements(source).values() if not hasattr(node, "body")}


def judge_claims(source: str, runs: list[Run]) -> Verdict:
    """Of a program that raises nothing: each definite fact holds, and no statement that ran has an error."""
    analysis = analyse(source, Detail.ASSIGNMENTS)
    verdict = Verdict()
    for place, index in sorted({site for run in runs for site in run.seen}):
        if isinstance(statements(source)[place[1]], ast.Expr):
            continue
        said = analysis.state(place, index)
        verdict.facts += 2
        verdict.decided += sum(said[fact] != "unknown" for fact in ("requires_grad", "is_leaf"))
        for wrong in sorted({text for run in runs for text in run.contradictions(place, said, index)}):
            verdict.failures.append(Failure(f"wrong {wrong.partition('=')[0]}", place[1], wrong))
    simple = _simple_statements(source)
    for error in analysis.errors:
        if any(analysis.places(error) & simple <= run.finished for run in runs):
            verdict.failures.append(Failure(f"false {error.rule}", error.primary.span.line, error.message))
    return verdict


def values_in(source: str) -> list[ast.expr]:
    """What can be made opaque: each assigned value, and each read of a variable."""
    nodes = list(ast.walk(ast.parse(source)))
    variables = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    reads = (node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
    assigned = (node.value for node in nodes if isinstance(node, ast.Assign))
    return [*(node for node in reads if node.id in variables), *assigned]


def made_opaque(source: str, value: ast.expr) -> str:
    return replaced(source, value, f"opaque({ast.unparse(value)})")


def replaced(source: str, value: ast.expr, text: str) -> str:
    lines = source.splitlines()
    line = lines[value.lineno - 1]
    lines[value.lineno - 1] = line[: value.col_offset] + text + line[value.end_col_offset :]
    return "\n".join(lines) + "\n"


def judge_opacity(source: str, runs: list[Run]) -> list[Failure]:
    """A program that raises nothing gives no finding that it would not give without its calls of `opaque`.

    An opaque test keeps dead code alive, so only statements that ran in every world count. The same fault may
    move to its next occurrence, or be put down to another cause, so a finding is new only if both its rule
    and its places are.
    """
    plain = analyse(source.replace("opaque(", "("), Detail.FINDINGS)
    rules = {finding.rule for finding in plain.alarms}
    places = {place for finding in plain.alarms for place in plain.places(finding)}
    opaque = analyse(source, Detail.FINDINGS)
    return [
        Failure(f"added {finding.rule}", finding.primary.span.line, finding.message)
        for finding in opaque.alarms
        if finding.rule not in rules
        and not opaque.places(finding) & places
        and all(opaque.places(finding) & _simple_statements(source) <= run.finished for run in runs)
    ]
