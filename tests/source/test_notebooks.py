"""Kernels, notebook formats, unchecked cells, newer syntax, and `fix` on every form of notebook."""

import json
import sys

import pytest

from gradsight.rules.editing.nodes import SyntaxNode
from gradsight.rules.editing.statements import insert_before
from gradsight.source.content import decode_content
from gradsight.source.editing import apply_edits
from gradsight.source.errors import UnreadableSource
from gradsight.source.file import parse_source
from tests.cli.project import BUG, RULE, Project, notebook

DATABRICKS = "application/vnd.databricks.v1+notebook"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


def parsed(text):
    return parse_source("/n.ipynb", decode_content("/n.ipynb", text.encode()))


def format_3(*sheets):
    def code(text):
        return {"cell_type": "code", "input": text.splitlines(True), "language": "python", "outputs": []}

    title = {"cell_type": "heading", "level": 1, "source": ["A title"]}
    worksheets = [{"cells": [title, code(text)]} for text in sheets]
    return json.dumps({"metadata": {"name": ""}, "nbformat": 3, "worksheets": worksheets}, indent=1)


@pytest.mark.parametrize(
    "metadata",
    [
        {},
        {"kernelspec": {}, "language_info": None},
        {"kernelspec": {"language": "", "name": "pysparkkernel"}, "language_info": {"name": "pyspark"}},
        {"kernelspec": {"name": "python3", "display_name": "Python 3"}, "colab": {}},
        {"kernelspec": {"name": "r-and-d"}},
        {"kernelspec": {"language": "sage", "name": "sagemath"}, "language_info": {"name": "python"}},
        {"kernelspec": {"language": "our-own"}},
        {"language_info": {"name": "IPython3"}},
        {DATABRICKS: {"language": "python"}},
    ],
)
def test_python_is_read_under_any_name(metadata):
    source = parsed(notebook("%pwd\n" + BUG, **metadata))
    assert (len(source.tree.body), source.unchecked, source.syntax_errors) == (6, (), ())


def test_a_cell_may_switch_to_python():
    source = parsed(notebook("select 1", "%python\n" + BUG, **{DATABRICKS: {"language": "sql"}}))
    assert [source.span(statement).cell for statement in source.tree.body] == [2] * 5


@pytest.mark.parametrize(
    ("cell", "language", "cause"),
    [
        ("%%writefile train.py\nx = 1", "python", "`%%writefile`"),
        ("%%python\nx = 1", "python", "`%%python`"),
        ("%%mine -a\nx = f(1)", "python", "`%%mine`"),
        ("%%bash\npython - <<EOF\nimport torch\nEOF", "python", "`%%bash`"),
        (BUG, "R", "its language is R"),
        ("y = x^2", "sage", "its language is sage"),
        ("R.<x> = QQ[]", "sage", "its language is sage"),
        (
            {"cell_type": "code", "source": BUG, "metadata": {"vscode": {"languageId": "sql"}}},
            "python",
            "sql",
        ),
        ("%%bash\nls", "python", None),
        ("%%writefile notes.txt\nx = 1", "python", None),
        ("%%markdown\nimport torch", "python", None),
        ("%md Notes\nIt's prose.", "python", None),
        ("x <- f(1)", "R", None),
        ("x = f(1)", "julia", None),
    ],
)
def test_unread_python_is_named(cell, language, cause):
    source = parsed(notebook(cell, kernelspec={"language": language}))
    assert not source.syntax_errors
    assert [cause in problem.message for problem in source.unchecked] == [True] * bool(cause)


def test_a_cell_of_an_unknown_type_is_passed_over_unless_it_holds_python():
    assert parsed(notebook({"cell_type": "chart"}, BUG)).tree.body
    with pytest.raises(UnreadableSource, match="cell 1 holds Python"):
        parsed(notebook({"cell_type": "Code", "source": BUG}))


