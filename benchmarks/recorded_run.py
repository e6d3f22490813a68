"""Runs a script on real torch with its long loops cut short, and records what each assignment held."""

from __future__ import annotations

import ast
import builtins
import itertools
import json
import os
import runpy
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch._dynamo  # every optimizer imports it, so pay once, before forking

HOOK = "__recorder__"
TRAINING_PASSES = 2  # carried state shows on the second pass
OTHER_PASSES = 2000  # high enough that a loop which builds or runs a model's layers is never cut
FACTS = ("requires_grad", "is_leaf", "grad_fn")

Site = tuple[str, int, str]  # file, line of the target, its source text
Observed = dict[str, set[object]]  # for each fact, every value that it had


@dataclass(frozen=True)
class Run:
    error: str  # empty when the script ran to its end
    sites: dict[Site, Observed]


def run_recorded(script: Path, import_path: Sequence[Path], seconds: int) -> Run:
    """Rewrites the Python files of the script's folder, so give it a copy."""
    for path in script.parent.rglob("*.py"):
        try:
            tree = ast.parse(path.read_bytes())
        except (SyntaxError, ValueError):
            continue  # the run fails if it needs this file
        tree = _Instrumenter(path.relative_to(script.parent).as_posix()).visit(tree)
        path.write_text(ast.unparse(tree), encoding="utf-8")
    with tempfile.TemporaryFile("w+") as report:
        sys.stdout.flush()
        if (child := os.fork()) == 0:
            try:
                signal.alarm(seconds)
                json.dump(_execute(script, import_path), report)
                report.flush()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        report.seek(0)
        error, rows = json.loads(report.read() or '["killed or timed out", []]')
    sites: dict[Site, Observed] = {}
    for file, line, name, *values in rows:
        for fact, value in zip(FACTS, values, strict=True):
            sites.setdefault((file, line, name), {}).setdefault(fact, set()).add(value)
    return Run(error, sites)


class _Recorder:
    def __init__(self) -> None:
        self.rows: set[tuple[object, ...]] = set()
        self.backward_calls = 0
        self._backward = torch.autograd.backward

    def see(self, file: str, line: int, name: str, value: object) -> None:
        if isinstance(value, torch.Tensor):
            grad_fn = type(value.grad_fn).__name__ if value.grad_fn else None
            self.rows.add((file, line, name, value.requires_grad, value.is_leaf, grad_fn))

    def backward(self, *arguments: object, **options: object) -> None:
        self.backward_calls += 1
        self._backward(*arguments, **options)

    def capped(self, items: Iterable[object] | None = None) -> Iterator[object]:
        trained = 0
        for item in itertools.islice(itertools.count() if items is None else items, OTHER_PASSES):
            before = self.backward_calls
            yield item
            trained += self.backward_calls > before
            if trained == TRAINING_PASSES:
                return


def _execute(script: Path, import_path: Sequence[Path]) -> tuple[str, list[tuple[object, ...]]]:
    recorder = _Recorder()
    setattr(builtins, HOOK, recorder)
    torch.autograd.backward = recorder.backward
    torch.set_num_threads(1)
    torch.manual_seed(0)
    silence = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(silence, descriptor)
    os.chdir(script.parent)
    sys.path[:1] = map(str, (script.parent, *import_path))
    sys.argv = [str(script)]
    error = ""
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as stop:
        error = f"exit {stop.code}" if stop.code else ""
    except Exception as failure:
        error = traceback.format_exception_only(failure)[-1].strip()
    return error, list(recorder.rows)


class _Instrumenter(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self.file = file

    def visit_For(self, node: ast.For) -> ast.AST:
        node.iter = ast.parse(f"{HOOK}.capped(({ast.unparse(node.iter)}))", mode="eval").body
        return self.generic_visit(node)

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        if node.orelse:
            return node
        text = f"for __pass__ in {HOOK}.capped():\n if not ({ast.unparse(node.test)}): break"
        loop = ast.parse(text).body[0]
        loop.body += node.body
        return loop

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        return [node, *(call for target in node.targets for call in self._records(target))]

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        return [node, *self._records(node.target)]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        return [node, *(self._records(node.target) if node.value else [])]

    def _records(self, target: ast.expr) -> list[ast.stmt]:
        name = ast.unparse(target)
        match target:
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                return [call for part in parts for call in self._records(part)]
            case ast.Name(id="_") | ast.Attribute(attr="data" | "grad"):
                return []
            case ast.Name() | ast.Attribute(value=ast.Name()):
                return ast.parse(f"{HOOK}.see({self.file!r}, {target.lineno}, {name!r}, {name})").body
        return []
