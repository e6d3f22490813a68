"""Inlay hints and code lenses."""

from tests.lsp.editor import source
from tests.lsp.programs import NETWORK

CHANGES = source("""
    import torch
    weight = torch.ones(3, requires_grad=True)
    hidden = weight * 2
    deeper = hidden + 1
    label = deeper.argmax()
    with torch.no_grad():
        preview = hidden * 2
    data = torch.ones(3)
""")


def test_hints_mark_only_changes_unless_the_setting_asks(editor, project):
    uri = editor.open(project / "a.py", CHANGES)
    quiet = {2: "leaf", 3: "non-leaf", 5: "graph cut", 7: "no_grad"}
    assert editor.hints(uri) == quiet
    editor.configure(inlayHints="all")
    assert editor.hints(uri) == quiet | {4: "non-leaf", 8: "untracked"}
    editor.configure(inlayHints="off")
    assert editor.hints(uri) == {}
    editor.until(lambda: editor.sent("workspace/inlayHint/refresh"))


def test_a_wrong_setting_is_logged_and_its_default_stands(editor, project):
    editor.configure(inlayHints="loud", codeLens="yes")
    assert len(editor.hints(editor.open(project / "a.py", CHANGES))) == 4
    assert "gradsight.inlayHints is 'loud'" in editor.log.read_text()


def test_a_client_that_cannot_be_asked_sends_its_settings(start, project):
    editor = start({}, initializationOptions={"settings": {"inlayHints": "off"}})
    uri = editor.open(project / "a.py", CHANGES)
    assert editor.hints(uri) == {}
    editor.notify("workspace/didChangeConfiguration", {"settings": {"gradsight": {"inlayHints": "all"}}})
    assert len(editor.hints(uri)) == 6


def test_the_lens_counts_what_backward_reaches_and_names_what_it_misses(editor, project):
    uri = editor.open(project / "a.py", NETWORK)
    (lens,) = editor.lenses(uri)
    assert lens["title"] == "reaches 3 of 4 parameters · misses net.spare"
    editor.run(lens)
    (message,) = editor.messages()
    assert message.startswith("Missed: net.spare. Reached: net.body.")
    editor.replace(uri, "+ self.offset", "+ self.spare")
    assert [lens["title"] for lens in editor.lenses(uri)] == ["reaches 4 of 4 parameters"]
    editor.configure(codeLens=False)
    assert editor.lenses(uri) == []
