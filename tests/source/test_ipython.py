"""Cells against IPython's own transformer. GRADSIGHT_FUZZ_RUNS makes the random tests longer."""

import ast
import os
import random
import re

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from gradsight.source.file import parse_source
from gradsight.source.magics import AUTOMAGICS
from gradsight.source.stand_ins import UNPARSED

RUNS = int(os.environ.get("GRADSIGHT_FUZZ_RUNS", "1000"))

PYTHON = [
    "a = f(b)",
    "é = 'ü' + b  # why?",
    "rest = (a\n  % b)",
    "rest = a \\\n  % b",
    "same = (a\n  != b)",
    "f(a\n  , b)",
    "text = 'x = !ls'",
    "f(a, form='=%s?')",
    "text = '''\n!ls\n%time what?\n'''",
    "a %= b",
    "await f(a)",
    "lambda a=1: a",
    "...",
    "env.step(a)",
    "rm = cat",
    "# !ls",
    "",
]
MAGICS = [
    "%matplotlib inline",
    "% matplotlib inline",
    "%env A=1",
    "!echo don't (",
    "!!ls",
    "!pip install \\\n  torch \\\n  numpy",
    "%pip install -q 'torch>=2'",
    "files = !ls",
    "files =! ls",
    "d['a=b'] = !ls *.py",
    "é.ü, (b, c) = !ls",
    "d[f(k=1)] = %pwd",
    "d[\n  1] = !ls",
    "files: list = !ls \\\n  -l",
    "files = \\\n  !ls",
    "if a: files = !ls",
    "best = %timeit -o f(a)",
    "a = %time f(b)",
    "%time a = f(b)",
    "%time for a in b: f(a)",
    "%time a = 1 + \\\n  b",
    "%time !ls",
    "%time",
    "%timeit -n 10 -r3 f(a)",
    "%timeit a = f(b)",
    "%prun -s cumulative -q f(a)",
    "f?",
    "torch.ones??",
    "?torch.ones",
    "??f",
    "?",
    "a[0]?",
    "torch.*grad*?",
    "f(a).b?",
    "a = f?",
    "%time?",
    "%%time?",
    "/autocall a b",
    ",autocall a b",
    ";autocall a b",
]
AUTOMATIC = [
    "ls",
    "ls *.py",
    "ls -la ~",
    "cd {root}",
    "cd $root",
    "cd ..",
    "cd /content/drive/My Drive",
    "pwd",
    "time f(a)",
    "time a = f(b)",
    "timeit -n 3 f(a)",
    "pip install 'torch>=2' # first",
    "cat a.txt | head",
    "run train.py --lr 1",
    "who int",
    "history 1-3",
    "config A.b = 1",
    "exit",
]
BROKEN = [
    "a = (",
    "a = = 1",
    "print 1",
    "def f(:",
    "a b",
    "f(a)?",
    "a = 1; %time f()",
    "for a in b: !ls",
    "a = b = !ls",
    "a == !ls",
    "f(a=!ls)",
    "a = % 2",
    "a = $b",
    "lss *.py",
    "else: pass",
]


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("ipython"))
    return InteractiveShell(ipython_dir=folder, config=Config(HistoryManager={"enabled": False}))


def transformed(shell, cell):
    """None if IPython refuses it. The body of `%%time` is itself a cell."""
    try:
        tree = ast.parse(shell.transform_cell(cell))
    except SyntaxError:
        return None
    match tree.body:
        case [ast.Expr(ast.Call(ast.Attribute(attr="run_cell_magic"), [ast.Constant("time"), _, body]))]:
            return transformed(shell, body.value)
    return tree


def statements(tree):
    """The simple ones that involve no magic."""
    simple = (node for node in ast.walk(tree) if isinstance(node, ast.stmt) and not hasattr(node, "body"))
    return {text for text in map(ast.unparse, simple) if not re.search("get_ipython|autocall|exit", text)}


def assert_exact(source):
    """Each name is where its span says, and the text for the probe has the same tree."""
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Name) and UNPARSED not in source.code.lines[node.lineno - 1]:
            assert source.text(node) == node.id, source.content
    again = ast.parse(source.runnable)
    assert ast.dump(again, include_attributes=True) == ast.dump(source.tree, include_attributes=True)


def assert_accepted(shell, cell):
    theirs = transformed(shell, cell)
    assert theirs is not None, cell
    for content in (("import torch", cell), f"# %%\n%pwd\n# %%\n{cell}\n# %%\nlast = 1"):
        source = parse_source("/n", content)
        assert not source.syntax_errors, cell
        assert_exact(source)
        assert statements(theirs) <= statements(source.tree), cell


@pytest.mark.parametrize("cell", [*PYTHON, *MAGICS, *AUTOMATIC])
def test_what_ipython_accepts_is_accepted(shell, cell):
    assert_accepted(shell, cell)


@pytest.mark.parametrize("cell", [*BROKEN, "ls *.py\na = 1", "time f()\na = 1", "a = 1\n  b = 2"])
def test_what_ipython_refuses_is_reported(shell, cell):
    assert transformed(shell, cell) is None
    assert parse_source("/n.ipynb", (cell,)).syntax_errors
    assert parse_source("/n.py", f"# %%\n{cell}\n").syntax_errors


