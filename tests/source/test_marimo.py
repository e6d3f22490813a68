"""marimo notebooks. The orders and the refusals are those of marimo 0.26."""

import ast
import random
from textwrap import indent

import pytest

from gradsight.source.file import parse_source
from tests.cli.project import BUG, RULE, Project
from tests.source.test_fuzzing import RUNS, mutated

MAKE = "import torch\nstart = torch.ones(2, requires_grad=True)\ntrial = start * 2"
TRAIN = "loss = trial.sum()\nloss.backward()"


def cell(body, decorator="@app.cell", header="def _():"):
    return f"{decorator}\n{header}\n{indent(body, '    ')}\n    return\n"


def marimo(*parts):
    cells = (part if part.startswith(("@app", "with app", "app.")) else cell(part) for part in parts)
    end = 'if __name__ == "__main__":\n    app.run()\n'
    return "\n".join(['import marimo\n\napp = marimo.App(width="medium")\n', *cells, end])


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


def marked(project, text):
    """Each finding's rule and line of code."""
    lines = text.split("\n")
    return [(rule, lines[line - 1].strip()) for _, line, rule in project.write({"n.py": text}).found("n.py")]


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        (["c = b", "b = a", "a = 1"], [2, 1, 0]),
        (["b = a", "c = 1", "a = 1", "d = 1"], [1, 2, 0, 3]),
        (["def f(): return a", "a = 1"], [1, 0]),
        (["def f(a): return a", "a = 1"], [0, 1]),
        (["b = [a for a in [1]]", "a = 1"], [0, 1]),
        (["class C:\n    a = 1\n    def m(self): return a", "a = 1"], [1, 0]),
        (["f'{a}'", "import os as a"], [1, 0]),
        (["try: pass\nexcept Exception as a: a", "a = 1"], [0, 1]),
        (["_a", "_a = 1", "_a = 2"], [0, 1, 2]),
        (["a = 1", "del a", "b = a"], [0, 2, 1]),
    ],
)
def test_cells_run_in_the_order_of_their_data_flow(cells, order):
    source = parse_source("/n.py", marimo(*(f"{number}\n{body}" for number, body in enumerate(cells))))
    assert not source.syntax_errors
    firsts = [block.body[0] for block in source.tree.body[2:-1]]
    assert [int(source.text(statement)) for statement in firsts] == order


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["a = 1", "a += 1"], "`a` is defined in another cell too"),
        (["for a in []: pass", "import a.b"], "`a` is defined in another cell too"),
        (["a = b", "b = a"], "`b` comes from a cycle"),
        (["if 1:\n    return\na = 1"], "only at the end of a cell"),
        (["a = 1", 'app._unparsable_cell(\n    r"""a = (""",\n    name="_"\n)\n'], "could not parse"),
        (["a = = 1"], "invalid syntax"),
    ],
)
def test_what_marimo_refuses_is_reported(cells, cause):
    (problem,) = parse_source("/n.py", marimo(*cells)).syntax_errors
    assert cause in problem.message


def test_another_library_s_app_is_a_plain_script():
    assert not parse_source("/n.py", marimo("a = 1").replace("marimo", "marimo_like")).is_marimo


def test_every_kind_of_cell_is_part_of_the_program(project):
    text = marimo(
        "with app.setup(hide_code=True):\n    import torch\n",
        cell(
            "await ready\nprint(loss, trial.grad)",
            "@app.cell(\n    hide_code=True\n)",
            "async def _(\n    x,\n):",
        ),
        TRAIN,
        "trial = Scale()(make())",
        "@app.function\ndef make():\n    return torch.ones(2, requires_grad=True)\n",
        "@app.class_definition(hide_code=True)\nclass Scale:\n    __call__ = lambda self, x: x * 2\n",
    )
    assert marked(project, text) == [(RULE, "print(loss, trial.grad)")]


def test_a_private_name_stays_in_its_cell(project):
    first = "import torch\n_w = torch.ones(2, requires_grad=True)\ndef weight():\n    return _w"
    second = "_w = torch.ones(2)\nweight().sum().backward()\n_w.numpy()\nweight().numpy()"
    assert marked(project, marimo(first, second)) == [("needs-detach", "weight().numpy()")]


def test_a_disabled_cell_and_those_after_it_do_not_run(project):
    again = cell("other = loss\nother.backward()", "@app.cell(disabled=True)")
    text = marimo(MAKE, TRAIN.replace("trial", "trial.exp()"), again, "other.backward()")
    expected = [("unchecked-cell", "@app.cell(disabled=True)"), ("unchecked-cell", "@app.cell")]
    assert marked(project, text) == expected


def test_importing_a_notebook_runs_no_cell(project):
    setup = "with app.setup:\n    import torch\n    weight = torch.ones(2, requires_grad=True)\n"
    user = "from n import weight\nweight.sum().backward()\nweight.numpy()\n"
    project.write({"n.py": marimo(setup, "weight.requires_grad_(False)"), "user.py": user})
    assert project.found() == [("user.py", 3, "needs-detach")]


def test_marimo_s_widgets_hide_nothing(project):
    loop = "for _scale in mo.status.progress_bar([mo.ui.slider(1, 3).value]):\n    _out = start * _scale"
    text = marimo("import marimo as mo", MAKE, f"mo.vstack([start])\n{loop}\n_out.numpy()")
    assert marked(project, text) == [("needs-detach", "_out.numpy()")]


@pytest.mark.torch
def test_fix_needs_no_marimo_and_imports_inside_a_cell(project):
    imports = "from torch import ones"
    cells = [
        "start.sub_(start.grad * loss.item())",
        TRAIN,
        "start = ones(2, requires_grad=True)\ntrial = start * 2",
    ]
    project.write({"n.py": marimo(*cells, imports)})
    assert "whole program" in project.run("fix").stdout
    cells[0] = f"import torch\nwith torch.no_grad():\n    {cells[0]}"
    assert (project.root / "n.py").read_text() == marimo(*cells, imports)


@pytest.mark.filterwarnings("ignore:invalid (escape|decimal|octal)")
def test_any_damage_gives_a_tree_with_true_places():
    chance = random.Random(0)
    private = "_é = 'ü'\ndef größe():\n    return _é"
    whole = marimo("with app.setup:\n    pass\n", "print(trial, 'é')", BUG, private, "_é = 1")
    for _ in range(RUNS // 2):
        source = parse_source("/n.py", text := mutated(chance, whole))
        written = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        assert len(source.lines) == len(written)
        for node in ast.walk(source.tree):
            if isinstance(node, ast.Name) and node.id == "trial" and not source.syntax_errors:
                span = source.span(node)
                assert written[span.line - 1][span.column - 1 : span.end_column - 1] == "trial", text
