"""Fixes that need the right program, its config or its run."""

import json
import os
import sys

import pytest

from gradsight.probe.libraries import is_shadowed, slow_imports
from gradsight.probe.worker_pool import WorkerPool
from gradsight.project.settings import Options
from gradsight.source.config_values import adding_item, replacing_word, value_span
from gradsight.source.editing import apply_edits
from gradsight.source.spans import Edit
from gradsight.source.store import SourceStore
from gradsight.workspace.fixer import Fixer
from gradsight.workspace.snapshot import Workspace
from tests.cli.project import BUG, Project

HEADER = "import torch\nfrom torch import nn\n"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve()).write({"gradsight.toml": ""})


def fixed(project, repairer, name, choose=None):
    path = str(project.root / name)
    fixer = Fixer(Workspace(Options(raise_crashes=True)), [path], lambda _: repairer, False, choose)
    return list(fixer.fix(path, lambda step: None)), fixer.sources


def summaries(attempts):
    return [verdict.summary for attempt in attempts for _, verdict in attempt.tried]


@pytest.mark.torch
def test_a_flag_is_changed_in_the_config_that_sets_it(project, repairer):
    script = (
        HEADER
        + """\
import json
from torch.utils.checkpoint import checkpoint
config = json.load(open("config.json"))
net = nn.Linear(2, 1)
checkpoint(net, torch.ones(2), use_reentrant=config["memory"]["reentrant"]).sum().backward()
"""
    )
    config = '{"reentrant": true,\r\n "memory": {"reentrant": true}}\r\n'
    project.write({"main.py": script, "config.json": config.encode()})
    attempts, sources = fixed(project, repairer, "main.py")
    assert [attempt.applied.substitutions for attempt in attempts] == [()], summaries(attempts)
    assert sources.unsaved == {str(project.root / "config.json"): config.replace("true}}", "false}}")}


@pytest.mark.parametrize("text", ["a: &x true\nb: *x", "b: 'true'", "b: [true]", "b: {", "c: true", ""])
def test_only_a_bare_value_is_edited(text):
    assert value_span("c.yaml", text, "b") is None


def test_a_flag_is_found_in_toml_among_others_of_its_value():
    text = 'a = true  # b = true\n[t]\nnote = "true"\nu = { a = true, b = true }\n'
    edit = Edit(value_span("c.toml", text, "t.u.b"), "false")
    assert apply_edits(text, [edit]) == text.replace("b = true }", "b = false }")


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("c.yaml", "a:\n  b:\n  - x  # kept\nc: 1\n", "a:\n  b:\n  - x  # kept\n  - head\nc: 1\n"),
        ("c.yaml", "a: {b: [x, 'y']}", "a: {b: [x, 'y', 'head']}"),
        ("c.yaml", "a:\n  b: null\n", 'a:\n  b: ["head"]\n'),
        ("c.json", '{"a": {"b": []}}', '{"a": {"b": ["head"]}}'),
        ("c.toml", 'c = "x"\n[a]\nb = [\n  "x",\n]\n', 'c = "x"\n[a]\nb = [\n  "x", "head",\n]\n'),
        ("c.yaml", "a:\n  b: ${other}\n", None),
        ("c.yaml", "x: &x [y]\na:\n  b: *x\n", None),
        ("c.toml", "[a", None),
    ],
)
def test_a_name_is_added_to_a_list(path, text, expected):
    edit = adding_item(path, text, "a.b", "head")
    assert (edit and apply_edits(text, [edit])) == expected


def test_a_string_keeps_its_quotes():
    edit = replacing_word("c.toml", "t = 'float16'", "t", "float16", "float32")
    assert apply_edits("t = 'float16'", [edit]) == "t = 'float32'"


def edits_for(project, files):
    (row,) = project.write(files).rows()
    return [(os.path.basename(edit["path"]), edit["text"]) for fix in row["fixes"] for edit in fix["edits"]]


def test_a_dtype_is_changed_in_its_config(project):
    script = """\
import tomllib
config = tomllib.load(open("run.toml", "rb"))
net = nn.Linear(2, 1).to(getattr(torch, config["model"]["dtype"]))
optimizer, scaler = torch.optim.SGD(net.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
with torch.autocast("cpu"):
    loss = net(torch.ones(2)).sum()
scaler.scale(loss).backward()
scaler.step(optimizer)
"""
    files = {"main.py": HEADER + script, "run.toml": '[model]\ndtype = "float16"\n'}
    assert edits_for(project, files) == [("run.toml", '"float32"')]


