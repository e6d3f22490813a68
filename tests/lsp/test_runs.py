"""What a recorded run adds to the editor, and when that goes."""

import os
import subprocess
import sys

import pytest

from tests.cli.project import Project
from tests.lsp.editor import source
from tests.lsp.test_parameters import overview

pytestmark = pytest.mark.torch

RULE = "missing-from-optimizer"
# The source does not show which class the argument names.
ZOO = source("""
    import pickle
    from torch import nn

    def build(name):
        return pickle.loads(pickle.dumps(getattr(nn, name)(4, 1)))
""")
TRAIN = source("""
    import sys, torch, zoo

    net = zoo.build(sys.argv[1])
    scale = torch.nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for _ in range(50):
        optimizer.zero_grad()
        output = net(torch.ones(4))
        loss = 3 * (output * eval(sys.argv[2])).sum()
        loss.backward()
        optimizer.step()
""")


def run(editor, uri, **launch):
    editor.run({"command": "gradsight.run", "arguments": [uri, launch]})


def test_a_run_is_shown_until_its_code_changes(editor, project):
    (project / "zoo.py").write_text(ZOO)
    uri = editor.open(project / "train.py", TRAIN)
    editor.diagnostics(uri, "not-followed")
    run(editor, uri, args="Linear scale")
    assert editor.messages()[0].startswith("Recorded ")

    editor.replace(uri, "import", "# a note\n\nimport")
    (found,) = editor.diagnostics(uri, RULE)
    assert (found["source"], found["range"]["start"]["line"]) == ("gradsight, observed", 6)
    hover = editor.hover(uri, "output =")
    assert "`requires_grad` **True**" in hover
    assert "Depends on" not in hover
    assert "**Observed** in a run of `train.py` · gradient norm **3**" in hover
    assert editor.hints(uri)[10] == "observed non-leaf, |grad| 3"
    assert editor.lenses(uri)[0]["title"] == "reaches 3 of 3 parameters · observed"
    flow = editor.request("gradsight/flow", editor.at(uri, "loss.backward"))["flow"]
    assert (flow["observedIn"], flow["summary"]) == ("train.py", "3 parameters reached")
    rows = {row["name"]: row for row in overview(editor, uri)["parameters"]}
    assert (rows["net.bias"]["state"], rows["net.bias"]["gradientNorm"]) == ("trains", 3)
    assert rows["scale"]["state"] == "in no optimizer"

    text = editor.buffers[uri]
    editor.apply(editor.action(uri, "SGD", "Ignore")["edit"])
    editor.diagnostics(uri)
    editor.replace(uri, editor.buffers[uri], text.replace("3 *", "2 *"))
    editor.diagnostics(uri, "not-followed")
    assert "Observed" not in editor.hover(uri, "loss =")
    editor.replace(uri, "2 *", "3 *")
    editor.run(rows["scale"]["fixes"][0])  # it is verified with the run's arguments
    assert "[*net.parameters(), scale]" in editor.buffers[uri]


def test_a_run_from_a_terminal_is_picked_up(editor, project):
    Project(project).write({"zoo.py": ZOO, "train.py": TRAIN})
    uri = editor.open(project / "train.py", TRAIN)
    editor.diagnostics(uri, "not-followed")
    command = [sys.executable, "-m", "gradsight_server", "run", "train.py", "Linear", "scale"]
    subprocess.run(command, cwd=project, env=os.environ | {"XDG_CACHE_HOME": str(editor.cache)}, check=False)
    editor.diagnostics(uri, RULE)
    (project / "zoo.py").write_text(ZOO.replace("4, 1", "4, 2"))
    editor.notify(
        "workspace/didChangeWatchedFiles", {"changes": [{"uri": (project / "zoo.py").as_uri(), "type": 2}]}
    )
    editor.diagnostics(uri, "not-followed")


def test_a_program_that_fails_says_how(editor, project):
    (project / "zoo.py").write_text(ZOO)
    uri = editor.open(project / "train.py", TRAIN)
    run(editor, uri, args="'Linear")
    run(editor, uri, args=["Lineal"])
    unsplit, failed = editor.messages()
    assert unsplit == "Nothing was run: its arguments cannot be split: no closing quotation."
    assert failed.startswith("No verdict on train.py")
    assert failed.count("Lineal") == 1


def test_nothing_runs_in_restricted_mode(start, project):
    editor = start(initializationOptions={"trusted": False})
    uri = editor.open(project / "train.py", TRAIN)
    assert "Run and Check" not in [lens["title"] for lens in editor.lenses(uri)]
    run(editor, uri)
    assert "Restricted Mode" in editor.messages()[0]
    assert not editor.sent("$/progress")


def test_a_script_with_relative_imports_runs_as_a_module_and_gets_its_fix(editor, project):
    text = TRAIN.replace("import sys, torch, zoo", "import sys, torch\nfrom . import zoo")
    files = {"gradsight.toml": "", "pkg/__init__.py": "", "pkg/zoo.py": ZOO, "pkg/train.py": text}
    Project(project).write(files)
    uri = editor.open(project / "pkg/train.py", text)
    run(editor, uri, args=["Linear", "scale"])
    editor.diagnostics(uri, RULE)
    editor.run(editor.action(uri, "SGD", "Verify and fix")["command"])
    assert "[*net.parameters(), scale]" in editor.buffers[uri], editor.questions()
