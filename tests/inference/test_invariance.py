"""Comments, names, layout and the file that a definition stands in change no finding."""

import ast
import random
from collections import Counter
from itertools import filterfalse

import pytest

from gradsight.engine.reports import Detail
from gradsight.results.coverage import is_step_hint
from gradsight.source.editing import apply_edits
from tests.harness import rewriting
from tests.harness.program import ENTRY, analyse
from tests.harness.scoring import load_programs
from tests.inference.test_suites import CASES

PROGRAMS = {program.name: program.files for program in load_programs()}
PROGRAMS |= {name: case.files for name, case in CASES.items() if "packages" not in case.flags}
PROGRAMS = {name: files for name, files in PROGRAMS.items() if all(file.endswith(".py") for file in files)}


def findings(trees, finish=lambda text: text):
    """Each with the statement that it stands on. Every fix of every finding must give code that parses."""
    files = {name: finish(ast.unparse(tree)) for name, tree in trees.items()}
    analysis = analyse(files, Detail.FINDINGS)
    origins = {name: rewriting.origins(trees[name], text) for name, text in files.items()}
    found = Counter()
    # The hints on training steps are only settled once all entry files are compared, in `workspace`.
    for finding in filterfalse(is_step_hint, analysis.findings):
        file, line = analysis.place(finding.primary.span)
        found[finding.rule, finding.severity.value, origins[file][line]] += 1
        for fix in finding.fixes:
            for name, text in files.items():
                ast.parse(
                    apply_edits(text, [e for e in fix.edits if e.span.path == str(analysis.folder / name)])
                )
    return found


@pytest.mark.parametrize("name", PROGRAMS)
def test_findings_stay_the_same(name):
    chance, trees = random.Random(name), rewriting.parsed(PROGRAMS[name])
    expected = findings(trees)

    rewriting.rename(trees, chance)
    reworded = findings(trees, lambda text: rewriting.with_comments(text, chance))
    assert reworded == expected

    trees = rewriting.parsed(PROGRAMS[name])
    if ENTRY in trees and rewriting.move_into_package(trees):
        assert findings(trees) == expected


def test_the_rewrites_do_rewrite():
    trees = rewriting.parsed(
        {ENTRY: "class Log:\n def add(self, x):\n  self.total = x\nlog = Log()\nlog.add(1)"}
    )
    rewriting.rename(trees, random.Random(0))
    text = rewriting.with_comments(ast.unparse(trees[ENTRY]), random.Random(0))
    assert not {"Log", "add", "total", "log", "x"} & {
        getattr(node, field, None) for node in ast.walk(ast.parse(text)) for field in ("id", "attr", "name")
    }
    assert text.count("#") >= 5
    assert rewriting.move_into_package(trees) and "class" not in ast.unparse(trees[ENTRY])
