"""Quick fixes, "ignore here" and "probe this line", with the real probe."""

import sys
import venv

import pytest

from tests.lsp.editor import CAPABILITIES
from tests.lsp.programs import CALLER, CRASHING_MODEL, NON_LEAF, NON_LEAF_RULE

FIX = "Verify and fix"
ASK = "window/showMessageRequest"
STARTS = "window/workDoneProgress/create"
AUTOMATIC = 2


def status(editor, uri):
    return editor.request("gradsight/status", {"textDocument": {"uri": uri}})


@pytest.mark.parametrize(
    ("line", "ignored"),
    [
        ("print(hidden.grad) ", "print(hidden.grad)  # gradsight: ignore[RULE]"),
        ("print(hidden.grad, '#')  # why", "print(hidden.grad, '#')  # why  # gradsight: ignore[RULE]"),
        (
            "print(hidden.grad)  # gradsight: ignore[unused-suppression]",
            "print(hidden.grad)  # gradsight: ignore[unused-suppression, RULE]",
        ),
    ],
)
def test_ignore_here_silences_the_finding(editor, project, line, ignored):
    uri = editor.open(project / "a.py", NON_LEAF.replace("print(hidden.grad)", line))
    editor.apply(editor.action(uri, "hidden.grad", "Ignore")["edit"])
    assert editor.buffers[uri].splitlines()[-1] == ignored.replace("RULE", NON_LEAF_RULE)
    editor.diagnostics(uri)


def test_ignore_is_not_offered_where_a_comment_would_break_the_code(editor, project):
    uri = editor.open(
        project / "a.py", NON_LEAF.replace("print(hidden.grad)", 'print(hidden.grad, """\n""")')
    )
    assert [action["title"].partition(":")[0] for action in editor.actions(uri, "hidden.grad")] == [FIX]


def test_a_healthy_line_has_no_light_bulb(editor, project):
    uri = editor.open(project / "a.py", NON_LEAF)
    assert editor.actions(uri, "loss =", triggerKind=AUTOMATIC) == []
    assert editor.actions(uri, "hidden.grad", only=["source.fixAll"]) == []


@pytest.mark.torch
def test_a_fix_is_verified_on_unsaved_text_then_applied_with_its_line_ends(editor, project):
    uri = editor.open(project / "a.py", NON_LEAF.replace("\n", "\r\n"))
    editor.run(editor.action(uri, "hidden.grad", FIX)["command"])
    assert "\r\nhidden.retain_grad()\r\n" in editor.buffers[uri]
    assert "verified on cpu, torch 2." in editor.messages()[-1]
    steps = [params["value"] for params in editor.sent("$/progress")]
    assert steps[0]["cancellable"]
    assert steps[-1]["kind"] == "end"
    editor.diagnostics(uri)


def type_once_the_probe_starts(editor, uri, line):
    lines = [line]
    editor.handlers[STARTS] = lambda _: (
        editor.replace(uri, "import", f"{lines.pop()}\nimport") if lines else None
    )


@pytest.mark.torch
def test_a_fix_is_dropped_if_the_code_changes_while_it_is_verified(editor, project):
    uri = editor.open(project / "a.py", NON_LEAF)
    command = editor.action(uri, "hidden.grad", FIX)["command"]
    type_once_the_probe_starts(editor, uri, "size = 1")
    editor.run(command)
    editor.run(command)
    assert editor.buffers[uri] == "size = 1\n" + NON_LEAF
    assert editor.questions() == ["The fix was not applied: the code has changed meanwhile."]
    assert editor.messages() == ["This fix no longer applies: the code has changed."]


@pytest.mark.torch
@pytest.mark.parametrize(("line", "runs"), [("# a note", 1), ("size = 1", 2)])
def test_a_verdict_outlives_a_comment_and_is_retried_after_an_edit(editor, project, line, runs):
    uri = editor.open(project / "a.py", NON_LEAF)
    type_once_the_probe_starts(editor, uri, line)
    editor.handlers[ASK] = lambda params: params["actions"][0]
    editor.run(editor.action(uri, "hidden.grad", FIX)["command"])
    assert editor.buffers[uri] == f"{line}\n" + NON_LEAF.replace("loss =", "hidden.retain_grad()\nloss =")
    assert len(editor.sent(STARTS)) == runs


@pytest.mark.torch
def test_a_fix_that_is_chosen_twice_runs_once(editor, project):
    uri = editor.open(project / "a.py", NON_LEAF)
    command = editor.action(uri, "hidden.grad", FIX)["command"]
    for request in [editor.start("workspace/executeCommand", command) for _ in range(2)]:
        editor.result(request)
    assert (len(editor.sent(STARTS)), len(editor.messages())) == (1, 1)


@pytest.mark.torch
def test_a_fix_in_another_file_is_named_and_shown(editor, project):
    (project / "model.py").write_text(CRASHING_MODEL)
    uri = editor.open(project / "a.py", CALLER)
    (action,) = editor.actions(uri, "net(")
    assert action["title"].endswith("(model.py:5)")
    editor.run(action["command"])
    assert editor.messages()[0].startswith("Fixed in model.py:5, and verified")
    (shown,) = editor.sent("window/showDocument")
    assert (
        ".detach().numpy()" in editor.buffers[shown["uri"]].splitlines()[shown["selection"]["start"]["line"]]
    )


