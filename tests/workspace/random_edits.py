"""Edits a project at random, and compares what the caches give after each edit with a fresh analysis.

A long run, on copies of any projects: `python -m tests.workspace.random_edits FOLDER… --seeds 20`.
"""

import argparse
import ast
import random
import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

from gradsight.engine.reports import Detail
from gradsight.project.settings import Options
from gradsight.results.explanations import TensorFacts
from gradsight.workspace import scheduler
from gradsight.workspace.memory_cache import MemoryCache
from gradsight.workspace.snapshot import Workspace

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
STATEMENTS = [
    "pass", "return", "yield", "raise NotImplementedError", "global {name}", "{name} = {name}.detach()",
    "{name} = {name} * 2", "{name}.requires_grad_(False)", "{name}.backward()", "{name}.append(1)",
    "self.{name} = None", "print({name})", "import torch", "torch.set_grad_enabled(False)",
    'note = """\n# {name}\n\n"""', "{name} = ({name}\n  # twice\n\n  * 2)", '"""{name}\n\nand more"""',
]  # fmt: skip
LAYOUT = ["", "# a note", "    # é", "\n\n", "# gradsight: ignore", '# """']


class Edits:
    """Each method changes `lines`. It raises `IndexError` if the file has nothing for it to change."""

    def __init__(self, chance, text):
        self.chance, self.lines = chance, text.split("\n")
        self.nodes = list(ast.walk(ast.parse(text)))

    def _pick(self, kinds, fits=lambda node: True):
        return self.chance.choice([node for node in self.nodes if isinstance(node, kinds) and fits(node)])

    def _statement(self):
        return self._pick((ast.Assign, ast.AugAssign, ast.Expr, ast.Return, ast.ImportFrom, ast.If))

    def _name(self, near):
        return self._pick(ast.Name, lambda name: abs(name.lineno - near.lineno) < 4).id

    def _insert(self, before, text):
        self.lines.insert(before.lineno - 1, " " * before.col_offset + text)

    def insert(self):
        place = self._statement()
        self._insert(place, self.chance.choice(STATEMENTS).format(name=self._name(place)))

    def delete(self):
        node = self._statement()
        self.lines[node.lineno - 1 : node.end_lineno] = [" " * node.col_offset + "pass"][
            : self.chance.randrange(2)
        ]

    def change(self):
        node = self._pick((ast.Call, ast.Constant), lambda node: node.lineno == node.end_lineno)
        line = self.lines[node.lineno - 1]
        old = line[node.col_offset : node.end_col_offset]
        new = self.chance.choice([f"{old}.detach()", f"({old})", f" {old}", "False", "3"])
        self.lines[node.lineno - 1] = line[: node.col_offset] + new + line[node.end_col_offset :]

    def move(self):
        node = self._pick((ast.Assign, ast.Expr, *FUNCTIONS))
        place = self._pick(ast.stmt, lambda other: other.col_offset == node.col_offset)
        moved = "\n".join(self.lines[node.lineno - 1 : node.end_lineno])
        self.lines[node.lineno - 1 : node.end_lineno] = [None] * (node.end_lineno - node.lineno + 1)
        self.lines.insert(place.lineno - 1, moved)
        self.lines = [line for line in self.lines if line is not None]

    def indent(self):
        row = self._statement().lineno - 1
        self.lines[row] = self.chance.choice(["    " + self.lines[row], self.lines[row].removeprefix("    ")])

    def add_layout(self):
        self.lines.insert(self.chance.randrange(len(self.lines)), self.chance.choice(LAYOUT))

    def remove_layout(self):
        del self.lines[
            self.chance.choice([n for n, text in enumerate(self.lines) if text.strip()[:1] in "#"])
        ]

    def comment(self):
        self.lines[self.chance.randrange(len(self.lines))] += self.chance.choice(["  # why", "  # é", " "])

    def docstring(self):
        first = self._pick((*FUNCTIONS, ast.ClassDef)).body[0]
        if isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant):
            del self.lines[first.lineno - 1 : first.end_lineno]
        self._insert(first, self.chance.choice(['"""Short."""', '"""Long.\n\n# More.\n"""', "'é'"]))

    def rename(self):
        name = self._pick((ast.Name, ast.Attribute, *FUNCTIONS))
        word = getattr(name, "id", None) or getattr(name, "attr", None) or name.name
        reach = self.chance.choice([0, 3, len(self.lines)])
        for row in range(max(0, name.lineno - 1 - reach), min(len(self.lines), name.lineno + reach)):
            self.lines[row] = re.sub(rf"\b{word}\b", f"{word}_2", self.lines[row])

    def signature(self):
        row = self._pick(FUNCTIONS).lineno - 1
        self.lines[row] = self.lines[row].replace("):", self.chance.choice([", extra=1):", ", more):"]))

    def decorate(self):
        self._insert(self._pick(FUNCTIONS), self.chance.choice(["@torch.no_grad()", "@staticmethod", "@odd"]))

    def break_syntax(self):
        self._insert(self._statement(), self.chance.choice(["x = (", "if y", "z.", '"""', "def f("]))