def test_check_says_what_it_left_out_and_claims_nothing_about_it(project):
    head, _, read = BUG.rpartition("print")
    exported = "# Databricks notebook source\n# MAGIC %%time\n# MAGIC import torch\n"
    project.write({"n.ipynb": notebook(head, "%%mine\ntrial = start", "print" + read), "d.py": exported})
    done = project.run("check", "--output-format", "concise", "--select", RULE)
    hint = "hint[unchecked-cell]: this cell is not checked: its code is handed to"
    assert (done.returncode, done.stdout.splitlines()) == (
        0,
        [
            f"d.py:2:1: {hint} `%%time`",
            f"n.ipynb:cell 2:1:1: {hint} `%%mine`",
            "Checked 2 files: 2 hints.",
        ],
    )


def test_timeit_assigns_none_of_the_notebook_s_variables(project):
    make = "import torch\nw = torch.ones(2, requires_grad=True)\nloss = w.exp().sum()"
    timed = "loss = w.exp().sum()\nloss.backward()"
    files = {
        f"{name}.ipynb": notebook(make, f"%%{name}\n{timed}", "loss.backward()")
        for name in ("time", "timeit")
    }
    assert project.write(files).found() == [("time.ipynb", 1, "backward-twice")]


@pytest.mark.parametrize(
    ("code", "minor"),
    [
        ("try: pass\nexcept* OSError: pass", 11),
        ("a = b[*c]", 11),
        ("def first[T](a: T): pass", 12),
        ("type Pair = tuple[int, int]", 12),
        ("type Rows[T] = list[T]", 12),
        ('print(f"{row["loss"]}")', 12),
        ("print(f'{\"\\n\".join(rows)}')", 12),
        ("class Box[T = int]: pass", 13),
        ("type Rows[T: list[int] = list[int]] = T", 13),
        ('text = t"{a}"', 14),
        ("try: pass\nexcept OSError, ValueError: pass", 14),
    ],
)
def test_newer_syntax_is_named_as_a_possible_cause(code, minor):
    notes = [
        f"needs Python 3.{minor}," in problem.message for problem in parse_source("/a.py", code).syntax_errors
    ]
    assert notes[:1] == ([True] if sys.version_info < (3, minor) else [])


def test_other_syntax_errors_mention_the_version_only_if_it_could_matter(project):
    odd, indented = project.write({"a.py": "a = = 1\n", "b.py": "a = 1\n  b = 2\n"}).rows()
    assert odd["message"] == "invalid syntax" and f"Python 3.{sys.version_info.minor}" in odd["help"]
    assert not indented["help"]


def forms(program):
    """Each has the program's first two lines in one cell, and the rest in another."""
    *head, rest = program.split("\n", 2)
    head = "\n".join(head)

    def behind(prefix):
        return "".join(prefix + line for line in rest.splitlines(True))

    late = "from __future__ import annotations\nimport asyncio\nawait asyncio.sleep(0)\nfiles = {}"
    return {
        "cells.py": f"# %%\n!ls\n{head}\n# %%\nls *.py\n# %%\n%%time\n{rest}".replace("\n", "\r\n"),
        "indented.ipynb": notebook(head, "cd {root}", late, "files['é'] = !ls", behind("   ")),
        "old.ipynb": format_3(head, rest),
        "prompts.ipynb": notebook(head, behind(">>> ")),
    }


@pytest.mark.torch
def test_fix_edits_each_form_exactly(project):
    done = project.write(forms(BUG)).run("fix")
    fixed = forms(BUG.replace("clone()\n", "clone()\ntrial.retain_grad()\n"))
    assert {name: (project.root / name).read_bytes().decode() for name in fixed} == fixed, done.stdout
    assert done.stdout.count("whole program") == len(fixed)


def test_a_new_line_stays_in_its_cell():
    text = "# %%\nls *.py\n# %%\n# The gradient\nprint(w.grad)\n"
    *_, statement = SyntaxNode.top(parse_source("/a.py", text)).children()
    assert apply_edits(text, insert_before(statement, "f()")) == text.replace("# The", "f()\n# The")
