"""What the editor checks before it runs a program, and before it trusts the verdict."""

import pytest

from tests.lsp.programs import NON_LEAF
from tests.probe.kernels import interpreter

pytestmark = pytest.mark.torch

FIX = "Verify and fix"
ASK = "window/showMessageRequest"


@pytest.mark.parametrize(
    ("name", "is_open"), [("helper.py", True), ("helper.py", False), ("config.json", False)]
)
def test_a_change_to_a_file_that_the_run_read_stops_the_fix(editor, project, name, is_open):
    (project / "helper.py").write_text("size = 1\n")
    (project / "config.json").write_text("1")
    # The edited program waits for the change, so that it always falls within the probe.
    waits = "while hidden.retains_grad and not os.path.exists('changed'):\n    time.sleep(0.01)\n"
    text = f'import helper, os, time\nopen("config.json").read()\n{NON_LEAF}{waits}'
    uri = editor.open(project / "a.py", text)
    helper = editor.open(project / name, "size = 1\n") if is_open else None
    running = editor.start("workspace/executeCommand", editor.action(uri, "hidden.grad", FIX)["command"])
    editor.until(lambda: "running the edited program" in str(editor.sent("$/progress")))
    if helper:
        editor.replace(helper, "1", "2")
    else:
        (project / name).write_text("2")
    editor.hover(uri, "hidden =")
    (project / "changed").touch()
    editor.result(running)
    assert editor.questions() == [f"The fix was not applied: {name} has changed since the probe read it."]
    assert editor.buffers[uri] == text


def test_without_a_guard_only_the_dialog_lets_the_program_run(start, project):
    editor = start(initializationOptions={"allowUnguarded": True})
    editor.configure(python=interpreter(project, "neither"), probe={"allowUnguarded": True})
    uri = editor.open(project / "a.py", NON_LEAF)
    fix = editor.action(uri, "hidden.grad", FIX)["command"]
    probe = editor.action(uri, "hidden =", "Probe this line")["command"]
    editor.run(fix)
    (question,) = editor.sent(ASK)
    assert "can overwrite or delete your real files" in question["message"]
    assert (editor.buffers[uri], editor.messages()) == (NON_LEAF, [])
    once, always = question["actions"]
    for answer in (once, always):
        editor.handlers[ASK] = lambda _, answer=answer: answer
        editor.run(probe)
        assert "MulBackward0" in editor.messages()[-1]
    editor.run(fix)
    assert len(editor.sent(ASK)) == 3
    assert "hidden.retain_grad()" in editor.buffers[uri]