KINDS = [name for name in vars(Edits) if not name.startswith("_")] + ["insert", "change", "add_layout"]


def edit(chance, originals, path):
    """Changes the file, and names the change. Many put it back, so that the project keeps its sense."""
    if not path.exists() or chance.random() < 0.2:
        path.write_text(originals[path], "utf-8")
        return "restore"
    if chance.random() < 0.03:
        path.unlink()
        return "remove"
    kind = chance.choice(KINDS)
    try:
        edits = Edits(chance, path.read_text("utf-8"))
        getattr(edits, kind)()
    except (SyntaxError, IndexError):
        path.write_text(originals[path], "utf-8")
        return "restore"
    path.write_text("\n".join(edits.lines), "utf-8")
    return kind


def _flags(rows):
    tensors = (row for row in rows if isinstance(row.facts, TensorFacts))
    return {(row.span, row.is_target, row.facts.requires_grad, row.facts.is_leaf) for row in tensors}


def compare_after_edits(root, seed, steps):
    """Counts, by the kind of edit, the results that were carried over one."""
    chance, memory, carried = random.Random(seed), MemoryCache(), Counter()
    originals = {path: path.read_text("utf-8") for path in sorted(root.rglob("*.py"))}
    opened = chance.choice([path for path, text in originals.items() if "def " in text] or list(originals))
    on_disk = Options(jobs=1, cache=True, cache_folder=str(root / ".cache"), raise_crashes=True)
    options, kind, bring = Options(jobs=1, raise_crashes=True), "start", scheduler.brought_up_to_date

    def counting(result, sources):
        current = bring(result, sources)
        carried[kind] += current is not None and current is not result
        return current

    with mock.patch.object(scheduler, "brought_up_to_date", counting):
        for step in range(steps):
            where = f"seed {seed}, step {step}, after `{kind}`"
            fresh = Workspace(options).analyse([root])
            assert Workspace(on_disk).analyse([root]) == fresh, where
            assert Workspace(options, memory=memory).analyse([root]) == fresh, where
            if opened.exists():
                detail = Detail.ASSIGNMENTS if seed % 3 == 2 else Detail.EXPRESSIONS
                fresh = Workspace(options).analyse([opened], detail)
                if detail is Detail.EXPRESSIONS and fresh.explanations:
                    line = chance.choice(fresh.explanations).span.line
                    hover = Workspace(options, memory=memory).quick_hover(str(opened), 0, line)
                    assert _flags(hover) <= _flags(fresh.explanations), f"{where}, line {line}"
                assert Workspace(options, memory=memory).analyse([opened], detail) == fresh, where
            kind = edit(
                chance, originals, opened if chance.random() < 0.4 else chance.choice(list(originals))
            )
    return +carried


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--steps", type=int, default=20)
    given = parser.parse_args()
    for folder in given.folders:
        for seed in range(given.first_seed, given.first_seed + given.seeds):
            copy = Path(tempfile.mkdtemp(prefix="gradsight-edits-"))  # it stays if they differ
            shutil.copytree(folder, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git"))
            (copy / "gradsight.toml").touch()
            print(folder.name, seed, copy, end=" ", flush=True)
            print(dict(compare_after_edits(copy, seed, given.steps)))
            shutil.rmtree(copy)
