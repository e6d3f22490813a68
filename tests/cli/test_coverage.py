"""`check` says which training steps it could not follow, and `explain` why a fact is unknown."""

import sys

import pytest

from gradsight.project.settings import Options
from gradsight.results.coverage import is_step_hint
from gradsight.workspace.snapshot import Workspace
from tests.harness.program import analyse, written

IMPORTS = "import torch, lib\nfrom torch import nn\n"
KNOWN = "model = nn.Linear(2, 1)\n"
LOADED = "model = torch.load('model.pt').to('cpu')\n"
OPTIMIZER = "opt = torch.optim.SGD(model.parameters(), 0.1)\n"
LOOP = """\
for _ in range(9):
    opt.zero_grad()
    loss = model(torch.ones(2)).sum()
    loss.backward()
    opt.step()
"""
TRAIN = """\
import torch
def train(model, opt):
    for _ in range(9):
        opt.zero_grad()
        model(torch.ones(2)).sum().backward()
        opt.step()
"""
NET = """\
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 1)
    def forward(self, x):
        doubled = x * 2
        return self.layer(doubled)
"""
TRAINER = """\
import torch
class Trainer:
    def fit(self, model, opt):
        opt.zero_grad()
        model(torch.ones(2)).sum().backward()
        opt.step()
"""


def checked(files, named=None):
    """The step count, and for each hint the text at its place, its first cause and its help."""
    with written({"main.py": files} if isinstance(files, str) else files) as folder:
        workspace = Workspace(Options(python=sys.prefix, raise_crashes=True))
        analysis = workspace.analyse([folder / named if named else folder])

        def text(span):
            return workspace.sources.read(span.path).text_at(span)

        hints = [
            (text(hint.primary.span), text(cause.span), cause.message, hint.help.replace(f"{folder}/", ""))
            for hint in filter(is_step_hint, analysis.findings)
            for cause in (hint.related or (hint.primary,))[:1]
        ]
    return tuple(analysis.steps), hints


BY_HAND = LOOP.replace("opt.zero_grad", "model.zero_grad").replace(
    "opt.step()", "with torch.no_grad():\n        for p in model.parameters(): p -= 0.1 * p.grad"
)
FOLLOWED = {
    "a known model": KNOWN + OPTIMIZER + LOOP,
    "an unknown scheduler": KNOWN + OPTIMIZER + "rate = lib.Rate()\n" + LOOP + "    rate.step()\n",
    "unknown data": KNOWN + OPTIMIZER + LOOP.replace("torch.ones(2)", "lib.batch()"),
    "an update by hand": KNOWN + BY_HAND,
}


@pytest.mark.parametrize("body", FOLLOWED.values(), ids=FOLLOWED)
def test_a_step_that_is_followed_gets_no_hint(body):
    assert checked(IMPORTS + body) == ((1, 0), [])


LOST = {
    "a loaded model": (
        LOADED + OPTIMIZER + LOOP,
        ("opt.step()", "torch.load('model.pt')", "`model` comes from `torch.load`"),
    ),
    "an unknown optimizer": (
        KNOWN + "opt = lib.optimizer_for('name')\n" + LOOP,
        ("opt.step()", "lib.optimizer_for('name')", "`opt` comes from `lib.optimizer_for`"),
    ),
    "a model that is handed over": (
        KNOWN + "lib.prepare(model)\n" + OPTIMIZER + LOOP,
        ("opt.step()", "lib.prepare(model)", "it is handed to `lib.prepare`, which is not followed"),
    ),
    "an unknown loss": (
        KNOWN + OPTIMIZER + LOOP.replace("model(torch.ones(2)).sum()", "lib.loss(model(torch.ones(2)))"),
        ("opt.step()", "lib.loss(model(torch.ones(2)))", "`loss` comes from `lib.loss`"),
    ),
    "a hidden backward": (
        KNOWN + OPTIMIZER + LOOP.replace("loss.backward()", "lib.differentiate(loss)"),
        (
            "opt.step()",
            "lib.differentiate(loss)",
            "it is handed to `lib.differentiate`, which is not followed",
        ),
    ),
    "a hidden loop": (
        KNOWN + OPTIMIZER + "lib.fit(model, opt)\n",
        ("lib.fit(model, opt)",) * 2 + ("the optimizer is handed to `lib.fit`, which is not followed",),
    ),
}