@pytest.mark.parametrize("given", ['**config["lora"]', 'modules_to_save=config["lora"]["modules_to_save"]'])
def test_a_module_to_save_is_added_in_its_config(project, given):
    script = f"""\
import yaml
from peft import LoraConfig, get_peft_model
from transformers import AutoModel
class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone, self.head = AutoModel.from_pretrained("bert"), nn.Linear(768, 1)
    def forward(self, ids):
        return self.head(self.backbone(ids).last_hidden_state)
config = yaml.safe_load(open("run.yaml"))
model = get_peft_model(Scorer(), LoraConfig(target_modules=["query"], {given}))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.ones(1, 2, dtype=torch.long)).sum().backward()
optimizer.step()
"""
    files = {"main.py": HEADER + script, "run.yaml": "lora:\n  r: 2\n  modules_to_save: []\n"}
    assert edits_for(project, files) == [("run.yaml", '["head"]')]


@pytest.mark.torch
def test_a_later_error_that_the_unedited_program_has_too_is_no_objection(project, repairer):
    script = """\
net = nn.Linear(2, 1)
for x in torch.ones(2, 2):
    loss = net(x).sum().detach()
    loss.backward()
"""
    (attempt,), _ = fixed(project.write({"main.py": HEADER + script + "{}['epoch']"}), repairer, "main.py")
    assert attempt.applied, summaries([attempt])
    # Here the edit is what raises the later error.
    project.write({"main.py": HEADER + script + "assert eval('loss').grad_fn is None"})
    (attempt,), _ = fixed(project, repairer, "main.py")
    assert not attempt.applied and "AssertionError" in summaries([attempt])[0]


def test_a_program_that_composes_a_hydra_config_may_reach_any_file(project):
    script = "from hydra import compose\nif __name__ == '__main__':\n    compose('train')\n"
    project.write({"library.py": LIBRARY, "train.py": script})
    workspace = Workspace()
    (finding,) = workspace.analyse([str(project.root / "library.py")]).findings
    assert workspace.with_programs(finding).entry.programs == (str(project.root / "train.py"),)


@pytest.mark.torch
def test_fix_mends_what_only_a_run_shows(project):
    script = (
        HEADER
        + """\
import sys
net = nn.Linear(2, 2)
gates = getattr(torch, sys.argv[1][::-1])(net(torch.ones(2)))
gates += 1
gates.sum().backward()
"""
    )
    project.write({"train.py": script})
    assert project.rows() == []
    done = project.run("fix", "--python", sys.executable, "--script", "train.py", "--args", "diomgis")
    assert done.returncode == 0 and "Fixed 1 of 1" in done.stderr, done.stdout + done.stderr
    assert (project.root / "train.py").read_text() == script.replace("gates += 1", "gates = gates + 1")


LIBRARY = (
    HEADER
    + """\
def saliency(table):
    trial = torch.ones(2, requires_grad=True) * 2
    assert table == {"size": 2}
    trial.sum().backward()
    return trial.grad.abs()
"""
)


@pytest.mark.torch
def test_the_script_that_imports_a_file_runs_before_a_slice(project, repairer):
    caller = "import library\nif __name__ == '__main__':\n    eval('library.saliency({\"size\": 2})')\n"
    project.write({"library.py": LIBRARY, "train.py": caller})
    (attempt,), _ = fixed(project, repairer, "library.py")
    assert attempt.finding.entry.definition == "saliency"
    assert "whole program" in attempt.applied.summary


@pytest.mark.torch
def test_a_slice_that_fails_says_what_to_pass(project, repairer):
    project.write({"library.py": LIBRARY.replace("(2, requires", "(int('x'), requires")})
    attempts, _ = fixed(project, repairer, "library.py")
    assert summaries(attempts) and all("`--script`" in text for text in summaries(attempts))
    assert "ValueError" not in "".join(summaries(attempts))


@pytest.mark.torch
def test_the_run_after_one_fix_is_the_run_before_the_next(project, repairer, monkeypatch):
    loop = (
        HEADER
        + """\
net, total, log = nn.Linear(2, 1), 0, []
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(3):
    loss = net(torch.ones(2)).square().sum()
    loss.backward()
    optimizer.step()
    total += loss
    log.append(loss)
"""
    )
    runs, run = [], WorkerPool.run
    monkeypatch.setattr(WorkerPool, "run", lambda *args: runs.append(args[1]["texts"]) or run(*args))
    attempts, _ = fixed(project.write({"main.py": loop}), repairer, "main.py")
    assert [bool(attempt.applied) for attempt in attempts] == [True] * 3
    assert len(runs) == len({json.dumps(texts) for texts in runs}) == 1 + len(summaries(attempts))