def test_a_client_without_literals_or_markdown_gets_commands_and_plain_text(start, project):
    editor = start({"workspace": CAPABILITIES["workspace"]})
    uri = editor.open(project / "a.py", NON_LEAF.replace("hidden", "_hidden_"))
    hover = editor.request("textDocument/hover", editor.at(uri, "weight * 2"))["contents"]
    assert hover["kind"] == "plaintext"
    assert "requires_grad True\nis_leaf True" in hover["value"]
    product = editor.hover(uri, "* 2")
    assert product.startswith("weight * 2 · non-leaf tensor")
    assert "- line 3 · " in product
    assert "file:" not in product
    fix, ignore = editor.actions(uri, "_hidden_.grad")
    assert fix["command"] == "gradsight.applyFix"
    editor.run(ignore)
    editor.diagnostics(uri)


@pytest.mark.torch
def test_hovers_go_on_during_a_probe_and_cancelling_it_changes_nothing(editor, project):
    text = NON_LEAF.replace("import torch", "import time, torch\ntime.sleep(50)")
    uri = editor.open(project / "a.py", text)
    command = editor.action(uri, "hidden.grad", FIX)["command"]
    running = editor.start("workspace/executeCommand", command)
    token = editor.until(lambda: editor.sent("$/progress"))[0]["token"]
    assert "MulBackward0" in editor.hover(uri, "hidden =")
    editor.notify("window/workDoneProgress/cancel", {"token": token})
    editor.result(running)
    assert (editor.buffers[uri], editor.messages(), editor.sent(ASK)) == (text, [], [])


@pytest.mark.torch
def test_probing_a_line_shows_real_values_until_the_next_edit(editor, project):
    uri = editor.open(project / "a.py", NON_LEAF.replace("ones(3,", "ones(len(str(7**9)),"))
    editor.run(editor.action(uri, "hidden =", "Probe this line")["command"])
    assert "MulBackward0" in editor.messages()[-1]
    assert "8" in editor.hover(uri, "hidden =").partition("**Probed**")[2]
    editor.replace(uri, "7**9", "7**2")
    assert "Probed" not in editor.hover(uri, "hidden =")


def test_an_unverified_fix_says_why_and_is_applied_only_on_request(editor, project):
    venv.create(project / "bare")
    editor.configure(python="${workspaceFolder}/bare")
    uri = editor.open(project / "a.py", NON_LEAF)
    assert (status(editor, uri)["python"], status(editor, uri)["torch"]) == (str(project / "bare"), None)
    command = editor.action(uri, "hidden.grad", FIX)["command"]
    editor.run(command)
    assert "not verified" in editor.sent(ASK)[0]["message"]
    assert "torch" in editor.sent(ASK)[0]["message"]
    assert editor.buffers[uri] == NON_LEAF
    editor.handlers[ASK] = lambda params: params["actions"][0]
    editor.run(command)
    assert "hidden.retain_grad()" in editor.buffers[uri]


def test_a_fix_is_dropped_if_a_closed_file_that_it_edits_changes_while_the_user_decides(start, project):
    (project / "model.py").write_text("def run(weight):\n    return (weight * 2).sum().detach()\n")
    editor = start(initializationOptions={"trusted": False})
    text = "import torch\nfrom model import run\nrun(torch.ones(2, requires_grad=True)).backward()\n"
    uri = editor.open(project / "a.py", text)

    def change_then_agree(params):
        editor.handlers.pop(ASK)
        (project / "model.py").write_text("size = 1\n" + (project / "model.py").read_text())
        changes = [{"uri": (project / "model.py").as_uri(), "type": 2}]
        editor.notify("workspace/didChangeWatchedFiles", {"changes": changes})
        return params["actions"][0]

    editor.handlers[ASK] = change_then_agree
    editor.run(editor.action(uri, ".backward", FIX)["command"])
    assert editor.questions()[1:] == ["The fix was not applied: the code has changed meanwhile."]


def test_in_an_untrusted_workspace_no_interpreter_is_started(start, project):
    python = project / "python"
    python.write_text('#!/bin/sh\ntouch "$0.started"\n')
    python.chmod(0o755)
    (project / "gradsight.toml").write_text('python = "./python"\n')
    editor = start(initializationOptions={"trusted": False})
    uri = editor.open(project / "a.py", NON_LEAF)
    editor.run(editor.action(uri, "hidden.grad", FIX)["command"])
    editor.run(editor.action(uri, "hidden =", "Probe this line")["command"])
    for said in (editor.sent(ASK)[0]["message"], editor.messages()[0]):
        assert "Restricted Mode" in said
    assert not (project / "python.started").exists()


@pytest.mark.torch
def test_the_status_names_torch_and_a_gpu_needs_the_setting(editor, project):
    editor.configure(defaultPython=sys.executable)
    uri = editor.open(project / "a.py", NON_LEAF)
    assert status(editor, uri)["torch"].startswith("2.")
    assert status(editor, uri)["device"] == "cpu"
    editor.configure(probe={"allowGpu": True})
    assert "GPU" in status(editor, uri)["device"]


@pytest.mark.parametrize("path", ["scratch.py", "runs/scratch.py"])
def test_an_open_document_that_git_ignores_gets_its_fix(editor, project, path):
    (project / "runs").mkdir()
    (project / "gradsight.toml").touch()
    (project / ".gitignore").write_text("scratch.py\nruns/\n")
    uri = editor.open(project / path, NON_LEAF)
    assert FIX in [action["title"].partition(":")[0] for action in editor.actions(uri, "hidden.grad")]


def test_a_fix_that_the_check_refutes_is_not_offered(editor, project):
    script = """\
import torch
net, x = torch.nn.Linear(2, 1), torch.ones(2)
target = net(x).detach()
(net(x + 1).detach() - target).square().sum().backward()
print(target.numpy())
"""
    titles = [action["title"] for action in editor.actions(editor.open(project / "a.py", script), "backward")]
    assert [title for title in titles if title.startswith(FIX)] == [
        f"{FIX}: remove `.detach()` from `net(x + 1)`"
    ]