@pytest.mark.parametrize(("body", "hint"), LOST.values(), ids=LOST)
def test_the_hint_points_to_where_sight_was_lost(body, hint):
    assert checked(IMPORTS + body) == (
        (1, 1),
        [(*hint, "watch a few real steps with `gradsight run main.py`")],
    )


def test_the_step_of_an_environment_is_no_training_step():
    assert checked(IMPORTS + "env = lib.make()\nfor _ in range(9):\n    env.step()\n") == ((0, 0), [])


@pytest.mark.parametrize("named", [None, "main.py", "loop.py"])
def test_a_caller_in_another_file_decides(named):
    def files(model):
        main = IMPORTS + "from loop import train\n" + model + OPTIMIZER + "train(model, opt)\n"
        return {"main.py": main, "loop.py": TRAIN, "pyproject.toml": "[tool.gradsight]\n"}

    assert checked(files(KNOWN), named) == ((1, 0), [])
    count, [(_, _, cause, advice)] = checked(files(LOADED), named)
    assert (count, cause) == ((1, 1), "`model` comes from `torch.load`")
    assert "`gradsight run main.py`" in advice


def test_a_step_with_no_caller_names_the_call_that_may_lead_there():
    _, [(_, _, cause, advice)] = checked({"trainer.py": TRAINER})
    assert "no caller is known" in cause
    assert "`gradsight run SCRIPT`" in advice
    main = IMPORTS + "from trainer import Trainer\nrunner = lib.build('Trainer')\nrunner.fit(1, 2)\n"
    _, [(_, _, cause, advice)] = checked({"trainer.py": TRAINER, "main.py": main})
    assert cause == "`runner` comes from `lib.build`, so it is not known whose `fit` is called"
    assert "`gradsight run main.py`" in advice


def test_the_summary_counts_the_steps_also_from_the_cache_and_in_parallel(project):
    project.write(
        {"good.py": IMPORTS + KNOWN + OPTIMIZER + LOOP, "lost one.py": IMPORTS + LOADED + OPTIMIZER + LOOP}
    )
    first, *others = (project.run("check", *words) for words in ([], [], ["--no-cache", "--jobs", "2"]))
    assert first.returncode == 0
    assert "`gradsight run 'lost one.py'`" in first.stdout
    summary = "Checked 2 files: no findings. 1 of 2 training steps could not be followed.\n"
    assert first.stdout.endswith(summary)
    assert [other.stdout for other in others] == [first.stdout] * 2
    assert project.run("check", "--ignore", "not-followed").stdout == summary
    assert project.run("check", "good.py").stdout == "Checked 1 file: no findings.\n"


def test_a_module_of_a_package_is_run_with_m(project):
    main = "from . import settings\n" + IMPORTS + LOADED + OPTIMIZER + LOOP
    project.write({"app/__init__.py": "", "app/settings.py": "", "app/train.py": main})
    assert "`gradsight run -m app.train`" in project.run("check").stdout


def explained(files, name):
    facts = next(row.facts for row in analyse(files).explanations if row.text == name and row.is_target)
    return [(label.span.line, label.message) for label in facts.why], facts.assumes


def test_an_unknown_fact_names_its_root_cause():
    why, _ = explained(
        IMPORTS + "table = torch.load('t.pt')\nrow = table['rows'].first\ny = torch.sin(row)\n", "y"
    )
    assert why[-1] == (3, "`table` comes from `torch.load`")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            LOADED + "model(torch.ones(2))\n",
            (4, "`model` comes from `torch.load`, so it is not known whose `forward` is called"),
        ),
        ("lib.fit(Net())\n", (4, "`Net` is handed to `lib.fit`, which is not followed")),
    ],
)
def test_a_fact_with_no_caller_names_the_call_that_was_lost(body, cause):
    why, assumes = explained({"net.py": NET, "main.py": IMPORTS + "from net import Net\n" + body}, "doubled")
    assert why[-1] == cause
    assert not any("no caller is known" in text for text in (*assumes, *(message for _, message in why)))