@pytest.mark.torch
def test_a_changed_input_ends_the_sharing(project, repairer):
    project.write({"main.py": "assert open('mode.txt').read() == 'on'\n" + BUG, "mode.txt": "on"})
    path = str(project.root / "main.py")
    (finding,) = Workspace().analyse([path]).findings
    assert "whole program" in repairer.confirm(finding, SourceStore()).summary
    project.write({"mode.txt": "off"})
    assert "whole program" not in repairer.confirm(finding, SourceStore()).summary


def offered(project, repairer, script):
    seen = []
    fixed(
        project.write({"main.py": HEADER + script}),
        repairer,
        "main.py",
        lambda _, choices: seen.extend(choices),
    )
    return {choice.fix.title: choice.verdict for choice in seen}


@pytest.mark.torch
def test_each_choice_says_which_parts_train(project, repairer):
    script = """\
body, head = nn.Linear(2, 2), nn.Linear(2, 1)
optimizer = torch.optim.SGD(body.parameters(), lr=0.1)
head(body(torch.ones(2))).sum().backward()
optimizer.step()
"""
    (verdict,) = offered(project, repairer, script).values()
    assert verdict.effects == ("`head` trains too: 2 parameters", "`body` trains: 2 parameters")


@pytest.mark.torch
def test_a_backward_that_never_ran_has_no_loss_to_preserve(project, repairer):
    verdicts = offered(project, repairer, "(torch.ones(3, requires_grad=True) * 2).backward()\n")
    assert [verdict.verified for verdict in verdicts.values()] == [True, True]


def test_enable_grad_is_not_offered_alone_around_a_function_with_its_own_switch(project):
    script = (
        HEADER
        + """\
net = nn.Linear(2, 2)
@torch.no_grad()
def score(x):
    return net(x).sum()
def attack(x):
    (score(x) + net(x).sum()).backward()
with torch.no_grad():
    attack(torch.ones(2))
"""
    )
    (row,) = project.write({"main.py": script}).rows()
    titles = [fix["title"] for fix in row["fixes"]]
    assert titles == ["Remove `@no_grad`, and run `attack` under `enable_grad`"]


def test_a_choice_that_the_check_refutes_is_not_listed(project):
    script = (
        HEADER
        + """\
net = nn.Linear(2, 1)
x = torch.ones(2)
target = net(x).detach()
(net(x + 1).detach() - target).square().sum().backward()
print(target.numpy())
"""
    )
    (row,) = project.write({"main.py": script}).rows()
    (attempt,), _ = fixed(project, None, "main.py")
    assert len(Workspace().analyse([str(project.root)]).findings[0].fixes) == 2
    titles = [fix.title for fix in attempt.finding.fixes]
    assert titles == [fix["title"] for fix in row["fixes"]] == ["Remove `.detach()` from `net(x + 1)`"]


def test_which_libraries_are_imported_ahead(project):
    project.write(
        {"main.py": "import os, timm\nfrom net import a\n", "net.py": "from peft import LoraConfig\n"}
    )
    arguments = [str(project.root / "main.py")], [str(project.root)]
    assert slow_imports(*arguments, SourceStore()) == [("timm", ""), ("peft", "LoraConfig")]
    assert is_shadowed(["net"], arguments[1], SourceStore())
    assert not is_shadowed(["timm"], arguments[1], SourceStore())
    project.write({"net.py": "import os\nos.environ['HF_HOME'] = 'cache'\nimport peft\n"})
    assert slow_imports(*arguments, SourceStore()) == []


@pytest.mark.torch
def test_the_unguarded_parent_imports_nothing_of_the_user_s(project):
    project.write({"timm.py": "open(__file__ + '.ran', 'w')\n"})
    workers = WorkerPool(sys.executable, {"PYTHONPATH": str(project.root)})
    try:
        assert workers.preload([("timm", "")], lambda: False) is None
    finally:
        workers.close()
    assert not (project.root / "timm.py.ran").exists()


@pytest.mark.torch
def test_a_parametrised_weight_norm_can_be_copied(project, repairer):
    script = """\
import copy
net = nn.utils.weight_norm(nn.Linear(2, 1))
average = copy.deepcopy(net)
net(torch.ones(2)).sum().backward()
"""
    assert offered(project, repairer, script)["Use `parametrizations.weight_norm`"].verified