def test_every_line_magic_works_without_its_sign(shell):
    magics = shell.magics_manager.magics
    assert {*magics["line"]} - {*magics["cell"]} <= AUTOMAGICS


def indented(text, margin):
    return "\n".join(margin + line for line in text.split("\n"))


def random_cell(chance, broken):
    pieces = chance.choices(PYTHON + MAGICS, k=chance.randint(1, 4))
    if broken:
        pieces.insert(chance.randint(1, len(pieces)), chance.choice(BROKEN))
    elif chance.random() < 0.15:
        pieces = [chance.choice(AUTOMATIC)]
    for index in range(len(pieces)):
        if chance.random() < 0.2 and pieces[0] not in AUTOMATIC:
            pieces[index] = "for a in b:\n" + indented(f"{pieces[index]}\npass", chance.choice(["  ", "\t"]))
    text = "\n".join(pieces)
    if chance.random() < 0.1:
        text = "%%time\n" + text
    first, rest = chance.choice(
        [
            ("", ""),
            ("", ""),
            ("    ", "    "),
            (">>> ", "... "),
            ("  >>> ", "  >>> "),
            ("In [1]: ", "   ...: "),
        ]
    )
    return chance.choice(["", "\n"]) * (not first.strip()) + first + text.replace("\n", "\n" + rest)


def test_random_cells_agree_with_ipython(shell):
    chance = random.Random(0)
    outcomes = []
    for _ in range(RUNS):
        broken = chance.random() < 0.3
        cell = random_cell(chance, broken)
        accepted = transformed(shell, cell) is not None
        if accepted and not broken:  # IPython takes an open bracket and a later `f?` for one request
            assert_accepted(shell, cell)
        elif broken and not accepted:
            assert parse_source("/n.ipynb", (cell,)).syntax_errors, cell
        outcomes.append(accepted)
    assert RUNS / 2 < sum(outcomes) < RUNS * 0.8


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("%time a = f(b)", "a = f(b)"),
        ("time for a in b: f(a)", "for a in b:\n    f(a)"),
        ("a = %time f(b)", "a = f(b)"),
        ("%timeit -n 10 -r3 f(a)", "f(a)"),
        ("%prun -s cumulative -q a = f(b)", "a = f(b)"),
        ("%%timeit -n 1 a = 1\nf(a)", "a = 1\nf(a)"),
        ("#@title Train\n%%capture\n%%time\n  f(a)", "f(a)"),
        ("%python\nf(a)", "f(a)"),
        ("%sql select 1\nf(a)", f"{UNPARSED}()\nf(a)"),
        ("%sql\nselect * from t", ""),
        ("%timeit a = f(b)", f"{UNPARSED}(b, f)"),
        ("/f a b", f"{UNPARSED}(a, b, f)"),
        ("%%bash\necho don't", ""),
        ("%%mine\na = f(b)", f"a = {UNPARSED}(b, f)"),
    ],
)
def test_the_python_under_a_magic_is_kept(cell, expected):
    source = parse_source("/n.ipynb", (cell,))
    assert (ast.unparse(source.tree), source.syntax_errors) == (expected, ())


def test_a_variable_hides_the_magic_of_its_name():
    assert ast.unparse(parse_source("/n.ipynb", ("ls -a",)).tree) == f"{UNPARSED}()"
    assert ast.unparse(parse_source("/n.ipynb", ("ls = 1", "ls -a")).tree) == "ls = 1\nls - a"
    assert parse_source("/n.ipynb", ("import time", "time f()")).syntax_errors


def test_a_notebook_may_define_magics():
    assert parse_source("/n.ipynb", ("show a b",)).syntax_errors
    assert not parse_source("/n.ipynb", ("%alias show echo", "show a b")).syntax_errors


def test_an_error_behind_a_prefix_has_its_own_column():
    (problem,) = parse_source("/n.ipynb", (">>> a = 1\n>>> %time a = = 1",)).syntax_errors
    assert (problem.span.line, problem.span.column) == (2, 15)


@pytest.mark.parametrize(
    "marker",
    [
        *("# %%", "#%%", "# %% Train [markdown]", "# %%% A section", "#%% md", "# In[3]:", "# In[ ]:"),
        *("# <codecell>", "# COMMAND ----------", "# +", '# + tags=["parameters"]'),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_script_with_a_cell_marker_may_have_magics(marker, line_end):
    text = f"!pip install torch\n{marker}\nls *.py\n{marker}\n%%bash\necho don't\n{marker}\n  a = 1\n"
    source = parse_source("/a.py", text.replace("\n", line_end))
    assert not source.syntax_errors
    assert source.span(source.tree.body[-1])[1:] == (0, 8, 3, 8, 8)


@pytest.mark.parametrize("start", ["", "# 100%% sure", "'''\n# %%\n'''", "a = 1  # %%", "# -", "# + or -"])
def test_a_plain_script_may_not(start):
    (problem,) = parse_source("/a.py", f"{start}\n%matplotlib inline\n").syntax_errors
    assert problem.span.line == start.count("\n") + 2


def test_a_marker_may_stand_inside_a_block():
    text = "# %%\n!ls\ndef main():\n    # %%\n    a = 1\n# %%\n    return a\n"
    assert ast.unparse(parse_source("/a.py", text).tree.body[1]) == "def main():\n    a = 1\n    return a"
